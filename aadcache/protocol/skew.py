"""Thinning rows until a given share of each group is one class, which is its majority class."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from aadcache.errors import AadcacheError
from aadcache.protocol import groups
from aadcache.protocol.settings import plain

_TIE_BREAK = 1e-9
_NEVER = -1000.0
"""The lean of a group towards a class of which it has no rows."""


@dataclass(frozen=True, kw_only=True)
class Skew:
    """Each array has an entry for every row of the labels."""

    share: float
    group: np.ndarray
    """A row with -1 has no group, and is never dropped."""
    group_names: list[str]
    label: np.ndarray
    class_names: list[str]
    keys: np.ndarray
    """Rows with low keys are kept first, so a stronger skew keeps a subset of the rare rows."""

    @classmethod
    def of(cls, share: float, target: pd.Series, attrs: list[pd.Series], keys: np.ndarray) -> Self:
        group, group_names = groups.combine(attrs)
        return cls(
            share=share,
            group=group,
            group_names=group_names,
            label=target.cat.codes.to_numpy(int),
            class_names=target.cat.categories.tolist(),
            keys=keys,
        )

    def majority_classes(self, rows: np.ndarray) -> dict[int, int]:
        """For each group among these rows, the class that it leans towards.

        As many different classes as possible are used. On balanced rows, the groups take turns.
        """
        from scipy.optimize import linear_sum_assignment

        rows = rows[self.group[rows] >= 0]
        if not len(rows):
            raise self._impossible("no training row has the attribute. Leave it out")
        table = pd.crosstab(self.group[rows], self.label[rows])
        counts = table.to_numpy()
        group_count, class_count = counts.shape
        if self.share < 1 / class_count - _TIE_BREAK:
            raise self._impossible(f"the largest of {class_count} classes has more. Raise it")

        share_in_group = counts / counts.sum(axis=1, keepdims=True)
        lean = share_in_group - counts.sum(axis=0) / counts.sum()
        turns = np.arange(group_count)
        lean[turns, turns % class_count] += _TIE_BREAK
        lean[counts == 0] = _NEVER

        chosen = lean.argmax(axis=1)
        for group, class_ in zip(*linear_sum_assignment(lean, maximize=True), strict=True):
            if counts[group, class_]:
                chosen[group] = class_
        return dict(zip(table.index, table.columns[chosen], strict=True))

    def surplus(self, rows: np.ndarray, majority: dict[int, int]) -> np.ndarray:
        """Which of all rows to drop: as few of these as give each group its share."""
        dropped = np.zeros(len(self.group), bool)
        for group, class_ in majority.items():
            of_group = self._in_keeping_order(rows[self.group[rows] == group])
            common = of_group[self.label[of_group] == class_]
            rare = of_group[self.label[of_group] != class_]
            if not len(common) or not len(rare):
                continue
            if len(common) <= self.share * len(of_group):
                wanted = round(len(common) * (1 - self.share) / self.share)
                dropped[rare[wanted:]] = True
            else:
                wanted = round(len(rare) * self.share / (1 - self.share))
                dropped[common[max(wanted, 1) :]] = True
        return dropped

    def check(self, before: np.ndarray, after: np.ndarray) -> None:
        """Refuse training rows that lost a class in thinning, or could not reach the share."""
        lost = np.setdiff1d(self.label[before], self.label[after])
        if len(lost):
            name = self.class_names[lost[0]]
            raise self._impossible(f"it leaves no training row of the class {name}. Lower it")
        if self.share == 1:
            return
        for group, name in enumerate(self.group_names):
            classes = np.unique(self.label[after[self.group[after] == group]])
            if len(classes) == 1:
                raise self._impossible(
                    f"the group {name} has too few training rows for that share. "
                    "Lower it, or leave the group out with --keep"
                )

    def _in_keeping_order(self, rows: np.ndarray) -> np.ndarray:
        """Shuffled, with the classes interleaved so that thinning keeps their proportions."""
        shuffled = rows[np.argsort(self.keys[rows], kind="stable")]
        by_class = pd.Series(shuffled).groupby(self.label[shuffled])
        relative_place = by_class.cumcount() / by_class.transform("size")
        return shuffled[np.argsort(relative_place.to_numpy(), kind="stable")]

    def _impossible(self, reason: str) -> AadcacheError:
        return AadcacheError(f"--skew {plain(self.share)} is impossible here: {reason}.")
