"""The table of predictions that a run stores, and that `predict` returns."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pandas as pd

from aadcache.errors import AadcacheError, listing
from aadcache.protocol.settings import Task
from aadcache.store.runs import column_prefix, parse_predictions
from aadcache.tables.csv_text import csv_text
from aadcache.training.predictor import Predicted


def prediction_columns(
    targets: Sequence[str], classes: Sequence[Sequence[str]], predicted: Sequence[Predicted]
) -> dict[str, np.ndarray]:
    """`prediction` and `p_<class>` for each target."""
    columns = {}
    for target, names, one in zip(targets, classes, predicted, strict=True):
        prefix = column_prefix(targets, target)
        names_or_none = np.array([*names, None], object)  # class -1 picks the None
        columns[f"{prefix}prediction"] = names_or_none[one.classes]
        probabilities = one.probabilities
        if probabilities is None:
            probabilities = np.full((len(one.classes), len(names)), np.nan)
        for index, name in enumerate(names):
            columns[f"{prefix}p_{name}"] = probabilities[:, index]
    return columns


def with_columns_replaced(content: bytes, columns: Mapping[str, np.ndarray]) -> bytes:
    """A stored table, in which all the other columns keep their text."""
    table = parse_predictions(content)
    return _to_csv({name: columns.get(name, table[name]) for name in table})


def _to_csv(columns: Mapping[str, Iterable[str]]) -> bytes:
    rows = zip(*columns.values(), strict=True)
    return csv_text(columns, rows).encode()


class PredictionTable:
    """Writes predictions.csv. The columns that all runs share are turned into text once."""

    def __init__(self, rows: pd.DataFrame, task: Task, reported: Sequence[str]) -> None:
        def text(name: str) -> list[str]:
            return rows[name].astype(object).where(rows[name].notna(), "").tolist()

        self._targets = task.targets
        self._classes = [rows[target].cat.categories.tolist() for target in task.targets]
        self._first_columns = {"file": text("file"), "split": text("split")}
        for target in task.targets:
            self._first_columns[f"{column_prefix(task.targets, target)}truth"] = text(target)
        labels = ["subject", *reported, *(f"{name}.value" for name in task.cuts)]
        self._last_columns = {name: text(name) for name in labels if name in rows}
        self._check_names_are_free()

    def csv(self, predicted: Sequence[Predicted]) -> bytes:
        columns = dict(self._first_columns)
        for name, values in prediction_columns(self._targets, self._classes, predicted).items():
            is_text = values.dtype == object
            columns[name] = values.tolist() if is_text else [f"{p:.7g}" for p in values.tolist()]
        columns |= self._last_columns
        return _to_csv(columns)

    def _check_names_are_free(self) -> None:
        no_rows = [Predicted(np.zeros(0, int), None) for _ in self._targets]
        ours = {*self._first_columns, *prediction_columns(self._targets, self._classes, no_rows)}
        if taken := ours & self._last_columns.keys():
            raise AadcacheError(f"Predictions need the column name {listing(taken)}. Rename yours.")
