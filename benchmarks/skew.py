"""Worst-cell accuracy under skew: our methods and the field's packages, through `aadcache.fit`.

FOLDER holds `NAME-labels.csv` and `NAME-BACKBONE.npy` for CelebA, UTKFace and HAM10000.
CelebA's skews are natural. For UTKFace, the four cells of each pair are cut to one size,
and `--skew` thins them.

Then comes each default's regret (see regret.py), on those cases, HAM10000 and made-up shapes.
Runs are stored in `--data`, so an interrupted benchmark goes on where it stopped.
"""

import argparse
import warnings
from itertools import permutations
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import regret
from joblib import Parallel, delayed
from scipy import stats
from shapes import shape

import aadcache

DEVELOPED_ON = [
    ("Blond_Hair", "gender"),
    ("Arched_Eyebrows", "gender"),
    ("Wearing_Necktie", "Young"),
    ("Bags_Under_Eyes", "Young"),
]
HELD_OUT = [
    ("Wavy_Hair", "gender"),
    ("Wearing_Earrings", "gender"),
    ("Eyeglasses", "Young"),
    ("Heavy_Makeup", "Young"),
]
SKEWS = (0.9, 0.93, 0.95, 0.97, 0.98)
MOST_IN_A_CELL = 1330
SPLIT_SEED = 1000
SHAPES = {"developed on": range(300), "held out": range(300, 400), "spare": range(400, 500)}


def peers(*names: str) -> list[str]:
    return [f"{Path(__file__).with_name('skew_peers.py')}:{name}" for name in names]


PACKAGES = peers(
    "Reweighted", "FairlearnThresholds", "FairlearnReduction", "OxonFair", "ConceptErasure"
)
STUDIES: dict[str, dict[str, Any]] = {
    "even cells": {
        "method": ["auto", "dfr", "linear", "aad", "traditional", "groupdro"],
        "sampling": "cells",
    },
    "defaults": {"method": ["aad", "traditional", "linear"]},
    "plain": {"method": "traditional", "sampling": "natural"},
    "tuned": {"method": ["auto", *PACKAGES], "tune": 3},
    "200 labels": {"method": "auto", "labelled": 200},
    "no labels": {
        "method": ["auto", "jtt", *peers("EvenClasses", "Clusters", "Mistakes")],
        "labelled": 0,
        "set": {"mistakes": 1, "strength": 0.001},  # jtt's best on the pairs developed on
    },
}
"""Each is one call of `aadcache.fit`."""

COMPARED = [
    (("even cells", "aad"), ("even cells", "traditional")),
    (("defaults", "aad"), ("defaults", "traditional")),
    (("even cells", "aad"), ("even cells", "auto")),
    (("200 labels", "auto"), ("even cells", "auto")),
    *((("tuned", "auto"), ("tuned", peer.rpartition(":")[2])) for peer in PACKAGES),
    *((("no labels", "auto"), ("no labels", name)) for name in ("jtt", "Clusters", "Mistakes")),
]


class Case(NamedTuple):
    kind: str
    backbone: str
    cache: str
    target: str
    attr: str
    skew: float | None = None

    @property
    def task(self) -> dict[str, Any]:
        """As `aadcache.fit` takes it."""
        names = {"cache": self.cache, "target": self.target, "attr": self.attr}
        return names | {"skew": self.skew, "split_seed": SPLIT_SEED if self.skew else 0}


def celeba_cases(folder: Path, data: Path) -> list[Case]:
    cases = []
    for backbone in ("clip", "resnet18"):
        cache = f"celeba-{backbone}"
        labels = folder / "celeba-labels.csv"
        aadcache.import_features(folder / f"{cache}.npy", labels=labels, name=cache, data=data)
        cases += [Case("CelebA, developed on", backbone, cache, *pair) for pair in DEVELOPED_ON]
        cases += [Case("CelebA, held out", backbone, cache, *pair) for pair in HELD_OUT]
    return cases


def utkface_cases(folder: Path, data: Path) -> list[Case]:
    labels = pd.read_csv(folder / "utkface-labels.csv").drop_duplicates("sha256", keep=False)
    labels["age"] = np.where(labels["age"] < 26, "young", "old")
    cases = []
    for backbone in ("clip", "dlib"):
        features = np.load(folder / f"utkface-{backbone}.npy")
        for pair in permutations(("gender", "ethnicity", "age"), 2):
            cells = labels.groupby(list(pair))
            even = cells.sample(min(cells.size().min(), MOST_IN_A_CELL), random_state=SPLIT_SEED)
            cache = "-".join(["utkface", backbone, *pair])
            rows = features[even.index]
            aadcache.import_features(rows, labels=even, name=cache, replace=True, data=data)
            skew = SKEWS[len(cases) % len(SKEWS)]
            cases.append(Case("UTKFace", backbone, cache, *pair, skew))
    return cases


def ham_cases(folder: Path, data: Path) -> list[Case]:
    labels = folder / "ham-labels.csv"
    aadcache.import_features(folder / "ham-clip.npy", labels=labels, name="ham", data=data)
    pairs = ("dx", "site"), ("malignant", "sex")
    return [Case("HAM10000", "clip", "ham", *pair) for pair in pairs]


def regret_in(case: Case, methods: list[str], data: Path) -> pd.DataFrame:
    name = f"{case.cache}: {case.target} across {case.attr}"
    table = regret.regrets(methods, data=data, **case.task)
    return table.assign(kind=case.kind.partition(",")[0], case=name)


def regret_in_shape(part: str, number: int, methods: list[str], data: Path) -> pd.DataFrame:
    folder = data / f"shape-{number}"  # of its own, since each fit looks through a folder's runs
    features, labels = shape(number)
    aadcache.import_features(features, labels=labels, data=folder)
    table = regret.regrets(methods, data=folder, target="kind", attr="group")
    return table.assign(kind=f"shapes, {part}", case=f"shape {number}")


def run_study(case: Case, study: str, data: Path) -> pd.DataFrame:
    warnings.simplefilter("ignore")
    report = aadcache.fit(**case.task, **STUDIES[study], device="cpu", jobs=1, data=data)
    selected = report.runs[report.runs["put_forward"]]
    figures = selected[["method", "worst_cell", "accuracy", "equalized_odds_gap"]]
    return figures.assign(study=study, **case._asdict())


def mean_with_interval(differences: pd.Series) -> str:
    """The backbones share their images, so a pair of target and attribute is one observation."""
    by_pair = differences.groupby(["target", "attr"]).mean()
    low, high = stats.t.interval(0.95, len(by_pair) - 1, by_pair.mean(), by_pair.sem())
    return f"{by_pair.mean():+.1f} [{low:+.1f}, {high:+.1f}]"


def summarise(results: pd.DataFrame) -> None:
    results["data"] = results["kind"].str.partition(",")[0]
    for figure in ("worst_cell", "equalized_odds_gap", "accuracy"):
        for columns in (["data", "backbone"], ["kind"]):
            table = results.pivot_table(figure, ["study", "method"], columns, sort=False)
            print(f"\nMean {figure}:\n{table.round(1).to_string()}")

    print("\nDifferences in worst cell, with 95% intervals over pairs:")
    wide = results.pivot(
        index=["data", "backbone", "target", "attr"],
        columns=["study", "method"],
        values="worst_cell",
    )
    for first, second in COMPARED:
        if first in wide and second in wide:
            by_data = (wide[first] - wide[second]).groupby("data").apply(mean_with_interval)
            print(f"{first} minus {second}: {by_data.to_dict()}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--data", type=Path, default=Path("data/skew"))
    parser.add_argument("--studies", nargs="*", choices=STUDIES, default=list(STUDIES))
    defaults = list(regret.BALANCING)
    parser.add_argument("--regret", nargs="*", choices=regret.BALANCING, default=defaults)
    parser.add_argument("--shapes", nargs="*", choices=SHAPES, default=["held out"])
    parser.add_argument("--output", type=Path, help="a CSV for every case's figures")
    options = parser.parse_args()
    folder, data, methods = options.folder, options.data, options.regret

    cases = celeba_cases(folder, data) + utkface_cases(folder, data)
    if options.studies:
        work = [delayed(run_study)(case, one, data) for one in options.studies for case in cases]
        results = pd.concat(Parallel(-1)(work), ignore_index=True)
        if options.output:
            results.to_csv(options.output, index=False)
        summarise(results)
    if methods:
        work = [delayed(regret_in)(case, methods, data) for case in cases + ham_cases(folder, data)]
        for part in options.shapes:
            work += [delayed(regret_in_shape)(part, one, methods, data) for one in SHAPES[part]]
        regret.summarise(pd.concat(Parallel(-1)(work), ignore_index=True))


if __name__ == "__main__":
    main()
