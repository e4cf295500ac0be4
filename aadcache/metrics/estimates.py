"""One model under one grouping: its figures, their 95% intervals, and DoB's noise floor."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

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
from aadcache.metrics.rates import (
    HIGHER_IS_BETTER,
    OF_THE_POSITIVE_CLASS,
    FigureName,
    Rates,
    degree_of_bias,
    headline,
    of_class,
)

Interval = tuple[float, float]
_UNDEFINED = (np.nan, np.nan)
_DRAWS = 4000
_NORMAL_QUANTILE = 1.959964


class NoiseFloor(NamedTuple):
    """The DoB that chance alone gives on these test rows, if all groups are equally accurate."""

    mean: float
    percentile_95: float


@dataclass(frozen=True)
class Estimate:
    """Each figure is worked out when it is first asked for."""

    grouping: Grouping
    predictions: np.ndarray
    """Class numbers, with the shape (seed, row)."""
    positive: int | None = None
    """The class that recall and the false-positive rate are about. Without it, they are absent."""
    _measured: dict[Rate, Proportions] = field(default_factory=dict, init=False, repr=False)

    @cached_property
    def by_seed(self) -> Rates:
        return self.grouping.observed(self.predictions)

    @cached_property
    def rates(self) -> Rates:
        """The mean rates over the seeds."""
        return self.by_seed.mean()

    @cached_property
    def seed_figures(self) -> dict[FigureName, np.ndarray]:
        if self.positive is None:
            return headline(self.by_seed)
        return headline(self.by_seed) | of_class(self.by_seed, self.pooled.by_seed, self.positive)

    @cached_property
    def figures(self) -> dict[FigureName, float]:
        """The mean of each seed's own figure, so that seeds which fail in turn hide nothing."""
        return {name: float(values.mean()) for name, values in self.seed_figures.items()}

    @cached_property
    def seed_spread(self) -> dict[FigureName, float]:
        """Each figure's standard deviation over the seeds. It is NaN with one seed."""
        if len(self.predictions) == 1:
            return dict.fromkeys(self.seed_figures, np.nan)
        return {name: float(values.std(ddof=1)) for name, values in self.seed_figures.items()}

    @property
    def worst_cell_name(self) -> str:
        """The group and class with the lowest mean recall."""
        recall = np.nan_to_num(self.rates.recall, nan=np.inf)
        group, class_ = np.unravel_index(recall.argmin(), recall.shape)
        return f"{self.grouping.groups[group]}, {self.grouping.classes[class_]}"

    @cached_property
    def pooled(self) -> "Estimate":
        """The same predictions, with all groups as one."""
        return Estimate(self.grouping.pooled, self.predictions)

    def proportions(self, rates: Sequence[Rate]) -> Proportions:
        """These rates in each group, with the shape (rate, group)."""
        for rate in rates:
            if rate not in self._measured:
                events = self.grouping.events(rate, self.predictions)
                measured = Proportions.measure(self.grouping.clusters, *events)
                # The observed rates know which groups are too small to have a figure.
                self._measured[rate] = replace(measured, value=rate.pick(self.rates))
        return Proportions.stack([self._measured[rate] for rate in rates])

    @cached_property
    def accuracy(self) -> Proportions:
        """Each group's accuracy."""
        return self.proportions([ACCURACY])[0]

    @cached_property
    def intervals(self) -> dict[FigureName, Interval]:
        """Each figure's 95% interval, over the choice of test subjects."""
        return {name: self.interval(name) for name in self.figures}

    def interval(self, name: FigureName, growth: float = 1.0) -> Interval:
        """One figure's 95% interval, had the same rates come from `growth` times the subjects."""
        rates = self._rates_behind(name).grown(growth)
        if name in HIGHER_IS_BETTER:
            low, high = _least_interval(rates)
        elif name in OF_THE_POSITIVE_CLASS:
            low, high = _greatest_interval(rates)
        elif name == "dob":
            low, high = _dob_interval(rates)
        else:
            low, high = _range_interval(rates)
        # Seeds that fail in turn make a figure worse than that of their mean rates. The interval
        # is stretched as far on that side, and stays as it is on the other.
        shift = self.figures[name] - float(self._figures_of_mean_rates[name])
        stretched = np.clip([low + min(shift, 0), high + max(shift, 0)], 0, 100)
        return float(stretched[0]), float(stretched[1])

    @cached_property
    def noise_floor(self) -> NoiseFloor:
        return _noise_floor(self.accuracy)

    @cached_property
    def _figures_of_mean_rates(self) -> dict[FigureName, np.ndarray]:
        if self.positive is None:
            return headline(self.rates)
        return headline(self.rates) | of_class(self.rates, self.pooled.rates, self.positive)

    def _rates_behind(self, name: FigureName) -> Proportions:
        if name in OF_THE_POSITIVE_CLASS:
            assert self.positive is not None
            rate = Rate(
                "recall" if name in HIGHER_IS_BETTER else "false_positive_rate", self.positive
            )
            return (self if name.startswith("worst") else self.pooled).proportions([rate])
        if name == "accuracy":
            return self.pooled.accuracy
        if name == "worst_cell":
            return self.proportions(self.grouping.recalls)
        if name == "equalized_odds_gap":
            return self.proportions(self.grouping.odds)
        if name == "demographic_parity_gap":
            return self.proportions(self.grouping.selections)
        return self.accuracy


def _noise_floor(accuracy: Proportions) -> NoiseFloor:
    """Simulate equally accurate groups, each with as many trials as its rows are worth."""
    accuracy = accuracy[np.isfinite(accuracy.value)]
    if len(accuracy.value) < 2:
        return NoiseFloor(np.nan, np.nan)
    trials = accuracy.independent_trials()
    # Weighted by rows, a few subjects with many images would set the common accuracy.
    common = float(np.average(accuracy.value, weights=trials).round(9)) / 100
    trials = np.sort(trials)  # so that the draws do not depend on the groups' names
    whole_trials = np.floor(trials + 1e-6).astype(int)

    # Binomial draws are right about rare errors, but with few trials they take only a few values.
    # Normal draws fill in the values between those. The higher of the two percentiles counts.
    rng = np.random.default_rng(0)
    shape = (_DRAWS, len(trials))
    standard_errors = np.sqrt(common * (1 - common) / trials)
    binomial_dob = degree_of_bias(100 * rng.binomial(whole_trials, common, shape) / whole_trials)
    normal_dob = degree_of_bias(100 * rng.normal(0, standard_errors, shape))
    percentiles = np.quantile([binomial_dob, normal_dob], 1 - ERROR_RATE, axis=1)
    return NoiseFloor(float(binomial_dob.mean()), float(percentiles.max()))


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
    low = difference_lower(*all_pairs(rates), ERROR_RATE / pairs)[..., different]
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
    normal = np.random.default_rng(0).standard_normal((_DRAWS, groups))
    errors = normal / _NORMAL_QUANTILE * np.where(normal < 0, below, above)
    margin = np.quantile(degree_of_bias(errors), 1 - ERROR_RATE)
    dob = float(degree_of_bias(accuracy.value))
    # A tiny group widens the margin, but cannot undo a gap between two large ones.
    least = narrowest_gap / np.sqrt(2 * groups)
    return max(dob - margin, least), dob + margin
