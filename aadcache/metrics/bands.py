"""The gap between two groups inside bands of another column, such as age."""

from dataclasses import dataclass, replace
from statistics import NormalDist

import numpy as np
import pandas as pd

from aadcache.metrics.estimates import Estimate
from aadcache.metrics.proportions import (
    EACH_SIDE,
    ERROR_RATE,
    Proportions,
    all_pairs,
    count_pairs,
    difference_lower,
    difference_upper,
)
from aadcache.metrics.rates import share
from aadcache.protocol.limits import check_size

ALL_ROWS = "all rows"
SAME_MIX = "same mix of bands"
_SHARE_IN_BANDS = 0.9
_SHARE_AFTER_WEIGHTING = 0.25
"""The least share of its rows that a group must still be worth with the same mix of bands."""


@dataclass(frozen=True, kw_only=True)
class Bands:
    best: str
    worst: str
    """The two groups whose accuracies differ most surely. A gap is the first minus the second."""
    table: pd.DataFrame
    """A row for each band, then for all rows, then for both groups given the same mix of bands."""
    vanishes: bool
    culprit: str
    """The band whose uneven share does most for the gap."""


def within_bands(estimate: Estimate, bands: pd.Categorical) -> Bands | None:
    """None if fewer than two groups have an accuracy."""
    pairs = count_pairs(estimate.accuracy)
    if not pairs:
        return None
    check_size(len(bands.categories), len(estimate.grouping.classes))
    # The pair is picked on the rows that it is then judged on, so the bounds hold for every pair.
    error_rate = ERROR_RATE / pairs
    pair = _best_supported_pair(estimate.accuracy, error_rate)

    band_of_row = np.asarray(bands.codes, int)
    inside, rows = _inside_bands(estimate, pair, band_of_row, len(bands.categories))
    comparable = np.isfinite(inside.value).all(axis=1)
    weights = _same_mix_weights(estimate, pair, band_of_row, rows * comparable[:, None])
    correct = estimate.predictions == estimate.grouping.truth
    mixed = Proportions.measure(estimate.grouping.clusters, weights, correct)[pair]

    by_band = [inside[band] for band in range(len(rows))]
    lines = Proportions.stack([*by_band, estimate.accuracy[pair], mixed])
    all_rows = estimate.grouping.rows.sum(axis=1)[pair]
    sizes = np.vstack([rows, all_rows, rows[comparable].sum(axis=0)])
    best, worst = lines[:, 0], lines[:, 1]
    table = pd.DataFrame(
        {
            "band": [*bands.categories, ALL_ROWS, SAME_MIX],
            "best_rows": sizes[:, 0],
            "worst_rows": sizes[:, 1],
            "best_accuracy": best.value,
            "worst_accuracy": worst.value,
            "gap": best.value - worst.value,
            "low": difference_lower(best, worst, error_rate),
            "high": difference_upper(best, worst, error_rate),
        }
    )

    is_a_real_gap = table["low"].iloc[-2] > 0
    rest_could_be_zero = table["low"].iloc[-1] <= 0
    explained = _mixing_removes_most(estimate, pair, weights)
    return Bands(
        best=estimate.grouping.groups[pair[0]],
        worst=estimate.grouping.groups[pair[1]],
        table=table,
        vanishes=bool(is_a_real_gap and rest_could_be_zero and explained),
        culprit=bands.categories[_culprit(inside.value, rows, float(estimate.rates.overall))],
    )


def _best_supported_pair(accuracy: Proportions, error_rate: float) -> np.ndarray:
    """Among groups of one size these are the best and the worst. A tiny group seldom is in it."""
    first, second = all_pairs(accuracy)
    in_order = (first.value >= second.value) & ~np.eye(len(accuracy.value), dtype=bool)
    bounds = np.where(in_order, difference_lower(first, second, error_rate), -np.inf)
    return np.array(np.unravel_index(bounds.argmax(), bounds.shape))


def _inside_bands(
    estimate: Estimate, pair: np.ndarray, band_of_row: np.ndarray, bands: int
) -> tuple[Proportions, np.ndarray]:
    """The accuracy and the number of rows, by (band, group of the pair)."""
    side = _side_of_row(estimate, pair)
    finer_group = np.where((side >= 0) & (band_of_row >= 0), band_of_row * 2 + side, -1)
    finer = replace(estimate.grouping, groups=[""] * (2 * bands), group=finer_group)
    places = np.arange(2 * bands).reshape(bands, 2)
    return Estimate(finer, estimate.predictions).accuracy[places], finer.rows.sum(axis=1)[places]


def _same_mix_weights(
    estimate: Estimate, pair: np.ndarray, band_of_row: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    """Row weights that give both groups the bands' joint shares (direct standardisation)."""
    weights = np.nan_to_num(share(rows.sum(axis=1, keepdims=True), rows))
    side = _side_of_row(estimate, pair)
    return np.where((side >= 0) & (band_of_row >= 0), weights[band_of_row, side], 0)


def _side_of_row(estimate: Estimate, pair: np.ndarray) -> np.ndarray:
    """0 for a row of the first group, 1 for one of the second, else -1."""
    group = estimate.grouping.group
    return np.select([group == pair[0], group == pair[1]], [0, 1], -1)


def _mixing_removes_most(estimate: Estimate, pair: np.ndarray, weights: np.ndarray) -> bool:
    """Whether the weights take at least half of the gap away, and more than noise would.

    The bands can explain nothing if many rows have no band, or if the groups hardly share any.
    """
    clusters = estimate.grouping.clusters
    correct = estimate.predictions == estimate.grouping.truth
    compared = (weights > 0).astype(float)
    plain = Proportions.measure(clusters, compared, correct)[pair]
    mixed = Proportions.measure(clusters, weights, correct)[pair]
    covers_the_groups = plain.rows >= _SHARE_IN_BANDS * estimate.accuracy.rows[pair]
    bands_overlap = mixed.rows >= _SHARE_AFTER_WEIGHTING * plain.rows
    if not (covers_the_groups & bands_overlap).all():
        return False

    gap, rest = plain.value[0] - plain.value[1], mixed.value[0] - mixed.value[1]
    outcomes = 100 * correct.mean(axis=0)
    changes = clusters.residuals(compared, outcomes) - clusters.residuals(weights, outcomes)
    noise = np.sqrt(clusters.sum_by_group(changes**2)[pair].sum())
    return bool(abs(rest) <= gap / 2 and gap - rest > NormalDist().inv_cdf(1 - EACH_SIDE) * noise)


def _culprit(accuracy: np.ndarray, rows: np.ndarray, overall: float) -> int:
    """The band that is both hard and over-represented in the worse group."""
    shares = share(rows, rows.sum(axis=0))
    surplus = (shares[:, 1] - shares[:, 0]).clip(min=0)
    band_accuracy = share(np.nansum(accuracy * rows, axis=1), rows.sum(axis=1))
    return int(np.argmax(np.nan_to_num(surplus * (overall - band_accuracy))))
