"""How well probabilities are calibrated, and how closely operating points hold on test rows.

FOLDER is as for `skew.py`. The pairs are CelebA's eight, on CLIP features.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from skew import DEVELOPED_ON, HELD_OUT

import aadcache

METHODS = ["auto", "aad", "linear"]
POINTS = ["own", "accuracy", "worst-cell", "fpr=0.05", "recall=0.9", "gap=2"]


def measure(run: pd.Series, data: Path) -> dict[str, object]:
    table = pd.read_csv(data / "runs" / run["id"] / "predictions.csv")
    is_positive, flagged = table["truth"] == "yes", table["prediction"] == "yes"
    bins = np.minimum(table["p_yes"] * 10, 9).astype(int)
    surplus_by_bin = (table["p_yes"] - is_positive).groupby(bins).sum()
    return {
        "method": run["method"],
        "point": "own" if pd.isna(run["operating_point"]) else run["operating_point"],
        "mean p / share": table["p_yes"].mean() / is_positive.mean(),
        "calibration error": 100 * surplus_by_bin.abs().sum() / len(table),
        "fpr": 100 * flagged[~is_positive].mean(),
        "recall": 100 * flagged[is_positive].mean(),
        **run[["accuracy", "worst_cell", "equalized_odds_gap"]].astype(float),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--data", type=Path, default=Path("data/decisions"))
    options = parser.parse_args()

    # The folder's test images are framed otherwise than its training images, and hold more blond
    # men. No rule from training rows can foresee that, so the split is drawn anew.
    labels = pd.read_csv(options.folder / "celeba-labels.csv").drop(columns="split")
    aadcache.import_features(options.folder / "celeba-clip.npy", labels=labels, data=options.data)
    results = []
    for target, attr in DEVELOPED_ON + HELD_OUT:
        report = aadcache.fit(
            target=target,
            attr=attr,
            method=METHODS,
            sampling="cells",
            operating_point=POINTS,
            data=options.data,
        )
        results += [measure(run, options.data) for _, run in report.runs.iterrows()]
    by_point = pd.DataFrame(results).groupby(["method", "point"])
    print(by_point.mean().assign(reached=by_point.size()).round(2).to_string())
    print(by_point[["mean p / share", "fpr", "recall"]].agg(["min", "max"]).round(2).to_string())


if __name__ == "__main__":
    main()
