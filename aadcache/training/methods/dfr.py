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
from aadcache.training.data import Shape, TrainingData, cell_sizes, cell_weights
from aadcache.training.methods import logistic
from aadcache.training.methods.linear import Linear
from aadcache.training.methods.solver import Solver
from aadcache.training.predictor import Fitted

_SUBSETS_WHILE_TUNING = 3
_FEWEST_ROWS_IN_A_CELL = 10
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
        solver = Solver(features)
        groups = data.groups[rows]
        units = data.units[rows]

        is_labelled = groups >= 0
        has_enough_labels = is_labelled.all() or is_labelled.sum() >= _FEWEST_LABELS

        regressions, remarks = [], []
        for labels, class_count in zip(data.targets[rows].T, data.shape.classes, strict=True):
            has_groups = has_enough_labels and logistic.every_class_has_groups(labels, groups)
            if not has_groups:
                remarks.append("Its subsets have even classes, in place of even cells.")
            elif _has_tiny_cells(labels, groups):
                remarks.append(
                    "Its subsets cut each cell to the median size, and weight them evenly."
                )
            balanced_groups = groups if has_groups else np.zeros_like(groups)
            fit = partial(_mean_heads, solver, labels, class_count, balanced_groups, rng)
            strength, folds = logistic.choose_strength(fit, features, labels, groups, units)
            head = fit([np.arange(len(rows))], [strength], count=self.subsets)[0, 0]
            regressions.append(logistic.Regression(head, strength, folds))
        return self.cross_validated(data, rows, regressions, dict.fromkeys(remarks))


def _mean_heads(
    solver: Solver,
    labels: np.ndarray,
    class_count: int,
    groups: np.ndarray,
    rng: np.random.Generator,
    row_sets: Sequence[np.ndarray],
    strengths: Sequence[float],
    count: int = _SUBSETS_WHILE_TUNING,
) -> np.ndarray:
    """For each set of rows and each strength, the mean over `count` random subsets of that set."""
    weights = [_subset(labels, groups, rows, rng) for rows in row_sets for _ in range(count)]
    heads = solver.path(labels, class_count, strengths, np.stack(weights))
    return heads.reshape(len(row_sets), count, *heads.shape[1:]).mean(axis=1)


def _has_tiny_cells(labels: np.ndarray, groups: np.ndarray) -> bool:
    """Whether some group that has rows has none of a class, or hardly any."""
    sizes = cell_sizes(labels, groups + 1)[1:, np.unique(labels)]
    return bool((sizes[sizes.any(axis=1)] < _FEWEST_ROWS_IN_A_CELL).any())


def _subset(
    labels: np.ndarray, groups: np.ndarray, rows: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """A weight for every label, which is 0 outside a random subset of `rows` with equal cells."""
    if (groups[rows] >= 0).any():  # with very few labels, a fold may have none
        rows = rows[groups[rows] >= 0]
    cells = groups[rows] * (labels.max() + 1) + labels[rows]
    keys = rng.random(len(rows))
    weights = np.zeros(len(labels))
    if _has_tiny_cells(labels, groups):  # those must not set the size of all
        median_size = np.median(np.unique(cells, return_counts=True)[1])
        subset = rows[pd.Series(keys).groupby(cells).rank().to_numpy() <= median_size]
        weights[subset] = cell_weights(labels[subset], groups[subset], "cells")
    else:
        weights[rows[balance(cells, keys)]] = 1
    return weights
