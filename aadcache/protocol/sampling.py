"""How often training sees each row."""

import numpy as np


def cell_weights(classes: np.ndarray, groups: np.ndarray, sampling: str) -> np.ndarray:
    """Each row's expected number of draws in an epoch; the mean is 1.

    Rows of unknown group (-1) keep their real share of their class.
    """
    if sampling == "natural":
        return np.ones(len(classes))
    counts = np.zeros((classes.max() + 1, groups.max() + 2))
    np.add.at(counts, (classes, groups), 1)  # group -1 lands in the last column
    known = counts[:, :-1]
    even = known.sum(1) / np.maximum((known > 0).sum(1), 1)
    weights = np.where(groups < 0, 1, even[classes] / counts[classes, groups])
    if sampling == "cells":
        weights = weights / counts.sum(1)[classes]
    return weights / weights.mean()


def draw(weights: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Draw `count` rows in random order, each as near its expected number of times as can be.

    This is systematic resampling. With equal weights and one draw a row, it is a plain shuffle.
    """
    order = rng.permutation(len(weights))
    edges = np.cumsum(weights[order])
    # Staying off the ends of the step keeps rounding from doubling one row and missing another.
    points = (np.arange(count) + rng.uniform(0.001, 0.999)) * (edges[-1] / max(count, 1))
    return rng.permutation(order[np.searchsorted(edges, points)])
