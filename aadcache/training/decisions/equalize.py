"""Shifting a classifier's scores by the guessed group, to lift its worst cell."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

_SEARCH_SMOOTHING = 0.15
"""How far decisions are blurred to give them a gradient, in standard deviations of the scores."""
_ESTIMATE_SMOOTHING = 0.01
"""The same when the accuracy is estimated, where decisions should be almost exact."""
_LOGISTIC_SCALE = 1.7  # sigmoid(1.7 x) is close to the normal distribution function
_SOFT_MINIMUM = 0.03  # cells within a few points of the worst count too
_SHIFT_PENALTY = 0.01
_ROWS_TO_TRUST = 100  # in a cell of this size, the labels and the calibration count equally
_SLOPE_PRIOR_VARIANCE = 0.25
_WIDE_PRIOR_VARIANCE = 100
_MIN_LOGIT_SCALE = 0.1
_MOST_STEPS = 200
_MANY_PARAMETERS = 60
_MOST_STEPS_FOR_MANY = 25


class Equalized(NamedTuple):
    shift: np.ndarray
    """(guessed group, class). The new scores are `scores + guesses @ shift`."""
    logit_scale: float
    """The factor that turns the new scores into logits."""
    worst_cell: float
    """The accuracy to expect in the worst cell."""


class _Cells:
    """Each row's class and group, with sums over the rows of a group."""

    def __init__(self, labels: np.ndarray, groups: np.ndarray, class_count: int) -> None:
        self.labels = torch.from_numpy(labels)
        self.groups = torch.from_numpy(groups)
        self.shape = (int(groups.max()) + 1, class_count)
        self.one_hot = torch.nn.functional.one_hot(self.labels, class_count).double()
        self.sizes = self.sum_by_group(self.one_hot)

    def sum_by_group(self, values: Tensor) -> Tensor:
        """From (row, class) to (group, class)."""
        return torch.zeros(self.shape, dtype=values.dtype).index_add(0, self.groups, values)


def equalize(
    scores: np.ndarray, guesses: np.ndarray, labels: np.ndarray, groups: np.ndarray
) -> Equalized:
    """Find the shift that gives the best worst cell.

    `scores` are held-out (row, class) scores with a standard deviation of 1, and `guesses` are
    held-out (row, group) probabilities.

    A cell of 20 rows shows two or three errors, too few to place a threshold by. So the labels are
    softened: a calibration gives each row a probability of each class, and the row counts towards
    every cell of its group by that probability. The smaller a cell, the more it relies on this.
    """
    cells = _Cells(labels, groups, class_count=scores.shape[1])
    score_tensor = torch.from_numpy(scores.astype(float))
    guess_tensor = torch.from_numpy(guesses.astype(float))

    calibrated, slope = _calibrate(score_tensor, cells)
    trust = (cells.sizes / (cells.sizes + _ROWS_TO_TRUST))[cells.groups]
    soft_labels = trust * cells.one_hot + (1 - trust) * calibrated

    shift = _best_shift(score_tensor, guess_tensor, soft_labels, cells)
    shifted = score_tensor + guess_tensor @ shift
    accuracies = _cell_accuracies(shifted, soft_labels, cells, _ESTIMATE_SMOOTHING)
    return Equalized(shift.numpy(), max(slope, _MIN_LOGIT_SCALE), float(accuracies.min()))


def score_deviation(scores: np.ndarray, weights: np.ndarray) -> float:
    """The standard deviation of the difference between two classes' scores, or 1 if it is 0."""
    centred = scores - scores.mean(axis=1, keepdims=True)
    centred = centred - np.average(centred, axis=0, weights=weights)
    mean_square = np.average((centred**2).sum(axis=1), weights=weights)
    variance = mean_square * 2 / (scores.shape[1] - 1)
    return float(np.sqrt(variance)) or 1.0


def _calibrate(scores: Tensor, cells: _Cells) -> tuple[Tensor, float]:
    """Platt scaling by group. Returns (row, class) probabilities, and the groups' shared slope.

    The parameters are that slope, each group's departure from it, and an intercept for each cell.
    """
    group_count, class_count = cells.shape
    lengths = [1, group_count, group_count * class_count]
    centred = _centred_by_group(scores, cells)

    def logits(parameters: Tensor) -> Tensor:
        slope, departures, intercepts = parameters.split(lengths)
        slopes = (slope + departures)[cells.groups, None]
        return slopes * centred + intercepts.view(cells.shape)[cells.groups]

    def loss(parameters: Tensor) -> Tensor:
        _, departures, _ = parameters.split(lengths)
        slope_prior = (departures**2).sum() / (2 * _SLOPE_PRIOR_VARIANCE)
        wide_prior = (parameters**2).sum() / (2 * _WIDE_PRIOR_VARIANCE)
        error = torch.nn.functional.cross_entropy(logits(parameters), cells.labels, reduction="sum")
        return error + (slope_prior + wide_prior)

    best = _minimize(loss, sum(lengths))
    return logits(best).softmax(1), float(best[0])


def _centred_by_group(scores: Tensor, cells: _Cells) -> Tensor:
    """Subtract each group's mean score, in which all of its cells count equally."""
    own_cell_size = cells.sizes[cells.groups, cells.labels]
    sum_of_cell_means = cells.sum_by_group(scores / own_cell_size[:, None])
    cells_in_group = (cells.sizes > 0).sum(1, keepdim=True).clamp(min=1)
    group_means = sum_of_cell_means / cells_in_group
    return scores - group_means[cells.groups]


def _best_shift(scores: Tensor, guesses: Tensor, soft_labels: Tensor, cells: _Cells) -> Tensor:
    """Maximise a soft minimum of the cells' accuracies."""
    shape = (guesses.shape[1], scores.shape[1])

    def loss(shift: Tensor) -> Tensor:
        shifted = scores + guesses @ shift.view(shape)
        accuracies = _cell_accuracies(shifted, soft_labels, cells, _SEARCH_SMOOTHING)
        return (-accuracies / _SOFT_MINIMUM).logsumexp(0) + _SHIFT_PENALTY * (shift**2).sum()

    return _minimize(loss, shape[0] * shape[1]).view(shape)


def _cell_accuracies(
    scores: Tensor, soft_labels: Tensor, cells: _Cells, smoothing: float
) -> Tensor:
    """The accuracy of each cell that has rows, with decisions blurred by `smoothing`."""
    predicted = (scores * (_LOGISTIC_SCALE / smoothing)).softmax(1)
    correct = cells.sum_by_group(soft_labels * predicted)
    totals = cells.sum_by_group(soft_labels).clamp(min=1e-9)
    return (correct / totals)[cells.sizes > 0]


def _minimize(loss: Callable[[Tensor], Tensor], size: int) -> Tensor:
    """The `size` parameters with the lowest loss, found by L-BFGS from a start at zero."""

    def loss_and_gradient(values: np.ndarray) -> tuple[float, np.ndarray]:
        parameters = torch.tensor(values, requires_grad=True)
        value = loss(parameters)
        (gradient,) = torch.autograd.grad(value, parameters)
        return value.item(), gradient.numpy()

    # With hundreds of cells a step is dear, and the later steps only fit their noise.
    options = {"maxiter": _MOST_STEPS if size <= _MANY_PARAMETERS else _MOST_STEPS_FOR_MANY}
    result = minimize(
        loss_and_gradient, np.zeros(size), jac=True, method="L-BFGS-B", options=options
    )
    return torch.from_numpy(result.x)
