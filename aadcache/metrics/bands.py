"""The gap between two groups inside bands of another column, such as age."""

from dataclasses import dataclass, replace
from statistics import NormalDist

import numpy as np
import pandas as pd

from aadcache.metrics.estimates import Estimate
from aadcache.metrics.grouping import share
from aadcache.metrics.proportions import (
    ALPHA,
    EACH_SIDE,
    Proportions,
    all_pairs,
    count_pairs,
    difference_lower,
    difference_upper,
)
from aadcache.protocol.groups import check_size

_SHARE_IN_BANDS = 0.9
"""The least share of a group's rows that must lie in bands that both groups have."""
_SHARE_AFTER_WEIGHTING = 0.25
"""The least share of its rows that a group must still be worth with the same mix of bands."""


@dataclass(frozen=True, kw_only=True)
class BandGap:
    """The two groups within one band. `low` and `high` bound the gap."""

    band: str
    best_rows: int
    worst_rows: int
    best_accuracy: float
    worst_accuracy: float
    gap: float
    low: float
    high: float


@dataclass(frozen=True, kw_only=True)
class Bands:
    best: str
    worst: str
    """The two groups whose accuracies differ most surely. A gap is the first minus the second."""
    each_band: list[BandGap]
    all_rows: BandGap
    same_mix: BandGap
    """With the rows weighted so that both groups have the same mix of bands."""
    vanishes: bool
    """Whether there is a real gap, which largely goes away with the same mix of bands."""
    main_cause: BandGap
    """The band whose uneven share adds most to the gap."""

    @property
    def gaps(self) -> list[BandGap]:
        return [*self.each_band, self.all_rows, self.same_mix]

    @property
    def rows_without_band(self) -> int:
        in_bands = sum(band.best_rows + band.worst_rows for band in self.each_band)
        return self.all_rows.best_rows + self.all_rows.worst_rows - in_bands


def within_bands(estimate: Estimate, bands: pd.Categorical) -> Bands | None:
    """`bands` holds each row's band. The result is None if under two groups have an accuracy."""
    grouping = estimate.grouping
    pairs = count_pairs(estimate.accuracy)
    if not pairs:
        return None
    check_size(len(bands.categories), len(grouping.classes))
    # The pair is picked on the rows that it is then judged on, so the bounds hold for every pair.
    alpha = ALPHA / pairs
    pair = _best_supported_pair(estimate.accuracy, alpha)
    group_rows = grouping.rows.sum(axis=1)
    all_rows = _gap("all rows", estimate.accuracy[pair], group_rows[pair], alpha)

    # Treat each band of each of the two groups as a group of its own: a part.
    parts = np.arange(2 * len(bands.categories)).reshape(-1, 2)  # by (band, group of the pair)
    is_in_a_part = np.isin(grouping.group, pair) & (bands.codes >= 0)
    part_of_row = 2 * bands.codes.astype(int) + (grouping.group == pair[1])
    part_of_row[~is_in_a_part] = -1
    finer = replace(grouping, groups=[""] * parts.size, group=part_of_row)
    accuracy = Estimate(finer, estimate.predictions).accuracy[parts]
    rows = finer.rows.sum(axis=1)[parts]
    each_band = [
        _gap(name, accuracy[band], rows[band], alpha) for band, name in enumerate(bands.categories)
    ]

    # Weight the rows so that both groups have the bands' joint shares (direct standardisation).
    has_both_groups = np.isfinite(accuracy.value).all(axis=1, keepdims=True)
    comparable = np.where(has_both_groups, rows, 0)
    weight_of_part = np.nan_to_num(share(comparable.sum(axis=1, keepdims=True), comparable))
    weights = np.where(is_in_a_part, weight_of_part.ravel()[part_of_row], 0)
    correct = estimate.predictions == grouping.truth
    mixed = Proportions.measure(grouping.clusters, weights, correct)[pair]
    same_mix = _gap("same mix of bands", mixed, comparable.sum(axis=0), alpha)

    is_real_but_could_go = all_rows.low > 0 >= same_mix.low
    return Bands(
        best=grouping.groups[pair[0]],
        worst=grouping.groups[pair[1]],
        each_band=each_band,
        all_rows=all_rows,
        same_mix=same_mix,
        vanishes=is_real_but_could_go and _mixing_removes_most(estimate, pair, weights, mixed),
        main_cause=each_band[_main_cause(accuracy.value, rows, float(estimate.rates.overall))],
    )


def _gap(band: str, accuracy: Proportions, rows: np.ndarray, alpha: float) -> BandGap:
    """From the accuracy and the number of rows of the best group, and of the worst."""
    best, worst = accuracy[0], accuracy[1]
    return BandGap(
        band=band,
        best_rows=int(rows[0]),
        worst_rows=int(rows[1]),
        best_accuracy=float(best.value),
        worst_accuracy=float(worst.value),
        gap=float(best.value - worst.value),
        low=float(difference_lower(best, worst, alpha)),
        high=float(difference_upper(best, worst, alpha)),
    )


def _best_supported_pair(accuracy: Proportions, alpha: float) -> np.ndarray:
    """The two groups whose gap has the highest lower bound, with the better one first.

    Among groups of one size these are the best and the worst. A tiny group is seldom chosen.
    """
    first, second = all_pairs(accuracy)
    in_order = (first.value >= second.value) & ~np.eye(len(accuracy.value), dtype=bool)
    bounds = np.where(in_order, difference_lower(first, second, alpha), -np.inf)
    return np.array(np.unravel_index(bounds.argmax(), bounds.shape))


def _mixing_removes_most(
    estimate: Estimate, pair: np.ndarray, weights: np.ndarray, mixed: Proportions
) -> bool:
    """Whether the weights take at least half of the gap away, and more than noise would.

    The bands can explain nothing if many rows have no band, or if the groups hardly share any.
    """
    clusters = estimate.grouping.clusters
    correct = estimate.predictions == estimate.grouping.truth
    compared = (weights > 0).astype(float)
    plain = Proportions.measure(clusters, compared, correct)[pair]
    covers_the_groups = plain.rows >= _SHARE_IN_BANDS * estimate.accuracy.rows[pair]
    bands_overlap = mixed.rows >= _SHARE_AFTER_WEIGHTING * plain.rows
    if not (covers_the_groups & bands_overlap).all():
        return False

    gap = plain.value[0] - plain.value[1]
    rest = mixed.value[0] - mixed.value[1]
    outcomes = 100 * correct.mean(axis=0)
    changes = clusters.residuals(compared, outcomes) - clusters.residuals(weights, outcomes)
    standard_error = np.sqrt(clusters.variance(changes)[pair].sum())
    removes_half = abs(rest) <= gap / 2
    is_beyond_noise = gap - rest > NormalDist().inv_cdf(1 - EACH_SIDE) * standard_error
    return bool(removes_half and is_beyond_noise)


def _main_cause(accuracy: np.ndarray, rows: np.ndarray, overall: float) -> int:
    """The band that is both hard and over-represented in the worse group."""
    shares = share(rows, rows.sum(axis=0))
    surplus = (shares[:, 1] - shares[:, 0]).clip(min=0)
    band_accuracy = share(np.nansum(accuracy * rows, axis=1), rows.sum(axis=1))
    return int(np.argmax(np.nan_to_num(surplus * (overall - band_accuracy))))
