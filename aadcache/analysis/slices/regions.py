"""Regions of feature space: k-means clusters of several sizes, blind to the model's own score.

Within one class, the rows on the wrong side of the decision boundary always form a region with no
accuracy, and finding it would say nothing. So the directions in which the model's score changes
are projected out first. What is left is what else the rows have in common.
"""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import null_space
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import euclidean_distances
from sklearn.utils.extmath import randomized_svd

from aadcache.analysis.slices.search import (
    Candidate,
    Rows,
    as_columns,
    promising_rules,
    subject_weights,
)
from aadcache.store.cache import Cache

_MOST_COMPONENTS = 64
_ROWS_FOR_A_COMPONENT = 10
_CLUSTER_COUNTS = (2, 3, 4, 6, 8, 12, 16, 24)
_ROWS_FOR_A_CLUSTER = 30
_MOST_CLASSES_CLUSTERED = 4
_BORDER_SHARE = 0.3
"""This share of a cluster, along its border with the others, is left out of its region."""
_ROWS_READ_AT_ONCE = 16_384

Region = tuple[np.ndarray, int, float]
"""(centres, own, margin): points nearer to `centres[own]` than to any other by over `margin`."""


def among_regions(cache: Cache, layer: str, searched: Rows, confirming: Rows) -> list[Candidate]:
    features = cache.features(layer, searched.places)
    projection = Projection.fit(features, searched)
    regions, inside = _find_regions(projection(features), searched)
    rules = promising_rules(inside, searched, with_pairs=False)
    if not rules:
        return []

    # Read in the cache's order and in batches, so that the full features never fill the memory.
    points = np.empty((len(confirming), projection.matrix.shape[1]), np.float32)
    order = np.argsort(confirming.places)
    for start in range(0, len(order), _ROWS_READ_AT_ONCE):
        batch = order[start : start + _ROWS_READ_AT_ONCE]
        points[batch] = projection(cache.features(layer, confirming.places[batch]))

    candidates = []
    for rule in rules:
        centres, own, margin = regions[rule.conditions[0]]
        nearest, nearer_by = _nearest_centre(points, centres)
        depth = nearer_by - margin
        members = np.flatnonzero((nearest == own) & (depth > 0) & rule.has_class(confirming))
        deepest_first = members[np.argsort(-depth[members], kind="stable")]
        candidates.append(Candidate(truth=rule.truth, members=deepest_first))
    return candidates


@dataclass(frozen=True)
class Projection:
    """From features to their main components, without the directions that the model reads."""

    mean: np.ndarray
    matrix: np.ndarray

    @classmethod
    def fit(cls, features: np.ndarray, rows: Rows) -> Self:
        mean = features.mean(axis=0)
        scale = _within_classes(features, rows).std(axis=0)
        scale[scale <= 1e-6 * np.abs(mean)] = np.inf  # a constant column counts for nothing
        standardized = (features - mean) / scale
        wanted = _MOST_COMPONENTS + rows.class_count  # each class takes one direction away
        count = min(wanted, features.shape[1], 1 + len(rows) // _ROWS_FOR_A_COMPONENT)
        _, _, components = randomized_svd(standardized, count, random_state=0)

        slopes, *_ = np.linalg.lstsq(
            _within_classes(standardized @ components.T, rows), _within_classes(rows.scores, rows)
        )
        unread = null_space(slopes.T, rcond=1e-4)
        return cls(mean, (components.T @ unread / scale[:, None]).astype(np.float32))

    def __call__(self, features: np.ndarray) -> np.ndarray:
        return (features - self.mean) @ self.matrix


def _within_classes(values: np.ndarray, rows: Rows) -> np.ndarray:
    """Each row's difference from the mean of its true class."""
    centred = values.copy()
    for truth in np.unique(rows.truth):
        in_class = rows.truth == truth
        centred[in_class] -= values[in_class].mean(axis=0)
    return centred


def _nearest_centre(points: np.ndarray, centres: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each point's nearest centre, and how much nearer it is than the second nearest."""
    distances = euclidean_distances(points, centres)
    ascending = np.sort(distances, axis=1)
    return distances.argmin(axis=1), ascending[:, 1] - ascending[:, 0]


def _find_regions(points: np.ndarray, rows: Rows) -> tuple[list[Region], np.ndarray]:
    """The regions, and which points lie in each, with the shape (point, region)."""
    regions, inside = [], []
    for centres in _clusterings(points, rows):
        nearest, nearer_by = _nearest_centre(points, centres)
        for own in np.unique(nearest).tolist():
            margin = float(np.quantile(nearer_by[nearest == own], _BORDER_SHARE))
            regions.append((centres, own, margin))
            inside.append((nearest == own) & (nearer_by > margin))
    return regions, as_columns(inside, len(rows))


def _clusterings(points: np.ndarray, rows: Rows) -> Iterator[np.ndarray]:
    """The centres of each clustering: of all rows, and within the classes with the most errors."""
    if points.shape[1] == 0:  # the model reads every direction
        return
    weights = subject_weights(rows)
    errors = np.bincount(rows.truth, ~rows.correct)
    classes = np.argsort(-errors, kind="stable")[:_MOST_CLASSES_CLUSTERED]
    for chosen in (np.ones(len(rows), bool), *(rows.truth == truth for truth in classes)):
        for count in _CLUSTER_COUNTS:
            if count * _ROWS_FOR_A_CLUSTER > chosen.sum():
                break
            clustering = KMeans(count, n_init=1, max_iter=30, random_state=count)
            # It warns if points coincide, which only leaves some clusters empty.
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                clustering.fit(points[chosen], sample_weight=weights[chosen])
            yield clustering.cluster_centers_
