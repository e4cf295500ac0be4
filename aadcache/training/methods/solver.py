"""Many logistic regressions on the same features at once, each with its own row weights.

Each minimises its weighted log loss plus |weights|² / 2C, as scikit-learn's does. Two things make
it faster. The *fits* (folds, or subsets) share each pass over the features, as one matrix product.
And L-BFGS is preconditioned: it moves in principal components, each scaled by the loss's curvature
along it, so correlated features do not slow it down.
"""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.optimize import minimize

from aadcache.training.methods.components import MOST_EXACT, principal_directions
from aadcache.workers import check_wanted

_ABSENT_CLASS_LOGIT = -30
"""For a class that has no weight in a fit, which then never predicts it."""
_COMPONENTS = 256
"""The weaker components share one scale."""
_TOLERANCE = 1e-4
"""On each scaled gradient, over the root of the rows: about a logit's error along one component."""
_MOST_STEPS = 200
_MOST_LOGITS_AT_ONCE = 2**23
_LEAST_CURVATURE = 0.1


class Solver:
    def __init__(self, features: np.ndarray) -> None:
        self.mean = features.mean(axis=0)
        self.centred = features - self.mean
        self.variance = float(np.einsum("ij,ij->i", self.centred, self.centred).mean())
        """Summed over the features."""
        evenly_spread = self.centred[:: len(features) // MOST_EXACT + 1]
        self.directions, self.variances = principal_directions(evenly_spread, _COMPONENTS)

    def path(
        self, labels: np.ndarray, classes: int, strengths: Sequence[float], weights: np.ndarray
    ) -> np.ndarray:
        """(fit, strength, feature + 1, class) heads from (fit, row) weights. The bias comes last.

        A *strength* is C, for features of unit variance. Each starts from the one before.
        """
        mean_variance = self.variance / len(self.mean) or 1.0
        fits_at_once = max(_MOST_LOGITS_AT_ONCE // (len(labels) * classes), 1)
        by_batch = []
        for start in range(0, len(weights), fits_at_once):
            fits = _Fits(self, labels, classes, weights[start : start + fits_at_once])
            by_batch.append(np.stack([fits.solve(mean_variance / one) for one in strengths], 1))
        return np.concatenate(by_batch)


class _Fits:
    """Arrays have the axes (class, fit, ...). Of two classes, the first keeps a logit of 0."""

    def __init__(
        self, solver: Solver, labels: np.ndarray, classes: int, weights: np.ndarray
    ) -> None:
        self._solver = solver
        is_used = weights.any(axis=0)
        self._rows = solver.centred if is_used.all() else solver.centred[is_used]
        self._labels, self._weights = labels[is_used], weights[:, is_used].astype(np.float32)
        totals = np.stack([np.bincount(self._labels, one, classes) for one in self._weights], 1)
        self._offsets = np.where(totals > 0, 0, _ABSENT_CLASS_LOGIT).astype(np.float32)[..., None]
        self._free = slice(1, None) if classes == 2 else slice(None)
        self._heads = np.zeros((classes, len(weights), len(solver.mean) + 1), np.float32)

    def solve(self, penalty: float) -> np.ndarray:
        """(fit, feature + 1, class) heads, for the features as they were before centring."""
        start = self._heads[self._free].copy()
        rescale = self._preconditioner(penalty)

        def move(by: np.ndarray) -> None:
            self._heads[self._free] = start + rescale(by.reshape(start.shape).astype(np.float32))

        def loss_and_gradient(by: np.ndarray) -> tuple[float, np.ndarray]:
            check_wanted()
            move(by)
            loss, gradient = self._loss_and_gradient(penalty)
            return loss, rescale(gradient).ravel()

        tolerance = _TOLERANCE * np.sqrt(len(self._labels))
        options = {"gtol": tolerance, "ftol": 0, "maxiter": _MOST_STEPS}
        best = minimize(
            loss_and_gradient, np.zeros(start.size), jac=True, method="L-BFGS-B", options=options
        )
        move(best.x)

        heads = self._heads.copy()
        heads[..., -1:] += self._offsets - heads[..., :-1] @ self._solver.mean[:, None]
        return heads.transpose(1, 2, 0)

    def _log_probabilities(self) -> np.ndarray:
        """(class, fit, row)"""
        logits = np.zeros((len(self._heads), *self._weights.shape), np.float32)
        logits[self._free] = _product(self._heads[self._free, :, :-1], self._rows.T)
        logits += self._heads[..., -1:] + self._offsets
        logits -= logits.max(axis=0)
        logits -= np.log(np.exp(logits).sum(axis=0))
        return logits

    def _loss_and_gradient(self, penalty: float) -> tuple[float, np.ndarray]:
        """The loss of all the fits together, and its gradient for the free classes."""
        log_probabilities = self._log_probabilities()
        truth = self._labels, slice(None), np.arange(len(self._labels))
        slopes = self._heads[self._free, :, :-1]
        loss = -(self._weights.T * log_probabilities[truth]).sum(dtype=float)
        loss += penalty * np.square(slopes).sum(dtype=float) / 2

        errors = np.exp(log_probabilities)
        errors[truth] -= 1
        errors = errors[self._free] * self._weights
        of_slopes = _product(errors, self._rows) + penalty * slopes
        return loss, np.concatenate([of_slopes, errors.sum(axis=-1, keepdims=True)], axis=-1)

    def _preconditioner(self, penalty: float) -> Callable[[np.ndarray], np.ndarray]:
        """Multiplies by the inverse root of a Hessian as if all rows had the mean curvature."""
        solver = self._solver
        probabilities = np.exp(self._log_probabilities()[self._free])
        curvatures = (self._weights * probabilities * (1 - probabilities)).sum(-1, keepdims=True)
        curvatures = curvatures.clip(min=_LEAST_CURVATURE)

        weaker = max(len(solver.mean) - len(solver.variances), 1)
        weaker_variance = max(solver.variance - float(solver.variances.sum()), 0) / weaker
        of_leading = (curvatures * solver.variances.astype(np.float32) + penalty) ** -0.5
        of_weaker = (curvatures * weaker_variance + penalty) ** -0.5

        def rescale(heads: np.ndarray) -> np.ndarray:
            slopes, biases = heads[..., :-1], heads[..., -1:]
            leading = _product(slopes, solver.directions) * (of_leading - of_weaker)
            slopes = slopes * of_weaker + _product(leading, solver.directions.T)
            return np.concatenate([slopes, biases * curvatures**-0.5], axis=-1)

        return rescale


def _product(by_fit: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """`by_fit @ matrix` as one matrix product. NumPy would do one for each class."""
    return np.tensordot(by_fit, matrix, axes=1)
