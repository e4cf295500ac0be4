"""Logistic regression along a path of penalties, and choosing among them on training rows."""

import warnings
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from aadcache.protocol.split import shuffle_keys

MOST_ROWS = 50_000
STRENGTHS = (1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 3e-2, 0.1, 1.0)
"""scikit-learn's C, for features of unit variance."""


def path(
    features: np.ndarray,
    labels: np.ndarray,
    classes: int,
    strengths: Sequence[float],
    weights: np.ndarray | None = None,
) -> np.ndarray:
    """(strength, feature + 1, class) heads, whose last row is the bias."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    heads = np.zeros((len(strengths), features.shape[1] + 1, classes), np.float32)
    present = np.unique(labels)
    heads[:, -1] = np.where(np.isin(np.arange(classes), present), 0, -30)  # missing from a fold
    if len(present) < 2:
        return heads
    variance = float(features.var(axis=0).mean()) or 1.0
    model = LogisticRegression(warm_start=True, max_iter=200)
    for head, strength in zip(heads, strengths, strict=True):
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            model.set_params(C=strength / variance).fit(features, labels, sample_weight=weights)
        # With two classes, scikit-learn gives only the second one's logit.
        head[:, present[-len(model.coef_) :]] = np.vstack([model.coef_.T, model.intercept_])
    return heads


def folds(
    labels: np.ndarray, groups: np.ndarray, units: np.ndarray, count: int = 4
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """(fitted, held-out) rows. Units are dealt out whole, cell after cell, like cards."""
    names, first, unit_of_row = np.unique(units, return_index=True, return_inverse=True)
    order = np.lexsort((shuffle_keys(names, 0, "fold"), labels[first], groups[first]))
    fold = (np.argsort(order) % count)[unit_of_row]
    for held_out in range(min(count, len(names)) if len(names) > 1 else 0):
        yield np.flatnonzero(fold != held_out), np.flatnonzero(fold == held_out)


def choose_strength(
    fit: Callable[[np.ndarray, Sequence[float]], np.ndarray],
    features: np.ndarray,
    labels: np.ndarray,
    groups: np.ndarray,
    units: np.ndarray,
) -> float:
    """The strength with the best worst cell plus mean cell out of fold.

    A rare cell's own accuracy is too noisy to choose by alone.
    """
    correct = np.zeros((len(STRENGTHS), len(labels)))
    for fitted, held_out in folds(labels, groups, units):
        heads = fit(fitted, STRENGTHS)
        logits = features[held_out] @ heads[:, :-1] + heads[:, -1:]
        correct[:, held_out] = logits.argmax(-1) == labels[held_out]
    known = groups >= 0
    cells = np.unique((groups * (labels.max() + 1) + labels)[known], return_inverse=True)[1]
    by_cell = np.array([np.bincount(cells, row[known]) / np.bincount(cells) for row in correct])
    return STRENGTHS[int(np.argmax(by_cell.min(1) + by_cell.mean(1)))]
