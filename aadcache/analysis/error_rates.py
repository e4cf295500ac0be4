"""A model's rates as shares of mistakes, which is how a report opens. All are in percent."""

from dataclasses import dataclass

import numpy as np

from aadcache.metrics.estimates import Estimate
from aadcache.metrics.grouping import Rate


@dataclass(frozen=True, kw_only=True)
class ErrorRate:
    """How often the model is wrong in one group, on the rows that `rate` counts."""

    rate: Rate
    group: int
    rows: int
    value: float
    low: float
    high: float
    """`low` and `high` are the 95% interval. All three are NaN if the rate is undefined."""


def in_each_group(estimate: Estimate, rate: Rate) -> list[ErrorRate]:
    grouping = estimate.grouping
    measured = estimate.proportions([rate])[0]
    value, low, high = measured.value, measured.lower(), measured.upper()
    if rate.kind != "false_positive_rate":  # the other rates count right answers
        value, low, high = 100 - value, 100 - high, 100 - low

    is_counted, _ = grouping.events(rate, estimate.predictions)
    rows = np.bincount(grouping.group[is_counted & (grouping.group >= 0)], minlength=len(value))
    return [
        ErrorRate(
            rate=rate,
            group=group,
            rows=int(rows[group]),
            value=float(value[group]),
            low=float(low[group]),
            high=float(high[group]),
        )
        for group in range(len(value))
    ]


def in_worst_cell(estimate: Estimate) -> ErrorRate | None:
    """None if no cell has enough test subjects for a figure."""
    recall = estimate.rates.recall
    if np.isnan(recall).all():
        return None
    group, class_ = np.unravel_index(np.nanargmin(recall), recall.shape)
    return in_each_group(estimate, Rate("recall", int(class_)))[group]
