"""Logistic regression by Newton's method, with every subject's leave-out score for free.

Cross-validation with 20 rows in a cell would give a quarter of them up in each fold. The leave-out
step here (Rad and Maleki, 2020) gives up one subject at a time, and needs no second fit.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg
from scipy.special import expit

_MOST_STEPS = 30


class Fit(NamedTuple):
    head: np.ndarray
    """A weight for each column of the design."""
    held_out: np.ndarray
    """Each row's score from the model that never saw its subject, without the offset."""


def fit_binary(
    design: np.ndarray,
    positive: np.ndarray,
    *,
    weights: np.ndarray,
    offsets: np.ndarray,
    penalty: float,
    units: np.ndarray,
    start: np.ndarray | None = None,
) -> Fit:
    """Minimise the weighted log loss of `design @ head + offsets`, plus `penalty / 2 * |head|²`.

    The design's last column is the constant, and is hardly penalised.
    """
    ridge = np.r_[np.full(design.shape[1] - 1, penalty), 1e-2].astype(np.float32)
    head = np.zeros(design.shape[1], np.float32) if start is None else start
    signs = np.where(positive, -1, 1)

    def loss(head: np.ndarray) -> float:
        return weights @ np.logaddexp(0, signs * (design @ head + offsets)) + ridge @ head**2 / 2

    for _ in range(_MOST_STEPS):
        chances = expit(design @ head + offsets)
        slopes = (weights * (chances - positive)).astype(np.float32)
        curvatures = (weights * chances * (1 - chances)).astype(np.float32)
        scaled = design * np.sqrt(curvatures)[:, None]
        factor = linalg.cholesky((scaled.T @ scaled + np.diag(ridge)).astype(float), lower=True)
        gradient = design.T @ slopes + ridge * head
        step = linalg.cho_solve((factor, True), gradient).astype(np.float32)
        if gradient @ step < 0.02:
            break
        current = loss(head)
        head = next((h for k in range(20) if loss(h := head - step / 2**k) <= current), head)

    whitened = linalg.solve_triangular(factor.astype(np.float32), design.T, lower=True).T
    scores = design @ head
    for rows in _by_size(units):
        leverage = whitened[rows] @ whitened[rows].mT
        kept = np.eye(rows.shape[1]) * 1.001 - curvatures[rows][..., None] * leverage
        scores[rows] += (leverage @ np.linalg.solve(kept, slopes[rows][..., None]))[..., 0]
    return Fit(head, scores)


def _by_size(units: np.ndarray) -> list[np.ndarray]:
    """For each size of unit, a (unit, size) array of rows."""
    order = np.argsort(units, kind="stable")
    _, starts, sizes = np.unique(units[order], return_index=True, return_counts=True)
    return [order[starts[sizes == size, None] + np.arange(size)] for size in np.unique(sizes)]
