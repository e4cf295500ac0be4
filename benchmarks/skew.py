"""Worst-cell accuracy under skew: our methods and the field's packages, on the same splits.

For each cache and each ordered pair of gender, ethnicity and age, the four cells are cut to one
size and split 70/30. Two opposite training cells are then thinned to a share of their group. A
method's shortfall is the worst cell of a tuned logistic regression on the unthinned rows, minus
its own.
"""

import argparse
import warnings
from itertools import permutations, product
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
from common import hardware, seconds
from joblib import Parallel, delayed
from skew_peers import peers, recalls, tuned

from aadcache import AADClassifier

SHARES = (0.02, 0.03, 0.05, 0.07, 0.10)
MOST_IN_A_CELL = 1330
FEWEST_IN_A_CELL = 12
PLAIN = "traditional, natural"
METHODS = ("auto", "linear", "dfr", "leace", "traditional", "aad", "groupdro", "adversarial")


def load(path: Path) -> tuple[np.ndarray, pd.DataFrame]:
    with h5py.File(path) as file:
        features = file["features/embedding"][:]
        labels = pd.DataFrame(
            {n: file["labels"][n][:].astype(str) for n in ("gender", "ethnicity", "age", "sha256")}
        )
    years = labels["age"].str.extract(r"(\d+)", expand=False).astype(int)  # FairFace has bins
    binary = {
        "gender": labels["gender"] == "male",
        "ethnicity": labels["ethnicity"].str.contains("Asian"),
        "age": years < 26,
    }
    single = ~labels["sha256"].duplicated(keep=False).to_numpy()
    return features[single], pd.DataFrame(binary)[single].astype(int)


def trial(path: Path, pair: int, split: int, methods: list[str], with_peers: bool) -> list[dict]:
    warnings.simplefilter("ignore")
    features, labels = load(path)
    target, attr = list(permutations(labels, 2))[pair]
    y, g = labels[target].to_numpy(), labels[attr].to_numpy()
    rng, share = np.random.default_rng([split, pair]), SHARES[(split + pair) % len(SHARES)]
    size = min(np.bincount(2 * g + y).min(), MOST_IN_A_CELL)
    cells = [rng.permutation(np.flatnonzero(2 * g + y == cell))[:size] for cell in range(4)]
    test, whole = np.hsplit(np.array(cells), [int(0.3 * size)])
    few, rare = (
        max(round(whole.shape[1] * share / (1 - share)), FEWEST_IN_A_CELL),
        [(0, 3), (1, 2)][rng.integers(2)],
    )
    train = np.concatenate(
        [rows[:few] if cell in rare else rows for cell, rows in enumerate(whole)]
    )
    test, whole = test.ravel(), whole.ravel()

    def scaled(rows: np.ndarray, by: np.ndarray) -> np.ndarray:
        return (features[rows] - features[by].mean(0)) / (features[by].std(0) + 1e-6)

    def ours(rows: np.ndarray, **options: str) -> np.ndarray:
        model = AADClassifier(device="cpu", **options).fit(
            features[rows], y[rows], sensitive_features=g[rows]
        )
        return model.predict(features[test])

    said = {
        "balanced": tuned(scaled(whole, whole), y[whole], g[whole])[0].predict(scaled(test, whole)),
        PLAIN: ours(train, method="traditional", sampling="natural"),
        **{method: ours(train, method=method) for method in methods},
    }
    if "auto" in methods:
        said["auto, balanced"] = ours(whole, method="auto")
    if with_peers:
        said |= peers(scaled(train, train), y[train], g[train], scaled(test, train), g[test])
    about = {"cache": path.stem, "target": target, "attr": attr, "share": share, "split": split}
    scores = {name: recalls(np.asarray(values), y[test], g[test]) for name, values in said.items()}
    return [
        {**about, "method": name, "worst": r.min(), "accuracy": r.mean()}
        for name, r in scores.items()
    ]


def summarise(results: pd.DataFrame) -> None:
    from scipy import stats

    def interval(values: pd.Series) -> str:
        """Over splits, since the trials of one split share their test rows."""
        means = values.groupby("split").mean()
        half = stats.t.ppf(0.975, len(means) - 1) * means.sem()
        return f"{means.mean():+.2f} [{means.mean() - half:.2f}, {means.mean() + half:.2f}]"

    wide = results.pivot(index=["cache", "target", "attr", "share", "split"], columns="method")
    shortfall = (
        wide["worst"]
        .rsub(wide["worst", "balanced"], axis=0)
        .drop(columns=["balanced", "auto, balanced"], errors="ignore")
    )
    if {"aad", "traditional"} <= set(shortfall):
        for baseline in (PLAIN, "traditional"):
            print(f"aad's gain over {baseline}: {interval(shortfall[baseline] - shortfall['aad'])}")
    leader = shortfall.mean().idxmin()
    caches = shortfall.groupby("cache").mean()
    print(
        f"{len(wide)} trials\n\n| method | shortfall | minus {leader}'s [95%] | accuracy | "
        f"{' | '.join(caches.index)} |"
    )
    print("|---|" + "--:|" * (3 + len(caches)))
    for name, mean in shortfall.mean().sort_values().items():
        paired = interval(shortfall[name] - shortfall[leader]) if name != leader else ""
        each = " | ".join(f"{value:.2f}" for value in caches[name])
        print(f"| {name} | {mean:.2f} | {paired} | {wide['accuracy', name].mean():.2f} | {each} |")
    print(f"\nShortfall by share:\n{shortfall.groupby('share').mean().T.round(2).to_string()}")
    for metric in ("accuracy", "worst") if "auto" in shortfall else ():
        change = wide[metric, "auto, balanced"] - wide[metric, "balanced"]
        print(
            f"On balanced data, auto minus the logistic regression, {metric}: {interval(change)}",
            change.groupby("cache").mean().round(2).to_dict(),
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("caches", nargs="+", type=Path, help="caches of UTKFace or FairFace")
    parser.add_argument(
        "--first-split", type=int, default=1000, help="auto was developed on splits under 100"
    )
    parser.add_argument("--splits", type=int, default=10)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--output", type=Path, help="a CSV for every trial's figures")
    options = parser.parse_args()
    splits = range(options.first_split, options.first_split + options.splits)
    trials = product(splits, options.caches, range(6))
    records = Parallel(-1)(
        delayed(trial)(c, pair, split, options.methods, not options.no_peers)
        for split, c, pair in trials
    )
    results = pd.DataFrame([record for trial in records for record in trial])
    if options.output:
        results.to_csv(options.output, index=False)
    summarise(results)

    features, labels = max(map(load, options.caches), key=lambda loaded: loaded[0].size)
    rows = np.random.default_rng(0).permutation(len(features))[:4000]
    x, y, g = (
        features[rows],
        labels["gender"].to_numpy()[rows],
        labels["ethnicity"].to_numpy()[rows],
    )
    took = seconds(
        lambda: AADClassifier(method="auto", device="cpu").fit(x, y, sensitive_features=g)
    )
    print(f"auto on {x.shape[0]:,} × {x.shape[1]}: {took:.1f} s on {hardware()}")


if __name__ == "__main__":
    main()
