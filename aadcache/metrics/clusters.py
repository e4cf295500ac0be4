"""Test rows gathered by subject. One subject's rows tend to be right or wrong together."""

from dataclasses import dataclass
from typing import Self

import numpy as np


@dataclass(frozen=True, kw_only=True)
class Clusters:
    """A cluster is one subject's rows within one group.

    The clusters are taken to be independent. A subject who is in two groups, as one is at two
    ages, only makes the groups more alike, so a difference between groups is judged cautiously.
    """

    of_row: np.ndarray
    """Each row's cluster."""
    group: np.ndarray
    """Each cluster's group. Rows of unknown group have the number after the last group's."""
    groups: int

    @classmethod
    def of(cls, subject: np.ndarray, group: np.ndarray, groups: int) -> Self:
        """From each row's subject and group, where -1 is an unknown group."""
        group = np.where(group < 0, groups, group)
        pairs, of_row = np.unique(subject * (groups + 1) + group, return_inverse=True)
        return cls(of_row=of_row, group=pairs % (groups + 1), groups=groups)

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
        """
        concentration = self.sum_by_group(self.shares(self.sum_rows(weights)) ** 2)
        effective = np.divide(1, concentration, out=np.zeros(self.groups), where=concentration > 0)
        return effective.round(6)  # so that ten equal subjects are not 9.999...

    def heavy_share(self, weights: np.ndarray) -> np.ndarray:
        """In each group, the share of the rows that one of its influential subjects holds.

        This is the subjects' mean share, with each weighted by its part in the variance.
        """
        shares = self.shares(self.sum_rows(weights))
        squares, cubes = self.sum_by_group(shares**2), self.sum_by_group(shares**3)
        return np.divide(cubes, squares, out=np.ones(self.groups), where=squares > 0)

    def residuals(self, weights: np.ndarray, outcomes: np.ndarray) -> np.ndarray:
        """How far each cluster pulls its group's weighted mean of the outcomes.

        A group's sum of their squares is the cluster-robust variance of that mean. A large cluster
        draws the mean towards itself, which the HC2 correction makes up for.
        """
        sizes = self.sum_rows(weights)
        totals = self.sum_rows(weights * outcomes)
        group_sizes = np.bincount(self.group, sizes).clip(min=1e-12)[self.group]
        group_means = np.bincount(self.group, totals)[self.group] / group_sizes
        pulls = (totals - group_means * sizes) / group_sizes
        leverage = sizes / group_sizes
        return pulls / np.sqrt((1 - leverage).clip(min=1e-6))
