"""LEACE (Belrose and others, 2023), then logistic regression.

The erasure is the smallest affine change after which all groups have the same mean, so that no
linear classifier can tell them apart. It is fitted with the sampling's weights: on skewed data,
an unweighted erasure would take the target out along with the attribute.
"""

from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np
import torch
from scipy import linalg
from torch import Tensor

from aadcache.protocol.settings import Settings
from aadcache.training.data import TrainingData
from aadcache.training.logistic import MOST_ROWS
from aadcache.training.methods.linear import Linear, fit_heads
from aadcache.training.predictor import Fitted


class Leace(Linear):
    centre: Tensor
    read: Tensor
    write: Tensor

    def encode(self, v: Tensor) -> Tensor:
        return v - (v - self.centre) @ self.read @ self.write

    def fit(self, data: TrainingData, settings: Sequence[Settings], device: str) -> list[Fitted]:
        sampling = settings[0].sampling
        rows = data.sample(MOST_ROWS)
        features = data.features(rows)
        one_hot = [np.eye(count)[data.attrs[rows, i]] for i, count in enumerate(data.shape.groups)]
        has_group = data.groups[rows] >= 0
        weights = data.weights(sampling)[rows] * data.stands_for(rows) * has_group

        centre, read, write = eraser(features, np.hstack(one_hot), weights)
        erased = features - (features - centre) @ read @ write
        heads = fit_heads(data, rows, erased, sampling)
        return [self.with_heads(data, rows, heads, centre=centre, read=read, write=write)]

    def load_tensors(self, tensors: Mapping[str, np.ndarray]) -> Self:
        """How many directions are erased, and so the erasure's size, is known only from these."""
        for name in ("centre", "read", "write"):
            self.register_buffer(name, torch.empty(tensors[name].shape))
        return super().load_tensors(tensors)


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
