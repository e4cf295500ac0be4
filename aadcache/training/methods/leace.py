"""LEACE (Belrose and others, 2023), then logistic regression.

The erasure is the smallest affine change after which all groups have the same mean, so that no
linear classifier can tell them apart. It is fitted with the sampling's weights: on skewed data,
an unweighted erasure would take the target out along with the attribute.
"""

from collections.abc import Sequence

import numpy as np
from scipy import linalg
from torch import Tensor

from aadcache.protocol.settings import Settings
from aadcache.training.data import TrainingData
from aadcache.training.logistic import MOST_ROWS
from aadcache.training.methods.linear import Linear, fit_heads
from aadcache.training.model import Fitted


class Leace(Linear):
    centre: Tensor
    read: Tensor
    write: Tensor

    def encode(self, v: Tensor) -> Tensor:
        return v - (v - self.centre) @ self.read @ self.write


MODEL = Leace


def fit(data: TrainingData, settings: Sequence[Settings], device: str) -> list[Fitted]:
    rows, fitted = data.sample(MOST_ROWS), []
    features, known = data.features(rows), data.groups[rows] >= 0
    concepts = np.hstack([np.eye(n)[data.attrs[rows, i]] for i, n in enumerate(data.shape.groups)])
    for one in settings:
        weights = data.weights(one.sampling)[rows] * data.stands_for(rows) * known
        centre, read, write = eraser(features, concepts, weights)
        heads = fit_heads(data, rows, features - (features - centre) @ read @ write, one.sampling)
        fitted.append(Leace.of(data, rows, heads, centre=centre, read=read, write=write))
    return fitted


def eraser(features: np.ndarray, concepts: np.ndarray, weights: np.ndarray) -> list[np.ndarray]:
    """`centre`, `read` and `write`, such that `x - (x - centre) @ read @ write` is erased."""
    weights = weights / weights.sum()
    centre = weights @ features
    spread = (features - centre) * np.sqrt(weights)[:, None]
    cross = spread.T @ ((concepts - weights @ concepts) * np.sqrt(weights)[:, None])
    directions = linalg.orth(cross, rcond=1e-6)
    # The mean variance is added in a small share to the covariance: with about as many features
    # as rows, its plain inverse would blow noise up. The erasure stays exact.
    ridge = 1e-3 * (spread**2).sum() / spread.shape[1]
    if spread.shape[1] <= len(spread):
        whitened = _solve(spread.T @ spread, ridge, directions)
    else:  # the same, by Woodbury's identity and up to a factor
        whitened = directions - spread.T @ _solve(spread @ spread.T, ridge, spread @ directions)
    read = whitened @ np.linalg.inv(directions.T @ whitened)
    return [part.astype(np.float32) for part in (centre, read, directions.T)]


def _solve(gram: np.ndarray, ridge: float, right: np.ndarray) -> np.ndarray:
    gram[np.diag_indices_from(gram)] += ridge
    return linalg.solve(gram, right, assume_a="pos", overwrite_a=True)
