"""One model under one grouping: its figures, their 95% intervals, and DoB's noise floor."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from aadcache.metrics.grouping import Grouping
from aadcache.metrics.rates import Rates, degree_of_bias, gaps, headline


@dataclass(frozen=True)
class Estimate:
    grouping: Grouping
    predictions: np.ndarray
    """(seed, row)"""

    @cached_property
    def by_seed(self) -> Rates:
        return self.grouping.observed(self.predictions)

    @cached_property
    def rates(self) -> Rates:
        return self.by_seed.mean()

    @cached_property
    def resampled(self) -> Rates:
        return self.grouping.resampled(self.predictions)

    @cached_property
    def seed_figures(self) -> dict[str, np.ndarray]:
        return headline(self.by_seed)

    @cached_property
    def figures(self) -> dict[str, float]:
        """The mean of each seed's own figure, so that seeds which fail in turn hide nothing."""
        return {name: float(values.mean()) for name, values in self.seed_figures.items()}

    @cached_property
    def intervals(self) -> dict[str, tuple[float, float]]:
        """Over test subjects.

        Percentiles of a resampled gap or minimum would be biased, and a gap's would never reach
        zero. A gap is a seminorm, so it is off by at most the gap of the rates' errors. The worst
        cell is bounded by the cells' own bounds, the upper ones taken simultaneously.
        """
        centre = {name: float(value) for name, value in headline(self.rates).items()}
        bounds = {"accuracy": interval(self.resampled.overall, centre["accuracy"])}
        cells = self.resampled.recall[:, np.isfinite(self.rates.recall)]
        bounds["worst_cell"] = np.full(2, np.nan)
        if cells.size:
            bounds["worst_cell"] = np.quantile(
                cells, [0.025, 1 - 0.025 / cells.shape[1]], axis=0
            ).min(1)
        for name, errors in gaps(self.resampled.minus(self.rates)).items():
            bounds[name] = centre[name] + np.quantile(errors, 0.95) * np.array([-1, 1])
        result = {}
        for name, (low, high) in bounds.items():
            value = self.figures[name]
            low, high = np.clip(np.array([low, high]) + value - centre[name], 0, 100)
            result[name] = float(np.minimum(low, value)), float(np.maximum(high, value))
        return result

    @cached_property
    def noise_floor(self) -> tuple[float, float]:
        """The mean and 95th percentile of DoB on these test rows, were all groups equally accurate.

        Each group's resampling errors, which carry its size and its repeated subjects, are scaled
        from its own accuracy to the common one.
        """
        own, common = self.resampled.accuracy.mean(0), self.resampled.overall.mean()
        scale = np.sqrt(common * (100 - common) / (own * (100 - own)))
        floor = degree_of_bias((self.resampled.accuracy - own) * scale)
        return float(floor.mean()), float(np.quantile(floor, 0.95))


def interval(resampled: np.ndarray, value: np.ndarray | float) -> np.ndarray:
    """(2, ...) percentiles over the first axis, stretched to hold the observed value."""
    low, high = np.quantile(resampled, [0.025, 0.975], axis=0)
    return np.array([np.minimum(low, value), np.maximum(high, value)])
