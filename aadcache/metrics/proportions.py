"""Confidence bounds for a rate of rows that come in clusters, and for the gap between two rates."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np

from aadcache.metrics.clusters import Clusters
from aadcache.metrics.grouping import share

ALPHA = 0.05
"""How often an interval may miss the truth, or a test raise a false alarm."""
EACH_SIDE = ALPHA / 2
_UNUSUAL_DEVIATIONS = 1.5
"""Chosen by simulation. With 1, bounds are too tight if a few people draw most false matches."""


@dataclass(frozen=True, kw_only=True)
class Proportions:
    """Rates in percent, with what their uncertainty follows from. The last axis is the group."""

    value: np.ndarray
    variance: np.ndarray
    """The cluster-robust variance of the value."""
    subjects: np.ndarray
    """The effective number of subjects behind it."""
    rows: np.ndarray
    """The effective number of rows behind it."""
    heavy_share: np.ndarray
    """The share of those rows that one influential subject could get wrong."""

    @classmethod
    def measure(cls, clusters: Clusters, weights: np.ndarray, outcomes: np.ndarray) -> Self:
        """Each group's weighted share of (seed, row) outcomes, as the mean over the seeds.

        The variance is that of one seed's rate. The mean of several varies no more than that.
        """

        def by_group(values: np.ndarray) -> np.ndarray:
            return clusters.sum_by_group(clusters.sum_rows(values))

        weights = weights.astype(float)
        size = by_group(weights)
        rate = share(by_group(weights * outcomes.mean(axis=0)), size)
        residuals = [clusters.residuals(weights, 100.0 * seed) for seed in outcomes]
        subjects = clusters.effective_subjects(weights)
        return cls(
            value=100 * rate,
            variance=np.mean([clusters.variance(seed) for seed in residuals], axis=0),
            subjects=subjects,
            rows=np.nan_to_num(share(size**2, by_group(weights**2))),
            heavy_share=np.fmax(clusters.heavy_share(weights), _sway_of_a_person(rate, subjects)),
        )

    @classmethod
    def stack(cls, several: Sequence[Self]) -> Self:
        """Along a new first axis."""
        names = [field.name for field in fields(cls)]
        return cls(**{name: np.stack([getattr(one, name) for one in several]) for name in names})

    def __getitem__(self, index: Any) -> Self:
        return type(self)(**{name: values[index] for name, values in vars(self).items()})

    def grown(self, growth: float) -> Self:
        """The same rates, had they come from `growth` times as many subjects of the same kinds."""
        return type(self)(
            value=self.value,
            variance=self.variance / growth,
            subjects=self.subjects * growth,
            rows=self.rows * growth,
            heavy_share=self.heavy_share / growth,
        )

    def lower(self, alpha: float = EACH_SIDE) -> np.ndarray:
        """A bound that lies above the true rate at most this often."""
        return np.minimum(100 * self._lower_bound(self.value / 100, alpha), self.value)

    def upper(self, alpha: float = EACH_SIDE) -> np.ndarray:
        """A bound that lies below the true rate at most this often."""
        complement = self._lower_bound(1 - self.value / 100, alpha)
        return np.maximum(100 * (1 - complement), self.value)

    def independent_trials(self) -> np.ndarray:
        """How many independent rows would be as informative as these are, at the least.

        Few subjects say little of their own variance, so it is widened as Student's t widens it.
        """
        from scipy.special import ndtri, stdtrit

        rate = self.value / 100
        _, trials = self._with_a_failing_subject(np.maximum(rate, 1 - rate))
        freedom = np.maximum(self.subjects - 1, 1)
        discount = (ndtri(EACH_SIDE) / stdtrit(freedom, EACH_SIDE)) ** 2
        return np.maximum((trials - 1) * discount, self.subjects)

    def _lower_bound(self, rate: np.ndarray, alpha: float) -> np.ndarray:
        from scipy.special import betaincinv

        mean, trials = self._with_a_failing_subject(rate)
        bound = betaincinv(mean * trials, (1 - mean) * trials, alpha)
        return np.where(mean <= 1e-12, 0, bound)

    def _with_a_failing_subject(self, rate: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the size of a beta distribution for the rate, had one more subject failed.

        For independent rows this gives the Clopper-Pearson bound. For clusters it follows Fay and
        Feuer's idea: the added subject is as large as the influential ones are. So three
        prolific subjects who all happen to be right do not make a rate look certain.
        """
        added = self.heavy_share
        mean = rate / (1 + added)
        variance = (self.variance / 100**2 + (added * mean) ** 2) / (1 + added) ** 2
        trials = mean * (1 - mean) / variance.clip(min=1e-300)
        return mean, trials.clip(self.subjects + 1, self.rows + 1)


def _sway_of_a_person(rate: np.ndarray, subjects: np.ndarray) -> np.ndarray:
    """How far one more person, who is in many pairs, may move a rate that runs from 0 to 1.

    Nobody is falsely matched with everyone. To assume so would put the upper bound of a rare false
    match at many times the rate. So the person's own rate is taken to be unusual, by a multiple of
    the largest standard deviation that people's rates can have around this mean.
    Without pairs, this is always less than the share of one influential subject's rows.
    """
    largest_deviation = np.sqrt((rate * (1 - rate)).clip(min=0))
    return _UNUSUAL_DEVIATIONS * largest_deviation / subjects.clip(min=1)


def difference_lower(first: Proportions, second: Proportions, alpha: float) -> np.ndarray:
    """A lower bound for the first rate minus the second, by Newcombe's square-and-add rule."""
    below = first.value - first.lower(alpha)
    above = second.upper(alpha) - second.value
    return first.value - second.value - np.hypot(below, above)


def difference_upper(first: Proportions, second: Proportions, alpha: float) -> np.ndarray:
    return -difference_lower(second, first, alpha)


def all_pairs(rates: Proportions) -> tuple[Proportions, Proportions]:
    """Two views that broadcast to (..., first group, second group)."""
    return rates[..., :, None], rates[..., None, :]


def count_pairs(rates: Proportions) -> int:
    """How many ordered pairs of different groups have a rate, over all the leading axes."""
    defined = np.isfinite(rates.value).sum(axis=-1)
    return int((defined * (defined - 1)).sum())
