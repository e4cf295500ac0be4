"""LEACE (Belrose and others, 2023), then logistic regression.

The erasure is the smallest affine change after which all groups have the same mean, so that no
linear classifier can tell them apart. It is fitted with the sampling's weights: on skewed data,
an unweighted erasure, such as concept-erasure's, would take the target out with the attribute.
"""

from collections.abc import Mapping
from typing import Self

import numpy as np
import torch
from scipy import linalg
from torch import Tensor

from aadcache.protocol.settings import Settings
from aadcache.training.data import TrainingData
from aadcache.training.methods.linear import Linear, fit_regressions
from aadcache.training.methods.logistic import MAX_ROWS
from aadcache.training.predictor import Fitted


class Leace(Linear):
    centre: Tensor
    read: Tensor
    write: Tensor

    def encode(self, v: Tensor) -> Tensor:
        return v - (v - self.centre) @ self.read @ self.write

    def fit(self, data: TrainingData, settings: Settings) -> Fitted:
        rows = data.sample(MAX_ROWS)
        features = data.features(rows)
        if len(np.unique(data.groups[data.groups >= 0])) >= 2:
            by_attr = zip(data.attrs[rows].T, data.shape.groups, strict=True)
            one_hot = np.hstack([np.eye(count)[attr] for attr, count in by_attr])
            weights = data.weights(settings.sampling)[rows] * data.rows_represented(rows)
            weights[data.groups[rows] < 0] = 0  # such a row says nothing of what to erase
            centre, read, write = eraser(features, one_hot, weights)
            remarks = []
        else:
            centre = np.zeros(data.width, np.float32)
            read, write = centre[:, None], centre[None, :]
            remarks = ["Nothing was erased, since that needs labelled rows of two groups."]
        self._set_eraser({"centre": centre, "read": read, "write": write})

        erased = features - (features - centre) @ read @ write
        regressions = fit_regressions(data, rows, erased, settings.sampling)
        return self.cross_validated(data, rows, regressions, remarks)

    def load_tensors(self, tensors: Mapping[str, np.ndarray]) -> Self:
        self._set_eraser(tensors)
        return super().load_tensors(tensors)

    def _set_eraser(self, tensors: Mapping[str, np.ndarray]) -> None:
        """The buffers are made late, since their size depends on how many directions are erased."""
        for name in ("centre", "read", "write"):
            self.register_buffer(name, torch.tensor(tensors[name]).contiguous())


def eraser(features: np.ndarray, concepts: np.ndarray, weights: np.ndarray) -> list[np.ndarray]:
    """`centre`, `read` and `write`, such that `x - (x - centre) @ read @ write` is erased."""
    weights = weights / weights.sum()
    centre = weights @ features
    root_weights = np.sqrt(weights)[:, None]
    centred = (features - centre) * root_weights
    centred_concepts = (concepts - weights @ concepts) * root_weights
    cross_covariance = centred.T @ centred_concepts
    directions = linalg.orth(cross_covariance, rcond=1e-6)

    # A small share of the mean variance is added to the covariance. With about as many features
    # as rows, its plain inverse would amplify noise. The erasure stays exact.
    rows, width = centred.shape
    ridge = 1e-3 * (centred**2).sum() / width
    if width <= rows:
        whitened = _solve(centred.T @ centred, ridge, directions)
    else:  # Woodbury's identity gives the same, up to a factor, from a smaller matrix
        solution = _solve(centred @ centred.T, ridge, centred @ directions)
        whitened = directions - centred.T @ solution
    read = whitened @ np.linalg.inv(directions.T @ whitened)
    write = directions.T
    return [array.astype(np.float32) for array in (centre, read, write)]


def _solve(gram: np.ndarray, ridge: float, right: np.ndarray) -> np.ndarray:
    """Solve `(gram + ridge * I) @ x = right`. This overwrites `gram`."""
    gram[np.diag_indices_from(gram)] += ridge
    return linalg.solve(gram, right, assume_a="pos", overwrite_a=True)
