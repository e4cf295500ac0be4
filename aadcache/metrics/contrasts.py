"""A metric as the greatest of some linear contrasts, which can each be tested as a mean can.

The worst cell is the greatest of the cells' negated recalls. A gap is the greatest of the signed
differences between two groups. In this form, lower is always better.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from aadcache.metrics.estimates import Estimate
from aadcache.metrics.grouping import Rate
from aadcache.metrics.proportions import ERROR_RATE, difference_lower

FEWEST_JUDGED = 10
"""A verdict needs groups or cells of this many effective subjects."""
_SIZES_TRIED = (FEWEST_JUDGED, 20, 40, 80)


@dataclass(frozen=True, kw_only=True)
class Contrasts:
    """Each contrast is one rate in a group minus that in another, or one group's negated rate."""

    rates: list[Rate]
    rate: np.ndarray
    """Each contrast's place in `rates`."""
    groups: np.ndarray
    """With the shape (term, contrast). The last term is subtracted. A gap adds one before it."""

    @classmethod
    def among(cls, rates: list[Rate], members: np.ndarray, *, is_gap: bool) -> Self:
        """From a mask, with the shape (rate, group), of the members that take part."""
        if is_gap:
            different = ~np.eye(members.shape[1], dtype=bool)
            members = members[:, :, None] & members[:, None, :] & different
        rate, *groups = np.nonzero(members)
        return cls(rates=rates, rate=rate, groups=np.array(groups))

    def __len__(self) -> int:
        return len(self.rate)

    @property
    def is_gap(self) -> bool:
        return len(self.groups) == 2

    @property
    def signs(self) -> np.ndarray:
        """Each term's sign, as a column."""
        return np.array([[1], [-1]] if self.is_gap else [[-1]])

    def only(self, chosen: np.ndarray | list[int]) -> Self:
        return replace(self, rate=self.rate[chosen], groups=self.groups[:, chosen])

    def signed_sum(self, values: np.ndarray) -> np.ndarray:
        """From (..., rate, group) values, those of each contrast."""
        return (self.signs * values[..., self.rate, self.groups]).sum(axis=-2)

    def plain_sum(self, values: np.ndarray) -> np.ndarray:
        """From (..., rate, group) values such as variances, the sum over each contrast's groups."""
        return values[..., self.rate, self.groups].sum(axis=-2)

    def members(self, groups: int) -> np.ndarray:
        """Which (rate, group) take part in any contrast."""
        members = np.zeros((len(self.rates), groups), bool)
        members[self.rate, self.groups] = True
        return members

    def by_seed(self, estimate: Estimate) -> np.ndarray:
        """The contrasts' values, with the shape (seed, contrast)."""
        values = np.stack([rate.pick(estimate.by_seed) for rate in self.rates], axis=1)
        return self.signed_sum(values)

    def greatest(self, estimate: Estimate) -> float:
        """The metric as a loss: the mean of each seed's greatest contrast."""
        return float(self.by_seed(estimate).max(axis=1).mean())

    def lower(self, estimate: Estimate, error_rate: float) -> np.ndarray:
        """A lower confidence bound for each contrast."""
        terms = estimate.proportions(self.rates)[self.rate, self.groups]
        if self.is_gap:
            return difference_lower(terms[0], terms[1], error_rate)
        return -terms[0].upper(error_rate)


def every_contrast(estimate: Estimate, rates: list[Rate], *, is_gap: bool) -> Contrasts:
    """The contrasts among all the groups that have a figure."""
    return Contrasts.among(rates, np.isfinite(estimate.proportions(rates).value), is_gap=is_gap)


def contrasts_to_judge(models: list[Estimate], every: Contrasts) -> list[Contrasts]:
    """The sets of contrasts that a verdict on these models may rest on, the fullest first.

    Little can be proved of a small cell, so it would block what the large ones show. Each set
    leaves out the cells below some size, except those that a model clearly serves worst.
    """
    measured = models[0].proportions(every.rates)
    subjects = np.where(np.isfinite(measured.value), measured.subjects, 0)

    sets: list[Contrasts] = []
    for fewest in _SIZES_TRIED:
        members = subjects >= fewest
        core = Contrasts.among(every.rates, members, is_gap=every.is_gap)
        if not len(core):
            break
        has_small_member = every.plain_sum(np.where(members, 0, 1)) > 0
        others = every.only(has_small_member)
        error_rate = ERROR_RATE / max(len(others), 1)  # Bonferroni
        for model in models:
            greatest = core.by_seed(model).mean(axis=0).max()
            clearly_worse = others.only(others.lower(model, error_rate) > greatest)
            members |= clearly_worse.members(groups=members.shape[1])
        contrasts = Contrasts.among(every.rates, members, is_gap=every.is_gap)
        if not sets or len(contrasts) < len(sets[-1]):
            sets.append(contrasts)
    return sets
