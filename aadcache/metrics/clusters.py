"""Test rows gathered by subject. One subject's rows tend to be right or wrong together.

A row may show a pair of people, as in face verification. It then depends on every row that shows
either of them, which is known as dyadic dependence. One person alone is the pair of that person
with themselves, so the same formulas serve both kinds of row.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np


@dataclass(frozen=True, kw_only=True)
class Clusters:
    """A cluster is the rows within one group that show the same subject, or the same two.

    Clusters with nobody in common are taken to be independent, and so are groups. A subject who is
    in two groups, as one is at two ages, only makes the groups more alike, so a difference between
    groups is judged cautiously.
    """

    of_row: np.ndarray
    """Each row's cluster."""
    first: np.ndarray
    second: np.ndarray
    """Each cluster's two members, who may be the same. A member is one subject in one group."""
    group_of_member: np.ndarray
    """Rows of unknown group have the number after the last group's."""
    groups: int

    @classmethod
    def of(
        cls, subject: np.ndarray, group: np.ndarray, groups: int, partner: np.ndarray | None = None
    ) -> Self:
        """From each row's subject and group, where -1 is an unknown group.

        `partner` is each row's second subject, if the rows are pairs.
        """
        group = np.where(group < 0, groups, group)
        people = np.stack([subject] if partner is None else [subject, partner])
        members, members_of_row = np.unique(people * (groups + 1) + group, return_inverse=True)
        members_of_row = members_of_row.reshape(people.shape)

        # The order of a pair's two people does not matter.
        pair_of_row = members_of_row.min(axis=0) * len(members) + members_of_row.max(axis=0)
        pairs, of_row = np.unique(pair_of_row, return_inverse=True)
        first, second = np.divmod(pairs, len(members))
        return cls(
            of_row=of_row,
            first=first,
            second=second,
            group_of_member=members % (groups + 1),
            groups=groups,
        )

    @cached_property
    def group(self) -> np.ndarray:
        """Each cluster's group."""
        return self.group_of_member[self.first]

    def sum_rows(self, values: np.ndarray) -> np.ndarray:
        """From a value for each row, a total for each cluster."""
        return np.bincount(self.of_row, values, minlength=len(self.group))

    def sum_by_group(self, values: np.ndarray) -> np.ndarray:
        """From a value for each cluster, a total for each known group."""
        return np.bincount(self.group, values, minlength=self.groups + 1)[:-1]

    def shares(self, totals: np.ndarray) -> np.ndarray:
        """Each cluster's share of its group's total, or 0 where that total is 0."""
        of_group = np.bincount(self.group, totals)[self.group]
        return np.divide(totals, of_group, out=np.zeros(len(totals)), where=of_group > 0)

    def effective_subjects(self, weights: np.ndarray) -> np.ndarray:
        """Kish's effective number of subjects in each group, from a weight for each row.

        It is the plain number if all have equally many rows, and near 3 if three hold most rows.
        Pairs count for as many as could be drawn with nobody in common: half of the people if all
        meet all, and one if the same person is in every pair.
        """
        shares = self.shares(self.sum_rows(weights))
        concentration = self.sum_by_group(shares * self._share_of_busier_member(shares))
        effective = np.divide(1, concentration, out=np.zeros(self.groups), where=concentration > 0)
        return effective.round(6)  # so that ten equal subjects are not 9.999...

    def heavy_share(self, weights: np.ndarray) -> np.ndarray:
        """In each group, the share of the rows that one of its influential clusters holds.

        This is the clusters' mean share, with each weighted by its part in the variance.
        """
        shares = self.shares(self.sum_rows(weights))
        squares, cubes = self.sum_by_group(shares**2), self.sum_by_group(shares**3)
        return np.divide(cubes, squares, out=np.ones(self.groups), where=squares > 0)

    def residuals(self, weights: np.ndarray, outcomes: np.ndarray) -> np.ndarray:
        """How far each cluster pulls its group's weighted mean of the outcomes.

        Their `variance` is the cluster-robust variance of that mean. A subject with many rows
        draws the mean towards itself, which the HC2 correction makes up for.
        """
        sizes = self.sum_rows(weights)
        totals = self.sum_rows(weights * outcomes)
        group_sizes = np.bincount(self.group, sizes).clip(min=1e-12)[self.group]
        group_means = np.bincount(self.group, totals)[self.group] / group_sizes
        pulls = (totals - group_means * sizes) / group_sizes
        leverage = self._share_of_busier_member(sizes / group_sizes)
        return pulls / np.sqrt((1 - leverage).clip(min=1e-6))

    def variance(self, residuals: np.ndarray) -> np.ndarray:
        """For each group, the variance of the mean that has these residuals."""
        return self.covariances(residuals, residuals).max(axis=0)

    def covariances(self, residuals: np.ndarray, others: np.ndarray) -> np.ndarray:
        """Two estimates of the covariance of two means, with the shape (estimate, group).

        The first takes all clusters as independent. The second is dyadic-robust: it adds the
        products of any two clusters that share a person. With few people it can come out too low,
        or even negative, so a variance is the greater of the two. Without pairs they are equal.
        """
        products = residuals * others
        of_members = self._sum_by_member(residuals) * self._sum_by_member(others)
        by_member = np.bincount(self.group_of_member, of_members, minlength=self.groups + 1)[:-1]
        counted_twice = self.sum_by_group(products * self._has_two_members)
        return np.stack([self.sum_by_group(products), by_member - counted_twice])

    @cached_property
    def _has_two_members(self) -> np.ndarray:
        return self.first != self.second

    def _sum_by_member(self, values: np.ndarray) -> np.ndarray:
        """From a value for each cluster, each member's total over the clusters that they are in."""
        members = len(self.group_of_member)
        as_first = np.bincount(self.first, values, minlength=members)
        as_second = np.bincount(self.second, values * self._has_two_members, minlength=members)
        return as_first + as_second

    def _share_of_busier_member(self, shares: np.ndarray) -> np.ndarray:
        """From each cluster's share, that of all the clusters that its busier member is in."""
        of_member = self._sum_by_member(shares)
        return np.maximum(of_member[self.first], of_member[self.second])
