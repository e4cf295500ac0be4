"""One model under one grouping: its figures, their 95% intervals, and DoB's noise floor."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from aadcache.metrics.figures import DRAWS, FIGURES, FigureName, Interval, degree_of_bias, headline
from aadcache.metrics.grouping import ACCURACY, Grouping, Rate, Rates
from aadcache.metrics.proportions import ALPHA, Proportions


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
        figures = headline(self.by_seed)
        for name, figure in FIGURES.items():
            if figure.needs_positive and self.positive is not None:
                figures[name] = figure.formula(self.behind(name).by_seed, self.positive)
        return figures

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

    def behind(self, name: FigureName) -> "Estimate":
        """The estimate whose groups a figure is about: this one, or the pooled one."""
        return self.pooled if FIGURES[name].over == "all rows" else self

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
        return {name: self.interval(name) for name in self.figures}

    def interval(self, name: FigureName, growth: float = 1.0) -> Interval:
        """A figure's 95% interval, over the choice of test subjects.

        With `growth`, it is as if the same rates had come from that many times the subjects.
        """
        figure, source, positive = FIGURES[name], self.behind(name), self.positive or 0
        rates = source.proportions(figure.rests_on(self.grouping, positive))
        low, high = figure.interval(rates.grown(growth))
        # Seeds that fail in turn make a figure worse than that of their mean rates. The interval
        # is stretched as far on that side, and stays as it is on the other.
        shift = self.figures[name] - float(figure.formula(source.rates, positive))
        stretched = np.clip([low + min(shift, 0), high + max(shift, 0)], 0, 100)
        return float(stretched[0]), float(stretched[1])

    @cached_property
    def noise_floor(self) -> tuple[float, float]:
        """The mean and 95th percentile of DoB on these rows, if all groups were equally accurate.

        Each group is simulated with as many independent trials as its rows are worth.
        """
        accuracy = self.accuracy[np.isfinite(self.accuracy.value)]
        if len(accuracy.value) < 2:
            return np.nan, np.nan
        trials = accuracy.independent_trials()
        # Weighted by rows, a few subjects with many images would set the common accuracy.
        common = float(np.average(accuracy.value, weights=trials).round(9)) / 100
        trials = np.sort(trials)  # so that the draws do not depend on the groups' names
        whole_trials = np.floor(trials + 1e-6).astype(int)

        # Binomial draws are right about rare errors, but with few trials they take few values.
        # Normal draws fill in the values between those. The higher of the two percentiles counts.
        rng = np.random.default_rng(0)
        shape = (DRAWS, len(trials))
        standard_errors = np.sqrt(common * (1 - common) / trials)
        hits = rng.binomial(whole_trials, common, shape)
        binomial_dob = degree_of_bias(100 * hits / whole_trials)
        normal_dob = degree_of_bias(100 * rng.normal(0, standard_errors, shape))
        percentiles = np.quantile([binomial_dob, normal_dob], 1 - ALPHA, axis=1)
        return float(binomial_dob.mean()), float(percentiles.max())
