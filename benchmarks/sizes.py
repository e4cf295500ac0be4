"""The accuracy of default `aad` against `linear`, from 300 training rows to a million.

FOLDER is as for skew.py. Up to 10,000 rows the features are real, and above that they are made up.
"""

import argparse
import tempfile
from pathlib import Path

import common
import numpy as np
import pandas as pd

import aadcache

TEST_ROWS = 3000


def compare(name: str, features: np.ndarray, labels: pd.DataFrame, target: str, attr: str) -> None:
    """The last rows are for testing."""
    split = np.where(np.arange(len(labels)) < len(labels) - TEST_ROWS, "train", "test")
    with tempfile.TemporaryDirectory() as data:
        table = labels[[target, attr]].reset_index(drop=True).assign(split=split)
        aadcache.import_features(features, labels=table, data=data)
        runs = aadcache.fit(target=target, attr=attr, method=["aad", "linear"], data=data).runs
    accuracy = runs.set_index("method")["accuracy"]
    print(
        f"{name:17}{target:12}{len(labels) - TEST_ROWS:>10,} rows: aad {accuracy['aad']:.1f}, "
        f"linear {accuracy['linear']:.1f}, {accuracy['aad'] - accuracy['linear']:+.1f}",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    for name, target, attr in [
        ("utkface-clip", "gender", "ethnicity"),
        ("utkface-dlib", "gender", "ethnicity"),
        ("celeba-resnet18", "Wavy_Hair", "gender"),
    ]:
        features = np.load(folder / f"{name}.npy")
        labels = pd.read_csv(folder / f"{name.partition('-')[0]}-labels.csv")
        shuffled = np.random.default_rng(0).permutation(len(labels))
        for count in (300, 1000, 3000, 10_000):
            rows = np.r_[shuffled[:count], shuffled[-TEST_ROWS:]]
            compare(name, features[rows], labels.iloc[rows], target, attr)
    for count in (100_000, 1_000_000):
        labels = common.labels(count + TEST_ROWS)
        compare("made up", common.features(labels, 256), labels, "gender", "ethnicity")


if __name__ == "__main__":
    main()
