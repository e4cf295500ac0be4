"""Deep Feature Reweighting (Kirichenko, Izmailov and Wilson, 2023): the mean of logistic
regressions on subsets that have equally many rows of every cell.

The backbone never saw the training rows, so they serve as its held-out set.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd

from aadcache.protocol.settings import Settings
from aadcache.protocol.split import balance
from aadcache.training.data import Shape, TrainingData, cell_weights
from aadcache.training.methods import logistic
from aadcache.training.methods.linear import Linear
from aadcache.training.predictor import Fitted

_SUBSETS_WHILE_TUNING = 3
_FEWEST_LABELS = 50
"""Subsets of fewer labelled rows would do far worse than even classes of all the rows."""


class Dfr(Linear):
    """`subsets` is how many logistic regressions are averaged."""

    def __init__(self, shape: Shape, subsets: int = 20) -> None:
        super().__init__(shape)
        self.subsets = subsets

    def fit(self, data: TrainingData, settings: Settings) -> Fitted:
        rng = np.random.default_rng(settings.seed)
        rows = data.sample(logistic.MAX_ROWS, settings.seed)
        features = data.features(rows)
        groups = data.groups[rows]
        units = data.units[rows]

        is_labelled = groups >= 0
        has_enough_labels = is_labelled.all() or is_labelled.sum() >= _FEWEST_LABELS

        regressions, remarks = [], []
        for labels, class_count in zip(data.targets[rows].T, data.shape.classes, strict=True):
            has_groups = has_enough_labels and logistic.every_class_has_groups(labels, groups)
            if not has_groups:
                remarks.append("Its subsets have even classes, in place of even cells.")
            elif logistic.has_empty_cells(labels, groups):
                remarks.append("Its subsets cut each cell to the median size, with even classes.")
            balanced_groups = groups if has_groups else np.zeros_like(groups)
            fit = partial(_mean_head, features, labels, class_count, balanced_groups, rng)
            strength, folds = logistic.choose_strength(fit, features, labels, groups, units)
            (head,) = fit(np.arange(len(rows)), [strength], count=self.subsets)
            regressions.append(logistic.Regression(head, strength, folds))
        return self.cross_validated(data, rows, regressions, dict.fromkeys(remarks))


def _mean_head(
    features: np.ndarray,
    labels: np.ndarray,
    class_count: int,
    groups: np.ndarray,
    rng: np.random.Generator,
    rows: np.ndarray,
    strengths: Sequence[float],
    count: int = _SUBSETS_WHILE_TUNING,
) -> np.ndarray:
    """For each strength, the mean over `count` random subsets of these rows with equal cells."""
    if (groups[rows] >= 0).any():  # with very few labels, a fold may have none
        rows = rows[groups[rows] >= 0]
    cells = groups[rows] * class_count + labels[rows]
    # Beside empty cells there are nearly empty ones, which must not set the size of all.
    cut_to_median = logistic.has_empty_cells(labels, groups)
    median_size = np.median(np.unique(cells, return_counts=True)[1])
    heads = []
    for _ in range(count):
        keys = rng.random(len(rows))
        if cut_to_median:
            subset = rows[pd.Series(keys).groupby(cells).rank().to_numpy() <= median_size]
            weights = cell_weights(labels[subset], np.zeros_like(subset), "cells")  # even classes
        else:
            subset, weights = rows[balance(cells, keys)], None
        path = logistic.path(features[subset], labels[subset], class_count, strengths, weights)
        heads.append(path)
    return np.mean(heads, axis=0)
