"""Check aadcache on a GPU, and time it against plain PyTorch scripts, in under ten minutes.

It needs Linux. Nothing is downloaded, and the networks have seeded weights. Each part runs in a
process of its own, so one that fails or hangs does not stop the rest. The exit status is 1 if a
part failed. A part that was skipped, or a row that missed its target, does not change it.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from common import hardware
from gpu_parts import PARTS, Skipped

TARGETS = {
    "portraits, with alignment": 2,
    "LightCNN-29 on crops": 2.4,
    "ResNet-50 on crops": 1.5,
    "one fit": 2.5,
    "30 runs": 12,
}
"""How many times as fast as the script aadcache should be on a GPU."""

SKIPPED = 77  # the exit status of a part that lacks a file or a package, as in Automake


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--only", nargs="+", choices=list(PARTS), default=list(PARTS), help="the parts to run")
    add("--device", choices=["cuda", "cpu"], default="cuda")
    add("--source", type=Path, help="a folder of JPEG face photos; by default faces are made up")
    add("--detector", help="YuNet's file; by default from the data folder")
    add("--images", type=int, help="how many each part extracts; give fewer on a slow GPU")
    add("--repeats", type=int, default=1, help="each time is the median of this many")
    add("--patience", type=float, default=1, help="multiplies the time limits")
    add("--small", action="store_true", help="only to see that it works")
    # The script starts itself with these two, once for each part.
    add("--part", help=argparse.SUPPRESS)
    add("--folder", type=Path, help=argparse.SUPPRESS)
    return parser.parse_args()


def run_here(options: argparse.Namespace) -> None:
    """Each row is saved at once, so that a later failure does not lose it."""
    work, _seconds = PARTS[options.part]
    try:
        with (options.folder / "rows.jsonl").open("w") as file:
            for row in work(options) or ():
                print(json.dumps(row._asdict()), file=file, flush=True)
    except Skipped as reason:
        (options.folder / "reason.txt").write_text(str(reason))
        sys.exit(SKIPPED)


def run_in_process(part: str, folder: Path, device: str, deadline: float) -> str:
    """Run one part, and say how it ended."""
    # With TMPDIR in the folder, a part that is killed leaves nothing behind.
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "TMPDIR": str(folder)}
    environment.pop("AADCACHE_CACHE", None)
    if device == "cpu":
        environment["CUDA_VISIBLE_DEVICES"] = ""
    command = [sys.executable, *sys.argv, "--part", part, "--folder", folder]
    process = subprocess.Popen(command, env=environment, start_new_session=True)
    try:
        status = process.wait(deadline - time.monotonic())
    except subprocess.TimeoutExpired:
        return "FAILED: it ran out of time. Give fewer --images, or more --patience."
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)  # its workers too, which may hold the GPU
        process.wait()

    if status == SKIPPED:
        return f"skipped: {(folder / 'reason.txt').read_text()}"
    return "passed" if status == 0 else f"FAILED with exit status {status}. Its output is above."


def saved_rows(folder: Path) -> list[dict]:
    path = folder / "rows.jsonl"
    lines = path.read_text().splitlines() if path.exists() else []
    return [json.loads(line) for line in lines]


def print_rows(rows: list[dict]) -> None:
    print(f"\n{'':34}{'script':>10}{'aadcache':>10}{'':10}{'ratio':>7}  {'target':14}error")
    for row in rows:
        script, ours, unit = row["script"], row["ours"], row["unit"]
        ratio = script / ours if unit == "s" else ours / script
        target = TARGETS.get(row["name"])
        verdict = f"{target}x, {'met' if ratio >= target else 'missed'}" if target else ""
        error = "" if row["error"] is None else f"{row['error']:.1e}"
        figures = f"{script:10,.1f}{ours:10,.1f} {unit:9}{ratio:6.2f}x"
        print(f"{row['name']:34}{figures}  {verdict:14}{error}".rstrip())


def main() -> None:
    options = parse_options()
    if options.part:
        run_here(options)
        return
    if options.device == "cuda":
        import torch

        if not torch.cuda.is_available():
            sys.exit("PyTorch sees no GPU. To try the script anyway, give --device cpu --small.")

    outcomes, rows = {}, []
    deadline = time.monotonic()
    for part in options.only:
        print(f"\n== {part}", flush=True)
        _work, seconds = PARTS[part]
        deadline += seconds * options.patience  # so time that a part leaves goes to the next
        with tempfile.TemporaryDirectory() as name:
            outcomes[part] = run_in_process(part, Path(name), options.device, deadline)
            rows += saved_rows(Path(name))

    print(f"\n== summary\n{hardware(options.device)}")
    for part, outcome in outcomes.items():
        print(f"{part:11}{outcome}")
    if rows:
        print_rows(rows)
    if any(outcome.startswith("FAILED") for outcome in outcomes.values()):
        sys.exit(1)


if __name__ == "__main__":
    main()
