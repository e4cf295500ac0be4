"""The figures that sum up a model, each with its formula and its 95% interval.

An entry in `FIGURES` puts a figure into the summary and the JSON, and lets --require name it.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from aadcache.metrics.grouping import ACCURACY, Grouping, Rate, Rates, average, share
from aadcache.metrics.proportions import (
    ALPHA,
    EACH_SIDE,
    Proportions,
    all_pairs,
    count_pairs,
    difference_lower,
    difference_upper,
)

FigureName = str
Interval = tuple[float, float]
DRAWS = 4000  # of each simulation
_UNDEFINED = (np.nan, np.nan)
_NORMAL_QUANTILE = 1.959964  # at 97.5%


@dataclass(frozen=True, kw_only=True)
class Figure:
    formula: Callable[[Rates, int], np.ndarray]
    """From the rates and the positive class. `fmin` and `fmax` skip rates that are undefined."""
    rests_on: Callable[[Grouping, int], list[Rate]]
    """From the grouping and the positive class, the rates that its uncertainty comes from."""
    interval: Callable[[Proportions], Interval]
    """From those rates, with the shape (rate, group)."""
    over: Literal["all rows", "groups", "cells"] = "groups"
    """What it ranges over. "all rows" pools the groups, and "groups" needs an attribute."""
    higher_is_better: bool = False
    needs_positive: bool = False


def degree_of_bias(accuracy: np.ndarray) -> np.ndarray:
    """The population standard deviation of the groups' accuracies."""
    deviations = accuracy - average(accuracy, -1)[..., None]
    spread = np.sqrt(average(deviations**2, -1))
    return np.where(np.isfinite(accuracy).sum(-1) > 1, spread, np.nan)


def area_under_curve(positive: np.ndarray, scores: np.ndarray) -> float:
    """The chance, in percent, that a positive row outscores a negative one; ties count half."""
    negatives, positives = np.sort(scores[~positive]), scores[positive]
    beaten = negatives.searchsorted(positives, "left").sum()
    beaten_or_tied = negatives.searchsorted(positives, "right").sum()
    pairs = np.array(len(negatives) * len(positives))
    return float(100 * share((beaten + beaten_or_tied) / 2, pairs))


def _range(values: np.ndarray, axis: int) -> np.ndarray:
    """The greatest value minus the least, or NaN if fewer than two are defined."""
    width = np.fmax.reduce(values, axis=axis) - np.fmin.reduce(values, axis=axis)
    return np.where(np.isfinite(values).sum(axis) > 1, width, np.nan)


def _equalized_odds_gap(rates: Rates, _positive: int) -> np.ndarray:
    recall_gaps = _range(rates.recall, axis=-2)
    false_positive_gaps = _range(rates.false_positive_rate, axis=-2)
    return np.fmax.reduce(np.fmax(recall_gaps, false_positive_gaps), axis=-1)


def _least_interval(rates: Proportions) -> Interval:
    """The interval for the least of some rates.

    Any rate may be lowest by chance, so the upper bound holds for all at once (Bonferroni).
    """
    rates = rates[np.isfinite(rates.value)]
    if not len(rates.value):
        return _UNDEFINED
    return rates.lower().min(), rates.upper(EACH_SIDE / len(rates.value)).min()


def _greatest_interval(rates: Proportions) -> Interval:
    """The interval for the greatest of some rates, which is the least of their complements."""
    low, high = _least_interval(replace(rates, value=100 - rates.value))
    return 100 - high, 100 - low


def _range_interval(rates: Proportions) -> Interval:
    """The interval for the widest difference between two groups.

    Any pair may be widest by chance, so the lower bound holds for all pairs at once (Bonferroni).
    """
    pairs = count_pairs(rates)
    if not pairs:
        return _UNDEFINED
    different = ~np.eye(rates.value.shape[-1], dtype=bool)
    low = difference_lower(*all_pairs(rates), ALPHA / pairs)[..., different]
    high = difference_upper(*all_pairs(rates), EACH_SIDE)[..., different]
    return max(np.nanmax(low), 0), np.nanmax(high)


def _dob_interval(accuracy: Proportions) -> Interval:
    """The interval for DoB.

    By the triangle inequality, DoB is off by at most the DoB of the groups' sampling errors.
    So those errors are simulated, each as wide as its group's own interval.
    """
    accuracy = accuracy[np.isfinite(accuracy.value)]
    groups = len(accuracy.value)
    if groups < 2:
        return _UNDEFINED
    narrowest_gap, widest_gap = _range_interval(accuracy)
    if groups == 2:
        return narrowest_gap / 2, widest_gap / 2

    # Sorted, so that the draws do not depend on the groups' names.
    accuracy = accuracy[np.lexsort((accuracy.variance, accuracy.rows, accuracy.value))]
    below, above = accuracy.value - accuracy.lower(), accuracy.upper() - accuracy.value
    normal = np.random.default_rng(0).standard_normal((DRAWS, groups))
    errors = normal / _NORMAL_QUANTILE * np.where(normal < 0, below, above)
    margin = np.quantile(degree_of_bias(errors), 1 - ALPHA)
    dob = float(degree_of_bias(accuracy.value))
    # A tiny group widens the margin, but cannot undo a gap between two large ones.
    least = narrowest_gap / np.sqrt(2 * groups)
    return max(dob - margin, least), dob + margin


_WORST_RECALL = Figure(
    formula=lambda rates, positive: np.fmin.reduce(rates.recall[..., positive], axis=-1),
    rests_on=lambda _, positive: [Rate("recall", positive)],
    interval=_least_interval,
    higher_is_better=True,
    needs_positive=True,
)
_WORST_FALSE_POSITIVE_RATE = Figure(
    formula=lambda rates, positive: np.fmax.reduce(rates.false_positive_rate[..., positive], -1),
    rests_on=lambda _, positive: [Rate("false_positive_rate", positive)],
    interval=_greatest_interval,
    needs_positive=True,
)
FIGURES: dict[FigureName, Figure] = {
    "accuracy": Figure(
        formula=lambda rates, _: rates.overall,
        rests_on=lambda *_: [ACCURACY],
        interval=_least_interval,
        over="all rows",
        higher_is_better=True,
    ),
    "worst_cell": Figure(
        formula=lambda rates, _: np.fmin.reduce(rates.recall, axis=(-2, -1)),
        rests_on=lambda grouping, _: grouping.recalls,
        interval=_least_interval,
        over="cells",
        higher_is_better=True,
    ),
    "dob": Figure(
        formula=lambda rates, _: degree_of_bias(rates.accuracy),
        rests_on=lambda *_: [ACCURACY],
        interval=_dob_interval,
    ),
    "accuracy_gap": Figure(
        formula=lambda rates, _: _range(rates.accuracy, axis=-1),
        rests_on=lambda *_: [ACCURACY],
        interval=_range_interval,
    ),
    "equalized_odds_gap": Figure(
        formula=_equalized_odds_gap,
        rests_on=lambda grouping, _: grouping.odds,
        interval=_range_interval,
    ),
    "demographic_parity_gap": Figure(
        formula=lambda rates, _: np.fmax.reduce(_range(rates.selection_rate, axis=-2), axis=-1),
        rests_on=lambda grouping, _: grouping.selections,
        interval=_range_interval,
    ),
    "recall": replace(_WORST_RECALL, over="all rows"),
    "false_positive_rate": replace(_WORST_FALSE_POSITIVE_RATE, over="all rows"),
    "worst_recall": _WORST_RECALL,
    "worst_false_positive_rate": _WORST_FALSE_POSITIVE_RATE,
}
HIGHER_IS_BETTER = tuple(name for name, figure in FIGURES.items() if figure.higher_is_better)
OF_THE_POSITIVE_CLASS = tuple(name for name, figure in FIGURES.items() if figure.needs_positive)


def headline(rates: Rates) -> dict[FigureName, np.ndarray]:
    """The figures that need no positive class."""
    return {name: one.formula(rates, 0) for name, one in FIGURES.items() if not one.needs_positive}
