"""One model under one grouping: its figures, their 95% intervals, and DoB's noise floor."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from aadcache.metrics.grouping import ACCURACY, Grouping, Rate
from aadcache.metrics.proportions import (
    EACH_SIDE,
    ERROR_RATE,
    Proportions,
    all_pairs,
    count_pairs,
    difference_lower,
    difference_upper,
)
from aadcache.metrics.rates import Rates, degree_of_bias, headline

Interval = tuple[float, float]
_UNDEFINED = (np.nan, np.nan)
_DRAWS = 4000
_NORMAL_QUANTILE = 1.959964


@dataclass(frozen=True)
class Estimate:
    grouping: Grouping
    predictions: np.ndarray
    """(seed, row)"""
    _measured: dict[Rate, Proportions] = field(default_factory=dict, init=False, repr=False)

    @cached_property
    def by_seed(self) -> Rates:
        return self.grouping.observed(self.predictions)

    @cached_property
    def rates(self) -> Rates:
        return self.by_seed.mean()

    @cached_property
    def seed_figures(self) -> dict[str, np.ndarray]:
        return headline(self.by_seed)

    @cached_property
    def figures(self) -> dict[str, float]:
        """The mean of each seed's own figure, so that seeds which fail in turn hide nothing."""
        return {name: float(values.mean()) for name, values in self.seed_figures.items()}

    @cached_property
    def pooled(self) -> "Estimate":
        """The same predictions, with all groups as one."""
        return Estimate(self.grouping.pooled, self.predictions)

    def proportions(self, rates: Sequence[Rate]) -> Proportions:
        """(rate, group)"""
        for rate in rates:
            if rate not in self._measured:
                events = self.grouping.events(rate, self.predictions)
                measured = Proportions.measure(self.grouping.clusters, *events)
                # The observed rates know which groups are too small to have a figure.
                self._measured[rate] = replace(measured, value=rate.pick(self.rates))
        return Proportions.stack([self._measured[rate] for rate in rates])

    @cached_property
    def accuracy(self) -> Proportions:
        """(group,)"""
        return self.proportions([ACCURACY])[0]

    @cached_property
    def intervals(self) -> dict[str, Interval]:
        """Over the choice of test subjects."""
        overall = self.pooled.accuracy
        of_mean_rates = {
            "accuracy": (overall.lower()[0], overall.upper()[0]),
            "worst_cell": _least_interval(self.proportions(self.grouping.recalls)),
            "dob": _dob_interval(self.accuracy),
            "accuracy_gap": _range_interval(self.accuracy),
            "equalized_odds_gap": _range_interval(self.proportions(self.grouping.odds)),
            "demographic_parity_gap": _range_interval(self.proportions(self.grouping.selections)),
        }
        # Seeds that fail in turn make a figure worse than that of their mean rates. The interval
        # is stretched as far on that side, and stays as it is on the other.
        intervals = {}
        for name, centre in headline(self.rates).items():
            low, high = of_mean_rates[name]
            shift = self.figures[name] - float(centre)
            stretched = np.clip([low + min(shift, 0), high + max(shift, 0)], 0, 100)
            intervals[name] = (float(stretched[0]), float(stretched[1]))
        return intervals

    @cached_property
    def noise_floor(self) -> tuple[float, float]:
        """The mean and 95th percentile of DoB on these test rows, were all groups equally accurate.

        Each group's accuracy is drawn from as many independent trials as its rows are worth.
        """
        accuracy = self.accuracy[np.isfinite(self.accuracy.value)]
        if len(accuracy.value) < 2:
            return _UNDEFINED
        trials = accuracy.independent_trials()
        # Weighted by information: by rows, a few prolific subjects would set the common accuracy.
        common = float(np.average(accuracy.value, weights=trials).round(9)) / 100
        trials = np.sort(trials)  # so that the draws do not depend on the groups' names
        whole_trials = np.floor(trials + 1e-6).astype(int)
        rng = np.random.default_rng(0)
        shape = (_DRAWS, len(trials))
        # A few trials show how rare errors come in lumps. A normal curve shows the small
        # differences that many rows make between the lumps. The floor must allow for both.
        lumpy = degree_of_bias(100 * rng.binomial(whole_trials, common, shape) / whole_trials)
        smooth = degree_of_bias(100 * rng.normal(0, np.sqrt(common * (1 - common) / trials), shape))
        reach = np.quantile([lumpy, smooth], 1 - ERROR_RATE, axis=1).max()
        return float(lumpy.mean()), float(reach)


def _least_interval(rates: Proportions) -> Interval:
    """For the least of some rates. Any of them may be lowest by chance, hence Bonferroni above."""
    rates = rates[np.isfinite(rates.value)]
    if not len(rates.value):
        return _UNDEFINED
    return rates.lower().min(), rates.upper(EACH_SIDE / len(rates.value)).min()


def _range_interval(rates: Proportions) -> Interval:
    """For the widest difference between two groups.

    Any pair may be widest by chance, so the lower bound holds for all pairs at once (Bonferroni).
    """
    pairs = count_pairs(rates)
    if not pairs:
        return _UNDEFINED
    different = ~np.eye(rates.value.shape[-1], dtype=bool)
    low = difference_lower(*all_pairs(rates), ERROR_RATE / pairs)[..., different]
    high = difference_upper(*all_pairs(rates), EACH_SIDE)[..., different]
    return max(np.nanmax(low), 0), np.nanmax(high)


def _dob_interval(accuracy: Proportions) -> Interval:
    """DoB obeys the triangle inequality, so it is off by at most the DoB of the groups' errors."""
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
    normal = np.random.default_rng(0).standard_normal((_DRAWS, groups))
    errors = normal / _NORMAL_QUANTILE * np.where(normal < 0, below, above)
    margin = np.quantile(degree_of_bias(errors), 1 - ERROR_RATE)
    dob = float(degree_of_bias(accuracy.value))
    # A tiny group widens the margin, but cannot undo a gap between two large ones.
    least = narrowest_gap / np.sqrt(2 * groups)
    return max(dob - margin, least), dob + margin
