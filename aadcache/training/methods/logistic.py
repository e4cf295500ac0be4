"""Choosing a logistic regression's penalty, by cross-validation on the training rows."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from aadcache.training.decisions.held_out import ROWS_TO_MATCH_ON, grouped_folds
from aadcache.training.methods.solver import Solver

MAX_ROWS = 50_000
STRENGTHS = (1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 3e-2, 0.1, 1.0)
"""A *strength* is scikit-learn's C, for features of unit variance. Higher is a weaker penalty."""


class Fold(NamedTuple):
    """One fold's logits, at the chosen strength. Its rows are numbered as the features were."""

    held_out_rows: np.ndarray
    held_out_logits: np.ndarray
    shared_rows: np.ndarray
    """Some rows that it trained on, as the final model does."""
    shared_logits: np.ndarray
    lacks: np.ndarray
    """The classes that have rows, but none that it trained on."""


class Regression(NamedTuple):
    """A logistic regression at the strength that cross-validation chose."""

    head: np.ndarray
    """(feature + 1, class) weights, whose last row is the bias."""
    strength: float
    folds: Sequence[Fold]


def choose_strength(
    fit: Callable[[Sequence[np.ndarray], Sequence[float]], np.ndarray],
    features: np.ndarray,
    labels: np.ndarray,
    groups: np.ndarray,
    units: np.ndarray,
    strengths: Sequence[float] = STRENGTHS,
) -> tuple[float, list[Fold]]:
    """The strength with the best sum of worst and mean cell out of fold, and the folds at it.

    `fit(row_sets, strengths)` returns heads as `Solver.path` does, with a fit for each set of rows.
    The mean is added because a rare cell's own accuracy is too noisy to choose by. Without enough
    known groups, classes stand for cells.
    """
    if not every_class_has_groups(labels, groups):
        groups = np.zeros_like(groups)
    folds = grouped_folds(labels, groups, units)
    if not folds:  # all the rows show one subject
        return strengths[0], []
    heads_by_fold = fit([training for training, _ in folds], strengths)
    correct = np.zeros((len(strengths), len(labels)))
    for (_, held_out), heads in zip(folds, heads_by_fold, strict=True):
        correct[:, held_out] = logits(features[held_out], heads).argmax(-1) == labels[held_out]

    known = groups >= 0
    _, cells = np.unique(groups[known] * (labels.max() + 1) + labels[known], return_inverse=True)
    accuracies = [np.bincount(cells, hits) / np.bincount(cells) for hits in correct[:, known]]
    best = int(np.argmax([by_cell.min() + by_cell.mean() for by_cell in accuracies]))

    at_best = []
    for (training, held_out), heads in zip(folds, heads_by_fold, strict=True):
        shared = np.random.default_rng(0).permutation(training)[:ROWS_TO_MATCH_ON]
        on_held_out = logits(features[held_out], heads[best])
        on_shared = logits(features[shared], heads[best])
        lacks = np.setdiff1d(labels, labels[training])
        at_best.append(Fold(held_out, on_held_out, shared, on_shared, lacks))
    return strengths[best], at_best


def fit_regression(
    features: np.ndarray,
    labels: np.ndarray,
    classes: int,
    weights: np.ndarray,
    groups: np.ndarray,
    units: np.ndarray,
    strengths: Sequence[float] = STRENGTHS,
) -> Regression:
    """With these row weights, at the best of these strengths."""
    solver, every_row = Solver(features), np.arange(len(labels))

    def fit_on(row_sets: Sequence[np.ndarray], strengths: Sequence[float]) -> np.ndarray:
        by_set = np.stack([weights * np.isin(every_row, rows) for rows in row_sets])
        return solver.path(labels, classes, strengths, by_set)

    strength, folds = choose_strength(fit_on, features, labels, groups, units, strengths)
    head = fit_on([every_row], [strength])[0, 0]
    return Regression(head, strength, folds)


def logits(features: np.ndarray, heads: np.ndarray) -> np.ndarray:
    """From one head or a stack of them."""
    return features @ heads[..., :-1, :] + heads[..., -1:, :]


def every_class_has_groups(labels: np.ndarray, groups: np.ndarray) -> bool:
    """Whether each class has some row whose group is known."""
    return bool(np.isin(np.unique(labels), labels[groups >= 0]).all())


def has_empty_cells(labels: np.ndarray, groups: np.ndarray) -> bool:
    """Whether some group that has rows lacks a class."""
    known = groups >= 0
    cells = np.unique(groups[known] * (labels.max() + 1) + labels[known])
    return len(cells) < len(np.unique(groups[known])) * len(np.unique(labels))
