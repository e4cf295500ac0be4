"""The columns of predictions that a run stores, and that `predict` returns."""

from collections.abc import Sequence

import numpy as np

from aadcache.store.runs import column_prefix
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
