"""The linear methods beside scikit-learn's LogisticRegressionCV, in a running process.

The peer tries the same eight penalties on four folds, with the same weights for the cells.
FOLDER holds celeba-clip.npy and celeba-labels.csv, as for skew.py.
"""

import argparse
import tempfile
import warnings
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd
from common import hardware, seconds
from sklearn.linear_model import LogisticRegressionCV
from sklearn.preprocessing import StandardScaler

import aadcache
from aadcache.training.methods.logistic import STRENGTHS

METHODS = ("linear", "leace", "dfr", "auto")


def peer(features: np.ndarray, labels: pd.DataFrame, target: str) -> None:
    train = (labels["split"] == "train").to_numpy()
    classes = labels[target][train]
    cell_sizes = classes.groupby([classes, labels["gender"][train]]).transform("size")
    weights = classes.groupby(classes).transform("size") / cell_sizes
    scaler = StandardScaler()
    model = LogisticRegressionCV(Cs=STRENGTHS, cv=4, max_iter=200)
    with warnings.catch_warnings(action="ignore"):
        model.fit(scaler.fit_transform(features[train]), classes, weights / weights.mean())
    model.predict_proba(scaler.transform(features[~train]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--targets", nargs="+", default=["Blond_Hair", "Young"])
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    features = np.load(options.folder / "celeba-clip.npy").astype(np.float32)
    labels = pd.read_csv(options.folder / "celeba-labels.csv")
    print(f"{hardware()}; the median of {options.repeats}")

    with tempfile.TemporaryDirectory() as data:
        aadcache.import_features(features, labels=labels, data=data)
        fit = partial(aadcache.fit, attr="gender", force=True, device="cpu", data=data)
        for target in options.targets:
            sides = {"scikit-learn": partial(peer, features, labels, target)}
            sides |= {name: partial(fit, target=target, method=name) for name in METHODS}
            turns = [list(map(seconds, sides.values())) for _ in range(options.repeats)]
            theirs, *ours = map(median, zip(*turns, strict=True))
            print(f"{target}: scikit-learn {theirs:.1f} s")
            for name, taken in zip(METHODS, ours, strict=True):
                print(f"  {name} {taken:.1f} s, {theirs / taken:.1f}x")


if __name__ == "__main__":
    main()
