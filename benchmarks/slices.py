"""How well `aadcache.slices` finds a hidden weak group, beside k-means and Domino.

FOLDER holds `NAME-labels.csv` and `NAME-BACKBONE.npy` for CelebA, HAM10000 and UTKFace. Each cache
lacks the columns that define the weak group, so it can only be found in the features. Every finder
learns on the same half of the test rows, and is scored on the other half.
Runs are stored in `--data`, so a second call trains nothing.
"""

import argparse
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.cluster import KMeans

import aadcache
from aadcache.analysis.slices.finding import find_slices
from aadcache.analysis.slices.search import Rows
from aadcache.store.cache import open_cache
from aadcache.store.runs import Run

Slices = list[np.ndarray]
"""Each slice's rows in the cache, the most typical first. The worst slice comes first."""


class Case(NamedTuple):
    features: str
    target: str
    hidden: str
    """The group to find, as a query on the full label table."""
    other_attr: str
    """An attribute that says little of the hidden group."""


def celeba(backbone: str, target: str, gender: str) -> Case:
    return Case(
        f"celeba-{backbone}", target, f"{target} == 'yes' and gender == '{gender}'", "Young"
    )


CASES = [
    Case("utkface-clip", "gender", "age <= 4", "ethnicity"),
    celeba("resnet18", "Blond_Hair", "male"),
    celeba("clip", "Blond_Hair", "male"),
    # The search was developed on the cases above, and checked on those below.
    Case("utkface-dlib", "gender", "age <= 4", "ethnicity"),
    celeba("clip", "Wearing_Earrings", "male"),
    celeba("resnet18", "Wavy_Hair", "male"),
    celeba("clip", "Arched_Eyebrows", "male"),
    celeba("clip", "Bags_Under_Eyes", "female"),
    Case("ham-clip", "malignant", "dx == 'bkl'", "sex"),
]
FITS = ("plain", "default", "default with --attr")
TOP_ROWS = 20
TOP_SLICES = 5
CLUSTERS = 24
FEWEST_ROWS = 10


def full_labels(case: Case, folder: Path) -> pd.DataFrame:
    dataset = case.features.split("-")[0]
    return pd.read_csv(folder / f"{dataset}-labels.csv")


def fitted_run(case: Case, fit: str, folder: Path, data: Path) -> Run:
    name = f"{case.features}-{case.target}"
    columns = ["file", "subject", "split", "sha256", case.target]
    flags = {"attr": "none"}
    if fit == "plain":
        flags |= {"method": "traditional", "sampling": "natural"}
    if fit == "default with --attr":
        name += f"-{case.other_attr}"
        columns.append(case.other_attr)
        flags["attr"] = case.other_attr
    labels = full_labels(case, folder).filter(columns)
    aadcache.import_features(folder / f"{case.features}.npy", labels=labels, name=name, data=data)
    report = aadcache.fit(cache=name, target=case.target, jobs=1, data=data, **flags)
    return Run.load(data / "runs" / report.runs["id"][0])


def k_means(features: np.ndarray, searched: Rows, confirming: Rows, *, by_class: bool) -> Slices:
    """Clusters of the raw features, ranked by their accuracy on the searched rows."""
    parts = [(searched, confirming)]
    if by_class:
        parts = [
            (searched[searched.truth == truth], confirming[confirming.truth == truth])
            for truth in np.unique(searched.truth)
        ]
    ranked = []
    for learnt_on, scored_on in parts:
        clustering = KMeans(CLUSTERS // len(parts), n_init=1, random_state=0)
        clusters = clustering.fit_predict(features[learnt_on.places])
        distances = clustering.transform(features[scored_on.places])
        for cluster in np.flatnonzero(np.bincount(clusters) >= FEWEST_ROWS):
            members = np.flatnonzero(distances.argmin(axis=1) == cluster)
            members = members[np.argsort(distances[members, cluster])]
            accuracy = learnt_on.correct[clusters == cluster].mean()
            ranked.append((accuracy, scored_on.places[members]))
    return [places for _, places in sorted(ranked, key=lambda pair: pair[0])]


def domino(
    features: np.ndarray, searched: Rows, confirming: Rows, python: Path, weight: float
) -> Slices:
    """Domino's five slices, each with all rows in the order of their probability."""
    arrays = {}
    for name, rows in {"searched": searched, "confirming": confirming}.items():
        odds = np.exp(rows.scores)
        arrays[f"{name}_embeddings"] = features[rows.places].astype(float)
        arrays[f"{name}_targets"] = rows.truth
        arrays[f"{name}_pred_probs"] = odds / odds.sum(axis=1, keepdims=True)
    with tempfile.TemporaryDirectory() as folder:
        inputs, output = Path(folder, "inputs.npz"), Path(folder, "slices.npy")
        np.savez(inputs, **arrays)
        script = Path(__file__).with_name("slices_domino.py")
        subprocess.run([python, script, inputs, str(weight), output], check=True)
        probabilities = np.load(output)
    return [confirming.places[np.argsort(-column, kind="stable")] for column in probabilities.T]


def precisions(slices: Slices, is_hidden: np.ndarray) -> str:
    """The hidden group's percentage of the top rows: of the first slice, and of the best one."""
    shares = [100 * is_hidden[places[:TOP_ROWS]].sum() / TOP_ROWS for places in slices[:TOP_SLICES]]
    return f"{shares[0]:.0f} / {max(shares):.0f}" if shares else "none"


def measure(case: Case, fit: str, options: argparse.Namespace) -> dict[str, str]:
    run = fitted_run(case, fit, options.folder, options.data)
    hidden_files = full_labels(case, options.folder).query(case.hidden)["file"]
    with open_cache(options.data, run.cache.name) as cache:
        is_hidden = cache.labels["file"].isin(hidden_files).to_numpy()
        features = cache.features(run.task.layer)

    search = find_slices(run, case.target)
    halves = (search.searched, search.confirming)
    ours = [one.rows.places for one in search.slices]
    found = {
        "slices": ours,
        "k-means": k_means(features, *halves, by_class=False),
        "k-means by class": k_means(features, *halves, by_class=True),
    }
    if options.domino:
        for weight in (1, 10):
            found[f"Domino {weight}"] = domino(features, *halves, options.domino, weight)

    hidden_rows = search.confirming[is_hidden[search.confirming.places]]
    row = {"features": case.features, "hidden": case.hidden, "fit": fit}
    row["its accuracy"] = f"{100 * hidden_rows.correct.mean():.0f}"
    row["whole first slice"] = ""
    if ours:
        row["whole first slice"] = f"{100 * is_hidden[ours[0]].mean():.0f} of {len(ours[0])}"
    return row | {name: precisions(slices, is_hidden) for name, slices in found.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--fit", choices=FITS, action="append", help="By default all.")
    parser.add_argument("--domino", type=Path, metavar="PYTHON", help="One that has Domino.")
    options = parser.parse_args()
    rows = [measure(case, fit, options) for fit in options.fit or FITS for case in CASES]
    print(pd.DataFrame(rows).to_string(index=False))


if __name__ == "__main__":
    main()
