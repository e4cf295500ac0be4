"""Standardising features by their mean and standard deviation."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

_VALUES_AT_ONCE = 2**20


class Moments(NamedTuple):
    mean: np.ndarray
    scale: np.ndarray

    def standardize_in_place(self, features: np.ndarray) -> np.ndarray:
        features -= self.mean
        features /= self.scale
        return features


def measure_moments(batches: Iterable[np.ndarray], width: int) -> Moments:
    """The moments of all the rows of these batches, from a single pass over them."""
    count = 0
    total = np.zeros(width)
    squares = np.zeros(width)
    # Measuring from the first row keeps the sums small, and a constant column's exactly zero.
    origin = np.zeros(width)
    for batch in batches:
        if count == 0:
            origin = batch[0].astype(float)
        count += len(batch)
        for chunk in np.array_split(batch, math.ceil(batch.size / _VALUES_AT_ONCE)):
            offsets = chunk - origin
            total += offsets.sum(axis=0)
            squares += np.einsum("ij,ij->j", offsets, offsets)

    mean = (origin + total / count).astype(np.float32)
    variance = np.maximum(squares / count - (total / count) ** 2, 0)
    return Moments(mean, usable_scale(mean, np.sqrt(variance)).astype(np.float32))


def usable_scale(mean: np.ndarray, deviation: np.ndarray) -> np.ndarray:
    """Each feature's standard deviation, or 1 if the feature is constant up to rounding."""
    return np.where(deviation > 1e-7 * np.abs(mean), deviation, 1)
