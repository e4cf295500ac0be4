"""Logistic regression by Newton's method, which also gives leave-one-subject-out scores.

Four-fold cross-validation would lose a quarter of a rare cell's rows in each fold. Approximate
leave-out (Rad and Maleki, 2020) loses one subject at a time, and needs no second fit.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import linalg
from scipy.special import expit

_MAX_STEPS = 30
_MAX_HALVINGS = 20
_TOLERANCE = 0.02  # of the squared Newton decrement, about twice the loss that is left to gain
_INTERCEPT_PENALTY = 1e-2
_DAMPING = 1.001  # keeps the leave-out step finite for a subject whose leverage is 1


class Scorer(NamedTuple):
    """A linear model. Where it has a score for each class, both arrays have a column for each."""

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
) -> Scorer:
    """Minimise the weighted log loss of `design @ head + offsets`, plus `penalty / 2 * |head|²`.

    The design's last column is all ones. Its weight, the intercept, is hardly penalised.
    Rows with the same number in `units` are left out together.
    """
    ridge = np.full(design.shape[1], penalty, np.float32)
    ridge[-1] = _INTERCEPT_PENALTY
    signs = np.where(positive, 1, -1)

    def loss(head: np.ndarray) -> float:
        margins = signs * (design @ head + offsets)
        return weights @ np.logaddexp(0, -margins) + ridge @ head**2 / 2

    head = np.zeros(design.shape[1], np.float32) if start is None else start
    for _ in range(_MAX_STEPS):
        probabilities = expit(design @ head + offsets)
        # The first and second derivatives of each row's loss with respect to its score.
        slopes = (weights * (probabilities - positive)).astype(np.float32)
        curvatures = (weights * probabilities * (1 - probabilities)).astype(np.float32)

        gradient = design.T @ slopes + ridge * head
        scaled = design * np.sqrt(curvatures)[:, None]
        hessian = scaled.T @ scaled + np.diag(ridge)
        cholesky = linalg.cholesky(hessian.astype(float), lower=True)
        step = linalg.cho_solve((cholesky, True), gradient).astype(np.float32)
        if gradient @ step < _TOLERANCE:
            break
        head = _backtracking_line_search(loss, head, step)

    changes = _leave_out_changes(design, cholesky, slopes, curvatures, units)
    held_out = design @ head
    held_out += changes
    return Scorer(head, held_out)


def _backtracking_line_search(
    loss: Callable[[np.ndarray], float], head: np.ndarray, step: np.ndarray
) -> np.ndarray:
    """Halve the step until it does not raise the loss, and return the head after it."""
    current_loss = loss(head)
    for halvings in range(_MAX_HALVINGS):
        candidate = head - step / 2**halvings
        if loss(candidate) <= current_loss:
            return candidate
    return head


def _leave_out_changes(
    design: np.ndarray,
    cholesky: np.ndarray,
    slopes: np.ndarray,
    curvatures: np.ndarray,
    units: np.ndarray,
) -> np.ndarray:
    """How each row's score would change in one Newton step without the rows of its unit.

    By Woodbury's identity, the change is L (I - C L)⁻¹ s. For the unit's rows, s holds the slopes,
    C the curvatures, and L is the leverage: design · Hessian⁻¹ · designᵀ.
    """
    inverse = linalg.solve_triangular(cholesky, np.eye(len(cholesky)), lower=True)
    whitened = design @ inverse.T.astype(np.float32)
    changes = np.zeros(len(design))
    for rows in _units_by_size(units):  # all units of one size are solved as a batch
        of_units = whitened[rows]
        weighted = curvatures[rows][..., None] * of_units
        unit_slopes = slopes[rows][..., None]
        if rows.shape[1] <= design.shape[1]:
            system = _DAMPING * np.eye(rows.shape[1]) - weighted @ of_units.mT
            step = of_units.mT @ np.linalg.solve(system, unit_slopes).astype(np.float32)
        else:  # the same step from a system as wide as the design, so the cost is linear in rows
            system = _DAMPING * np.eye(design.shape[1]) - of_units.mT @ weighted
            step = np.linalg.solve(system, of_units.mT @ unit_slopes).astype(np.float32)
        changes[rows] = (of_units @ step).squeeze(-1)
    return changes


def _units_by_size(units: np.ndarray) -> list[np.ndarray]:
    """For each size of unit, a (unit, size) array of row numbers."""
    order = np.argsort(units, kind="stable")
    _, starts, sizes = np.unique(units[order], return_index=True, return_counts=True)
    return [order[starts[sizes == size, None] + np.arange(size)] for size in np.unique(sizes)]
