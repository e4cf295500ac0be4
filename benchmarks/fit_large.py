"""Default fits on large caches, beside scikit-learn's early-stopped network and beside `linear`.

Both sides are whole processes that read the same cache. The features are made up.
"""

import argparse
import json
import tempfile
from pathlib import Path

import common
import numpy as np
import pandas as pd

import aadcache

PEER = """
import sys, h5py, numpy as np
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import StandardScaler

with h5py.File(sys.argv[1]) as file:
    x, y = file["features/embedding"][:], file["labels/gender"].asstr()[:] == "male"
    train = file["labels/split"].asstr()[:] == "train"
scaler = StandardScaler(copy=False)
network = MLPClassifier((128, 64), early_stopping=True, n_iter_no_change=2, random_state=0)
network.fit(scaler.fit_transform(x[train]), y[train])
print(100 * network.score(scaler.transform(x[~train]), y[~train]), file=open(sys.argv[2], "w"))
"""


def make_cache(data: Path, features: np.ndarray, table: pd.DataFrame) -> Path:
    split = np.where(np.arange(len(table)) < 0.7 * len(table), "train", "test")
    return aadcache.import_features(features, labels=table.assign(split=split), data=data).path


def timed_fit(data: Path, *flags: str) -> tuple[float, float]:
    """The seconds and the accuracy."""
    command = ("-m", "aadcache", "--data", data, "fit", "--device", "cpu", "--attr", "ethnicity")
    seconds = common.seconds(lambda: common.python(*command, *flags))
    (run,) = json.loads(aadcache.report(data=data).render("json"))["runs"]
    aadcache.remove_runs(run["id"], data=data)
    return seconds, run["accuracy"]


def beside_scikit_learn(data: Path, name: str, features: np.ndarray, table: pd.DataFrame) -> None:
    cache, result = make_cache(data, features, table), data / "accuracy"
    peer_seconds = common.seconds(lambda: common.python("-c", PEER, cache, result))
    seconds, accuracy = timed_fit(data)
    print(
        f"{name}: scikit-learn {peer_seconds:.1f} s, {float(result.read_text()):.1f}%; "
        f"aadcache {seconds:.1f} s, {accuracy:.1f}%; {peer_seconds / seconds:.2f}x"
    )


def linear_signal(data: Path) -> None:
    table = common.labels(270_000)
    beside_scikit_learn(data, "270,000 x 512, linear", common.features(table, 512), table)


def curved_signal(data: Path) -> None:
    """The class is a small random network's answer, so that it takes longer to learn."""
    rng = np.random.default_rng(0)
    table = common.labels(270_000)
    hidden = rng.standard_normal((len(table), 24), np.float32)
    hidden[:, 0] += table["ethnicity"] == "White"
    score = np.maximum(hidden @ rng.standard_normal((24, 16)), 0) @ rng.standard_normal(16)
    table["gender"] = np.where(score > np.median(score), "male", "female")
    features = hidden @ rng.standard_normal((24, 512), np.float32)
    features += 4 * rng.standard_normal(features.shape, np.float32)
    beside_scikit_learn(data, "270,000 x 512, curved", features, table)


def product_term(data: Path) -> None:
    """No linear model finds the product of two features."""
    rng = np.random.default_rng(0)
    table = common.labels(270_000)
    features = rng.standard_normal((len(table), 512), np.float32)
    score = features[:, 1:17].sum(axis=1) / 4 + features[:, 20] * features[:, 21]
    table["gender"] = np.where(score + 0.3 * rng.standard_normal(len(table)) > 0, "male", "female")
    beside_scikit_learn(data, "270,000 x 512, with a product", features, table)


def wide(data: Path) -> None:
    table = common.labels(55_000)
    make_cache(data, common.features(table, 8192), table)
    print("55,000 x 8,192: aadcache {:.1f} s, {:.1f}%".format(*timed_fit(data)))


def many_classes(data: Path) -> None:
    rng = np.random.default_rng(0)
    table = common.labels(30_000).assign(kind=rng.integers(100, size=30_000))
    features = common.features(table, 512)
    features += 0.17 * rng.standard_normal((100, 512), np.float32)[table["kind"]]
    make_cache(data, features, table)
    linear = timed_fit(data, "--target", "kind", "--method", "linear")
    auto = timed_fit(data, "--target", "kind", "--method", "auto")
    print(
        f"100 classes: linear {linear[0]:.1f} s, {linear[1]:.1f}%; "
        f"auto {auto[0]:.1f} s, {auto[1]:.1f}%; {linear[0] / auto[0]:.2f}x"
    )


def main() -> None:
    every_case = linear_signal, curved_signal, product_term, wide, many_classes
    cases = {case.__name__: case for case in every_case}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=cases, default=list(cases))
    print(common.hardware("cpu"))
    for name in parser.parse_args().cases:
        with tempfile.TemporaryDirectory() as data:
            cases[name](Path(data))


if __name__ == "__main__":
    main()
