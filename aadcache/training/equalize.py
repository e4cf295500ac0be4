"""Shifting a classifier's scores by the guessed group, to lift its worst cell."""

from collections.abc import Callable

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

_SMOOTHING = 0.15  # of a decision, in standard deviations of the scores
_SOFT_MINIMUM = 0.03  # cells within a few points of the worst count too
_ROWS_TO_TRUST = 100


def equalize(
    scores: np.ndarray, guesses: np.ndarray, labels: np.ndarray, groups: np.ndarray
) -> tuple[np.ndarray, float, float]:
    """From held-out (row, class) scores of unit spread and (row, group) guesses: the shift such
    that `scores + guesses @ shift` has the best worst cell, the factor that turns those sums into
    logits, and the accuracy to expect in that cell.

    A cell of 20 rows shows two or three errors, too few to place a threshold by. But near the
    threshold lie many rows of the same group's other classes, and a calibration says what share
    of such rows would belong to the rare class. So each row counts towards every cell of its
    group by that share, and the smaller the cell, the more that counts over its own rows.
    """
    z, u, y, g = (
        torch.from_numpy(a) for a in (scores.astype(float), guesses.astype(float), labels, groups)
    )
    count, classes = int(groups.max()) + 1, scores.shape[1]
    own = torch.nn.functional.one_hot(y, classes).double()

    def by_cell(values: Tensor) -> Tensor:
        return torch.zeros(count, classes, dtype=values.dtype).index_add(0, g, values)

    sizes = by_cell(own)
    centred = (
        z - (by_cell(z / sizes[g, y][:, None]) / (sizes > 0).sum(1, keepdim=True).clamp(min=1))[g]
    )

    def calibrated(p: Tensor) -> Tensor:
        """One slope, each group's small departure from it, and an intercept for each cell."""
        return (p[0] + p[1 : count + 1])[g, None] * centred + p[count + 1 :].view(count, classes)[g]

    def misfit(p: Tensor) -> Tensor:
        prior = (p[1 : count + 1] ** 2).sum() / 0.5 + (p**2).sum() / 200
        return torch.nn.functional.cross_entropy(calibrated(p), y, reduction="sum") + prior

    calibration = _minimum(misfit, count + 1 + count * classes)
    trust = (sizes / (sizes + _ROWS_TO_TRUST))[g]
    shares = trust * own + (1 - trust) * calibrated(calibration).softmax(1)

    def recalls(p: Tensor, smoothing: float) -> Tensor:
        said = ((z + u @ p.view(-1, classes)) * (1.7 / smoothing)).softmax(1)
        return (by_cell(shares * said) / by_cell(shares).clamp(min=1e-9))[sizes > 0]

    def shortfall(p: Tensor) -> Tensor:
        return (-recalls(p, _SMOOTHING) / _SOFT_MINIMUM).logsumexp(0) + 0.01 * (p**2).sum()

    shift = _minimum(shortfall, guesses.shape[1] * classes)
    factor = max(float(calibration[0]), 0.1)
    return shift.view(-1, classes).numpy(), factor, float(recalls(shift, 0.01).min())


def _minimum(objective: Callable[[Tensor], Tensor], size: int) -> Tensor:
    def with_gradient(values: np.ndarray) -> tuple[float, np.ndarray]:
        point = torch.tensor(values, requires_grad=True)
        value = objective(point)
        return value.item(), torch.autograd.grad(value, point)[0].numpy()

    found = minimize(
        with_gradient, np.zeros(size), jac=True, method="L-BFGS-B", options={"maxiter": 200}
    )
    return torch.from_numpy(found.x)
