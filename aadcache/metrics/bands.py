"""The gap between two groups inside bands of another column, such as age."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from aadcache.metrics.estimates import Estimate, interval
from aadcache.metrics.rates import share
from aadcache.protocol.limits import check_size

SAME_MIX = "same mix of bands"


@dataclass(frozen=True, kw_only=True)
class Bands:
    best: str
    worst: str
    """The most and least accurate groups overall. A gap is the first minus the second."""
    table: pd.DataFrame
    """A row for each band, then for all rows, then for both groups given the same mix of bands."""
    vanishes: bool
    culprit: str
    """The band whose uneven share does most for the gap."""


def within_bands(estimate: Estimate, bands: pd.Categorical) -> Bands | None:
    grouping, accuracy = estimate.grouping, estimate.rates.accuracy
    if np.isfinite(accuracy).sum() < 2:
        return None
    order = np.argsort(-accuracy)[: np.isfinite(accuracy).sum()]
    pair, count = order[[0, -1]], len(bands.categories)
    check_size(count, len(grouping.classes))
    codes = np.asarray(bands.codes, int)
    side = np.select([grouping.group == pair[0], grouping.group == pair[1]], [0, 1], -1)
    group = np.where((side >= 0) & (codes >= 0), codes * 2 + side, -1)
    fine = Estimate(replace(grouping, groups=[""] * (2 * count), group=group), estimate.predictions)

    rows = fine.grouping.rows.sum(1).reshape(count, 2)
    inside = fine.rates.accuracy.reshape(count, 2)
    both = np.isfinite(inside).all(axis=1)
    mix = share(rows[both].sum(1), rows[both].sum())

    def lines(inside: np.ndarray, overall: np.ndarray) -> np.ndarray:
        mixed = mix @ inside[..., both, :] if both.any() else np.nan * overall
        return np.concatenate([inside, overall[..., None, :], mixed[..., None, :]], axis=-2)

    values = lines(inside, accuracy[pair])
    resampled = lines(
        fine.resampled.accuracy.reshape(-1, count, 2), estimate.resampled.accuracy[:, pair]
    )
    gap = values[:, 0] - values[:, 1]
    low, high = interval(resampled[..., 0] - resampled[..., 1], gap)
    sizes = np.vstack([rows, grouping.rows.sum(1)[pair], rows[both].sum(0)]).astype(int)
    table = pd.DataFrame(
        {
            "band": [*bands.categories, "all rows", SAME_MIX],
            **{"best_rows": sizes[:, 0], "worst_rows": sizes[:, 1]},
            **{"best_accuracy": values[:, 0], "worst_accuracy": values[:, 1]},
            **{"gap": gap, "low": low, "high": high},
        }
    )
    excess = np.diff(share(rows, rows.sum(0)), axis=1)[:, 0]
    deficit = estimate.rates.overall - share(np.nansum(inside * rows, axis=1), rows.sum(1))
    return Bands(
        best=grouping.groups[pair[0]],
        worst=grouping.groups[pair[1]],
        table=table,
        # The bands must account for half the gap, and that share must be more than noise.
        vanishes=bool(
            abs(gap[-1]) <= gap[-2] / 2
            and low[-1] <= 0
            and np.quantile(np.diff(resampled[:, -2:, 1] - resampled[:, -2:, 0]), 0.025) > 0
        ),
        culprit=bands.categories[np.argmax(np.nan_to_num(excess * deficit * (excess > 0)))],
    )
