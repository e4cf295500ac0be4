"""Whole processes: `fit` and a sweep against plain_fit.py and earlier commits of aadcache.

The sides take turns, so a machine that slows down for a while slows them all.
"""

import argparse
import compileall
import shutil
import subprocess
import tarfile
import tempfile
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd
from common import features, hardware, python, seconds

import aadcache

CELL = 664  # UTKFace's smallest cell, which gives its 3,720 training and 1,592 test rows
ROWS = 13_512
SMALL_SHARE = 0.02
SWEEPS = {"one fit": ("2", 1), "30 runs": ("1,2,4,6,8,10", 5)}
"""The values of λ, and the number of seeds."""


def write_inputs(folder: Path, share: float) -> None:
    cells = list(product(["male", "female"], ["White", "Asian"], [10, 40]))
    rows = cells * round(share * CELL) + cells[:1] * round(share * (ROWS - 8 * CELL))
    table = pd.DataFrame(rows, columns=["gender", "ethnicity", "age"])
    table.to_csv(folder / "labels.csv", index=False)
    np.save(folder / "features.npy", features(table, 256))


def check_out(commit: str, folder: Path) -> Path:
    """Python run in the returned folder imports that commit's aadcache."""
    archive = folder / "commit.tar"
    git = ["git", "archive", "--output", archive, commit, "aadcache"]
    subprocess.run(git, cwd=Path(__file__).parent.parent, check=True)
    code = Path(tempfile.mkdtemp(dir=folder))
    with tarfile.open(archive) as files:
        files.extractall(code, filter="data")
    return code


def with_cache(inputs: Path, code: Path) -> Callable[..., None]:
    """A function that runs that code's commands, on a cache that the same code has made."""
    compileall.compile_dir(code, quiet=1)  # as an installer does
    command = partial(python, "-m", "aadcache", "--data", code / "data", folder=code)
    labels = inputs / "labels.csv"
    command("import", inputs / "features.npy", "--labels", labels, "--dataset", "utkface")
    return command


def compare(name: str, sides: dict[str, Callable[[], None]], repeats: int) -> None:
    times = {side: [] for side in sides}
    for _, (side, work) in product(range(repeats), sides.items()):
        times[side].append(seconds(work))
    ours = median(times.pop("aadcache"))
    for side, peer in times.items():
        ratio = median(peer) / ours
        print(f"{name}: {side} {median(peer):.2f} s, aadcache {ours:.2f} s, {ratio:.2f}x")


def time_what_must_feel_instant(command: Callable[..., None], data: Path, repeats: int) -> None:
    def timed(*arguments: str) -> float:
        return median(seconds(partial(command, *arguments)) for _ in range(repeats))

    print(f"repeated fit: {timed('fit'):.2f} s")
    aadcache.remove_runs(aadcache.list_runs(data=data)["id"], data=data)
    methods = ["traditional", "mtl", "mam", "aad"]
    aadcache.fit(method=methods, lambda_=[1, 2, 4, 6, 8], seeds=5, epochs=1, data=data)
    print(f"report of 100 runs: {timed('report'):.2f} s")
    print(f"--help: {timed('--help'):.2f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--against", nargs="+", default=[], metavar="COMMIT", help="further peers")
    parser.add_argument("--small", action="store_true", help="only to see that it works")
    options = parser.parse_args()
    print(f"{hardware(options.device)}; the median of {options.repeats}")

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_inputs(folder, SMALL_SHARE if options.small else 1)
        ours = folder / "ours"
        shutil.copytree(Path(aadcache.__file__).parent, ours / "aadcache")
        commands = {"aadcache": with_cache(folder, ours)}
        for commit in options.against:
            commands[commit] = with_cache(folder, check_out(commit, folder))
        (cache,) = ours.glob("data/**/*.h5")
        script = Path(__file__).with_name("plain_fit.py").absolute()

        fit = ("fit", "--force", "--device", options.device)
        for command in commands.values():
            command(*fit)  # so that no side pays for a cold disk cache
        for sweep, (lambdas, seeds) in SWEEPS.items():
            sides = {"script": partial(python, script, cache, lambdas, seeds, options.device)}
            flags = (*fit, "--lambda", lambdas, "--seeds", seeds)
            # Without validation rows, aadcache trains on as many rows as the script does.
            for side, command in commands.items():
                sides[side] = partial(command, *flags, "--validation", 0)
            compare(sweep, sides, options.repeats)
            if "," in lambdas and options.against:  # by default, these choose λ and calibrate
                sides = {side: partial(command, *flags) for side, command in commands.items()}
                compare(f"{sweep} with validation rows", sides, options.repeats)
        if options.device == "cpu" and not options.small:
            time_what_must_feel_instant(commands["aadcache"], ours / "data", options.repeats)


if __name__ == "__main__":
    main()
