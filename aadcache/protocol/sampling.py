"""How often training sees each row."""

import numpy as np

from aadcache.protocol.settings import Sampling


def cell_sizes(classes: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """(group, class) counts of rows, from each row's class and group numbers."""
    sizes = np.zeros((groups.max() + 1, classes.max() + 1), int)
    np.add.at(sizes, (groups, classes), 1)
    return sizes


def with_even_classes(weights: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """The row weights, scaled so that each class has the same total and the mean is 1."""
    weights = weights / np.bincount(classes, weights)[classes]
    return weights / weights.mean()


def cell_weights(classes: np.ndarray, groups: np.ndarray, sampling: Sampling) -> np.ndarray:
    """Each row's expected number of draws in an epoch; the mean is 1.

    `natural` weights all rows alike. `groups` evens out the groups within each class. `cells` also
    evens out the classes. Rows of unknown group (-1) keep their real share of their class.
    """
    if sampling == "natural":
        return np.ones(len(classes))
    sizes = cell_sizes(classes, groups + 1)  # the unknown group comes first
    known = sizes[1:]
    groups_with_the_class = np.maximum((known > 0).sum(axis=0), 1)
    even_size = known.sum(axis=0) / groups_with_the_class
    own_size = sizes[groups + 1, classes]
    weights = np.where(groups < 0, 1, even_size[classes] / own_size)
    if sampling == "cells":
        class_sizes = sizes.sum(axis=0)
        weights = weights / class_sizes[classes]
    return weights / weights.mean()


def draw(weights: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Draw `count` rows in random order, each as near its expected number of times as can be.

    This is systematic resampling. With equal weights and one draw a row, it is a plain shuffle.
    """
    order = rng.permutation(len(weights))
    edges = np.cumsum(weights[order])
    # Staying off the ends of the step keeps rounding from doubling one row and missing another.
    start = rng.uniform(0.001, 0.999)
    step = edges[-1] / max(count, 1)
    points = (np.arange(count) + start) * step
    return rng.permutation(order[np.searchsorted(edges, points)])
