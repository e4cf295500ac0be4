"""Whole processes: `fit` and a sweep against plain_fit.py, and what must feel instant."""

import argparse
import tempfile
from itertools import product
from pathlib import Path
from statistics import median

import pandas as pd
from common import features, hardware, python, seconds

import aadcache

CELL = 664  # UTKFace's smallest cell, which gives its 3,720 training and 1,592 test rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as data:
        cells = list(product(["male", "female"], ["White", "Asian"], [10, 40]))
        rows = cells * CELL + cells[:1] * (13_512 - 8 * CELL)
        table = pd.DataFrame(rows, columns=["gender", "ethnicity", "age"])
        cache = aadcache.import_features(
            features(table, 256), labels=table, dataset="utkface", data=data
        )

        def timed(*arguments: object, repeats: int = options.repeats) -> float:
            return median(seconds(lambda: python(*arguments)) for _ in range(repeats))

        command = ("-m", "aadcache", "--data", data)
        fit = (*command, "fit", "--device", options.device)
        script = Path(__file__).with_name("plain_fit.py")
        python(*fit)  # so that neither side pays for a cold disk cache
        print(f"{hardware(options.device)}; median of {options.repeats}, the script's sweep once")
        for runs in (1, 30):
            peer = timed(
                script, cache.path, runs, options.device, repeats=1 if runs > 1 else options.repeats
            )
            ours = timed(*fit, "--seeds", runs, "--force")
            print(
                f"{runs:2} runs: script {peer:6.2f} s, aadcache {ours:6.2f} s, {peer / ours:.2f}x"
            )
        if options.device != "cpu":
            return
        print(f"repeated fit        {timed(*fit[:-2]):.2f} s")
        aadcache.remove_runs(aadcache.list_runs(data=data)["id"], data=data)
        methods = ["traditional", "mtl", "mam", "aad"]
        aadcache.fit(method=methods, lambda_=[1, 2, 4, 6, 8], seeds=5, epochs=1, data=data)
        print(f"report of 100 runs  {timed(*command, 'report'):.2f} s")
        print(f"--help              {timed(*command, '--help'):.2f} s")


if __name__ == "__main__":
    main()
