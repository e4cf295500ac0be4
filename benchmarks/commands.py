"""Wall time and peak memory of every command as a whole process, at a size and at ten times it.

The large sets need Linux, and `--suite conv` about 20 GB of disk. Each command may commit at most
`--cap` gigabytes (RLIMIT_DATA), and fails past that.
"""

import argparse
import resource
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from common import features, hardware, labels, photos

from aadcache.store import cache_writer
from aadcache.store.records import IMPORTED, Origin, RecipeRecord

MORPH_ROWS = 55_000


class Shell:
    def __init__(self, folder: Path, cap: float) -> None:
        self.folder = folder
        self.cap = int(cap * 1e9)

    def __call__(self, line: str) -> None:
        start = time.perf_counter()
        # Through `time`, since a child's own peak would count the memory it was forked with.
        done = subprocess.run(
            ["/usr/bin/time", "-f", "%M", sys.executable, "-m", "aadcache", *shlex.split(line)],
            cwd=self.folder,
            capture_output=True,
            text=True,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (self.cap, self.cap)),
        )
        if done.returncode:
            raise SystemExit(f"{line}\n{done.stderr}")
        peak = int(done.stderr.split()[-1]) * 1024 / 1e9
        print(f"{time.perf_counter() - start:7.1f} s {peak:5.2f} GB  {line}", flush=True)

    @property
    def run_id(self) -> str:
        return min(path.parent.name for path in self.folder.glob("data/runs/*/config.json"))


def images(shell: Shell, count: int) -> None:
    photos(shell.folder / "data/table", count)
    for _ in ("first", "unchanged"):
        shell("extract --dataset table --weights random")
    shell("fit --attr ethnicity")
    shell(f"predict {shell.run_id} data/table")
    shell(f"export {shell.run_id} --output model.onnx")


def imported(shell: Shell, rows: int) -> None:
    table = labels(rows)
    table.assign(subject=np.arange(rows) // 4).to_csv(shell.folder / "labels.csv", index=False)
    np.save(shell.folder / "features.npy", features(table, 512))
    for line in (
        "import features.npy --labels labels.csv",
        "info --verify",
        "fit --attr ethnicity",
        "report",
        "probe",
        "report --output page.html",
    ):
        shell(line)
    shell(f"predict {shell.run_id} features.npy --output out.csv")
    shell(f"audit data/runs/{shell.run_id}/predictions.csv --attr ethnicity")
    shell(f"slices {shell.run_id}")
    shell(f"evaluate {shell.run_id}")
    shell("report --require accuracy>=50 --assets paper")
    shell("fit --attr ethnicity --method auto")
    shell("fit --attr ethnicity --method auto --operating-point gap=2")
    shell("runs --selected")


def conv(shell: Shell, rows: int) -> None:
    """A cache with LightCNN-29's wide layer, written directly: extracting it would take hours."""
    table = labels(rows)
    path = shell.folder / "data/cache/wide.h5"
    table.insert(0, "file", np.arange(rows))
    with (
        cache_writer.claim(path) as work,
        cache_writer.writing(path, work, {"conv": 8192}) as writer,
    ):
        for start in range(0, rows, 5000):
            writer.append({"conv": features(table[start : start + 5000], 8192)})
        recipe = RecipeRecord(backbone=IMPORTED, untrained=False)
        text = table.astype(str)
        writer.finish(
            text,
            skipped=text[:0].assign(_reason=""),
            landmarks=np.empty((0, 6)),
            dataset="table",
            recipe=recipe,
            origin=Origin(),
        )
    shell("fit --attr ethnicity --layer conv")
    shell("report")


SUITES = {"images": (images, 300), "imported": (imported, 100_000), "conv": (conv, MORPH_ROWS)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--suite", choices=SUITES, action="append")
    parser.add_argument("--times", type=int, nargs="+", default=[1, 10])
    parser.add_argument("--cap", type=float, default=4)
    options = parser.parse_args()
    print(hardware())
    for name in options.suite or SUITES:
        suite, size = SUITES[name]
        for times in options.times:
            print(f"\n{name}, {size * times:,} rows")
            with tempfile.TemporaryDirectory() as folder:
                suite(Shell(Path(folder), options.cap), size * times)


if __name__ == "__main__":
    main()
