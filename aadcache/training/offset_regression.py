"""Logistic regression with each group's class log-odds as a fixed offset (logit adjustment).

The offset accounts for how common a class is in a group, so the weights have no need to learn the
group. Prediction leaves the offset out. Several classes are fitted one against the rest.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from aadcache.protocol.sampling import cell_sizes
from aadcache.training.newton import BinaryFit, fit_binary

_PENALTIES = 3.0 / np.sqrt(10) ** np.arange(10)
"""The L2 penalties to try, strongest first."""
_MIN_LOSS_GAIN = 1
"""A weaker penalty adds variance, so it must lower the total leave-out loss by this much."""
_EMPTY_CELL_SIZE = 0.5  # keeps the log-odds finite


class Scorer(NamedTuple):
    """A linear model that gives a score for each class."""

    head: np.ndarray
    """(column of the design, class) weights."""
    held_out: np.ndarray
    """(row, class) scores, each from the model that leaves out the row's subject."""


class OffsetRegression:
    """Creating one chooses its `penalty`, by the leave-out loss with all rows weighted alike."""

    def __init__(
        self, design: np.ndarray, labels: np.ndarray, groups: np.ndarray, units: np.ndarray
    ) -> None:
        self._design = design
        self._labels = labels
        self._groups = groups
        self._units = units
        self._cell_sizes = cell_sizes(labels, groups)
        classes = self._cell_sizes.shape[1]
        # Of two classes, only the second needs a regression.
        self._fitted_classes = [1] if classes == 2 else list(range(classes))
        self.penalty, self._unweighted_fits = self._choose_penalty()

    def fit(self, *, evenness: float = 0, penalty_factor: float = 1) -> Scorer:
        """An `evenness` of 0 weights all rows alike, and one of 1 weights all cells alike."""
        fits = self._fit_classes(evenness, self.penalty * penalty_factor, self._unweighted_fits)
        head = _class_columns([fit.head for fit in fits])
        held_out = _class_columns([fit.held_out for fit in fits])
        return Scorer(head, held_out)

    def _choose_penalty(self) -> tuple[float, list[BinaryFit]]:
        """Weaken the penalty for as long as that pays. Return the last one, with its fits."""
        best_penalty = _PENALTIES[0]
        best_fits = self._fit_classes(0, best_penalty)
        best_loss = self._leave_out_loss(best_fits)
        for penalty in _PENALTIES[1:]:
            fits = self._fit_classes(0, penalty, best_fits)
            loss = self._leave_out_loss(fits)
            if loss > best_loss - _MIN_LOSS_GAIN:
                break
            best_penalty, best_fits, best_loss = penalty, fits, loss
        return float(best_penalty), best_fits

    def _fit_classes(
        self, evenness: float, penalty: float, warm_starts: Sequence[BinaryFit] = ()
    ) -> list[BinaryFit]:
        own_cell_size = self._cell_sizes[self._groups, self._labels].astype(float)
        weights = own_cell_size**-evenness
        offsets = self._offsets(evenness)
        fits = []
        for index, label in enumerate(self._fitted_classes):
            fit = fit_binary(
                self._design,
                self._labels == label,
                weights=weights / weights.mean(),
                offsets=offsets[:, label],
                penalty=penalty,
                units=self._units,
                start=warm_starts[index].head if warm_starts else None,
            )
            fits.append(fit)
        return fits

    def _offsets(self, evenness: float) -> np.ndarray:
        """(row, class) log-odds of the class within the row's group, after the weighting."""
        cell_weight = np.maximum(self._cell_sizes, _EMPTY_CELL_SIZE) ** (1 - evenness)
        group_weight = cell_weight.sum(axis=1, keepdims=True)
        log_odds = np.log(cell_weight / (group_weight - cell_weight))
        return log_odds[self._groups]

    def _leave_out_loss(self, unweighted_fits: Sequence[BinaryFit]) -> float:
        offsets = self._offsets(evenness=0)
        loss = 0.0
        for label, fit in zip(self._fitted_classes, unweighted_fits, strict=True):
            signs = np.where(self._labels == label, 1, -1)
            margins = signs * (fit.held_out + offsets[:, label])
            loss += np.logaddexp(0, -margins).sum()
        return loss


def _class_columns(columns: Sequence[np.ndarray]) -> np.ndarray:
    """A column for each class. A single logit is shared out between its two classes."""
    if len(columns) == 1:
        columns = [-columns[0] / 2, columns[0] / 2]
    return np.column_stack(columns)


def fit_weighted(
    design: np.ndarray, labels: np.ndarray, weights: np.ndarray, units: np.ndarray, penalty: float
) -> Scorer:
    """A regression with any row weights that give each class the same total, and no groups."""
    classes = labels.max() + 1
    even_odds = np.full(len(labels), -np.log(classes - 1))
    fits = [
        fit_binary(
            design,
            labels == label,
            weights=weights,
            offsets=even_odds,
            penalty=penalty,
            units=units,
        )
        for label in ([1] if classes == 2 else range(classes))
    ]
    return Scorer(
        _class_columns([fit.head for fit in fits]), _class_columns([fit.held_out for fit in fits])
    )
