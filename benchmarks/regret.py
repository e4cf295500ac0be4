"""A default's *regret*: how many points it is behind `linear` at the same balancing, in one case.

It is measured for the worst cell and for accuracy. The *sure* regret is what the test rows' noise
cannot explain: the lower end of its 95% interval, from a paired bootstrap over subjects.
"""

import json
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import aadcache

BALANCING = {
    **dict.fromkeys(["aad", "traditional", "mtl", "mam", "db", "adversarial"], "groups"),
    **dict.fromkeys(["auto", "groupdro", "dfr"], "cells"),
}
"""What each method evens out by default. `jtt` reads no attribute, and `leace` is `linear` itself
after an erasure that is meant to cost something, so they have no place here."""
LIMIT = 10
FEWEST_TEST_ROWS = 20
"""A cell with fewer cannot be the worst cell."""
RESAMPLES = 200
FIGURES = ("worst_cell", "accuracy")


def regrets(methods: Sequence[str], *, data: Path, **task: Any) -> pd.DataFrame:
    """A row for each method. `task` goes to `aadcache.fit`."""
    warnings.simplefilter("ignore")

    def figures(**options: Any) -> np.ndarray:
        (id_,) = aadcache.fit(**task, **options, device="cpu", jobs=1, data=data).runs["id"]
        return _resampled_figures(data / "runs" / id_, task["attr"])

    balancings = {BALANCING[method] for method in methods}
    linear = {name: figures(method="linear", sampling=name) for name in balancings}
    records = []
    for method in methods:
        ours, theirs = figures(method=method), linear[BALANCING[method]]
        record = {"method": method}
        for name, own, behind in zip(FIGURES, ours, theirs - ours, strict=True):
            sure = np.quantile(behind[1:], 0.025)
            record |= {name: own[0], f"{name} regret": behind[0], f"{name} sure": sure}
        records.append(record)
    return pd.DataFrame(records)


def _resampled_figures(run: Path, attr: str) -> np.ndarray:
    """(figure, resample), where the first resample is the test rows as they are.

    Accuracy is at the cells' shares of the training rows, which a made-up test set does not have.
    """
    rows = pd.read_csv(run / "predictions.csv", dtype=str).query("split == 'test'")
    rows = rows.dropna(subset=attr)
    cells, names = pd.factorize(rows[attr] + " / " + rows["truth"])
    subjects, distinct = pd.factorize(rows.get("subject", rows["file"]))
    correct = (rows["prediction"] == rows["truth"]).to_numpy()
    train_cells = json.loads((run / "config.json").read_text())["split"]["train_cells"]
    shares = np.array([train_cells.get(name, 0) for name in names])
    is_sizeable = np.bincount(cells) >= FEWEST_TEST_ROWS

    rng = np.random.default_rng(0)  # so every method meets the same resamples
    figures = []
    for resample in range(RESAMPLES + 1):
        weights = rng.exponential(size=len(distinct))[subjects] if resample else np.ones(len(rows))
        by_cell = 100 * np.bincount(cells, weights * correct) / np.bincount(cells, weights)
        figures.append([by_cell[is_sizeable].min(), np.average(by_cell, weights=shares)])
    return np.transpose(figures)


def summarise(results: pd.DataFrame) -> None:
    """`results` has a `kind` of case and a `case` beside the columns of `regrets`."""
    sure = results[[f"{name} sure" for name in FIGURES]].max(axis=1)
    results = results.assign(sure=sure, lost=sure > LIMIT)
    table = results.groupby(["kind", "method"], sort=False).agg(
        cases=("case", "size"),
        mean_in_worst_cell=("worst_cell regret", "mean"),
        mean_in_accuracy=("accuracy regret", "mean"),
        largest_sure=("sure", "max"),
        lost=("lost", "sum"),
    )
    print(f"\nRegret against linear:\n{table.round(1).to_string()}")
    if results["lost"].any():
        lost = results[results["lost"]].drop(columns=["kind", "sure", "lost"])
        print(f"\nSurely over {LIMIT} points behind:\n{lost.round(1).to_string(index=False)}")
