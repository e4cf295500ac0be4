"""Deep Feature Reweighting (Kirichenko, Izmailov and Wilson, 2023): the mean of logistic
regressions on subsets that have equally many rows of every cell.

The backbone never saw the training rows, so they serve as its held-out set.
"""

from collections.abc import Sequence
from dataclasses import dataclass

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
            has_empty_cells = has_groups and logistic.has_empty_cells(labels, groups)
            if not has_groups:
                remarks.append("Its subsets have even classes, in place of even cells.")
            if has_empty_cells:
                remarks.append("Its subsets cut each cell to the median size, with even classes.")
            balanced_groups = groups if has_groups else np.zeros_like(groups)
            subsets = _BalancedSubsets(
                features, labels, class_count, balanced_groups, has_empty_cells, rng
            )
            strength, folds = logistic.choose_strength(subsets.fit, features, labels, groups, units)
            (head,) = subsets.fit(np.arange(len(rows)), [strength], count=self.subsets)
            regressions.append(logistic.Regression(head, strength, folds))
        return self.cross_validated(data, rows, regressions, dict.fromkeys(remarks))


@dataclass(frozen=True)
class _BalancedSubsets:
    """One target's rows, from which random subsets with equal cells are drawn."""

    features: np.ndarray
    labels: np.ndarray
    class_count: int
    groups: np.ndarray
    """All 0 where the classes stand for the cells."""
    has_empty_cells: bool
    rng: np.random.Generator

    def fit(
        self, rows: np.ndarray, strengths: Sequence[float], count: int = _SUBSETS_WHILE_TUNING
    ) -> np.ndarray:
        """For each strength, the mean head over `count` subsets of these rows."""
        labelled = rows[self.groups[rows] >= 0]
        if len(labelled):  # with very few labels, a fold may have none
            rows = labelled
        heads = []
        for _ in range(count):
            subset, weights = self._draw(rows)
            features, labels = self.features[subset], self.labels[subset]
            heads.append(logistic.path(features, labels, self.class_count, strengths, weights))
        return np.mean(heads, axis=0)

    def _draw(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """One subset, and its rows' weights if they need any."""
        cells = self.groups[rows] * self.class_count + self.labels[rows]
        keys = self.rng.random(len(rows))
        if not self.has_empty_cells:
            return rows[balance(cells, keys)], None

        # Beside empty cells there are nearly empty ones, which must not set the size of all.
        _, sizes = np.unique(cells, return_counts=True)
        rank_in_cell = pd.Series(keys).groupby(cells).rank().to_numpy()
        subset = rows[rank_in_cell <= np.median(sizes)]
        labels = self.labels[subset]
        return subset, cell_weights(labels, np.zeros_like(labels), "cells")  # even classes
