"""Testing a slice on rows that the search never saw."""

from dataclasses import dataclass

import numpy as np

from aadcache.analysis.slices.conditions import FEWEST_ROWS
from aadcache.analysis.slices.rows import Rows
from aadcache.metrics.clusters import Clusters
from aadcache.metrics.proportions import ERROR_RATE, Proportions, difference_lower

_FEWEST_SUBJECTS = 5
"""Effective subjects. A slice that is mostly one person says nothing of other people."""


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """Accuracies are in percent."""

    accuracy: float
    low: float
    high: float
    others: float
    """The accuracy of the other rows, weighted to the slice's mix of true classes."""
    least_shortfall: float
    """A lower confidence bound for `others` minus `accuracy`."""


def weigh_evidence(places: np.ndarray, rows: Rows, slices_tested: int) -> Evidence | None:
    """The bounds hold for all tested slices at once (Bonferroni), so also for those picked out.

    The result is None if the slice is too small to judge, or one of its classes has no other rows.
    """
    members = np.isin(np.arange(len(rows)), places)
    inside = np.bincount(rows.truth[members], minlength=rows.class_count)
    outside = np.bincount(rows.truth[~members], minlength=rows.class_count)
    if len(places) < FEWEST_ROWS or not outside[inside > 0].all():
        return None
    # With the same mix of classes on both sides, a slice is not blamed for a hard class.
    weights = np.where(members, 1, (inside / outside.clip(min=1))[rows.truth])
    clusters = Clusters.of(rows.subjects, np.where(members, 0, 1), groups=2)
    measured = Proportions.measure(clusters, weights, rows.correct[None])
    if measured.subjects.min() < _FEWEST_SUBJECTS:
        return None
    own, others = measured[0], measured[1]
    error_rate = ERROR_RATE / slices_tested
    return Evidence(
        accuracy=float(own.value),
        low=float(own.lower(error_rate / 2)),
        high=float(own.upper(error_rate / 2)),
        others=float(others.value),
        least_shortfall=float(difference_lower(others, own, error_rate)),
    )


def beats_guessing(rows: Rows) -> bool:
    """Whether the mean of the classes' recalls is above that of a guess, beyond chance."""
    class_sizes = np.bincount(rows.truth)
    clusters = Clusters.of(rows.subjects, np.zeros(len(rows), int), groups=1)
    measured = Proportions.measure(clusters, 1 / class_sizes[rows.truth], rows.correct[None])
    return bool(measured.lower()[0] > 100 / np.count_nonzero(class_sizes))
