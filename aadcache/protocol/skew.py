"""Thinning rows until a given share of each group is one class, which is its majority class.

With a share of 0.9, one group may end as 90% smiling, and another as 90% not smiling.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from aadcache.errors import AadcacheError
from aadcache.protocol import groups
from aadcache.protocol.settings import Task, plain
from aadcache.protocol.split import Allocation, Side

_TIE_BREAK = 1e-9
_NEVER = -1000.0
"""A group's lean towards a class is the class's share in it, less its share in all rows.
Where the group has no rows of the class, it is this."""


def thin(
    rows: pd.DataFrame, allocation: Allocation, task: Task, share: float, sides: Sequence[Side]
) -> None:
    """Leave out as few rows on these sides as give each group its share. Ungrouped rows stay."""
    group_of, group_names = groups.combine([rows[name] for name in task.attrs])
    target = rows[task.targets[0]]
    class_of = target.cat.codes.to_numpy(int)
    # The first rows of a pool are kept, so a stronger skew keeps a subset of the rare rows.
    pools = [allocation.shuffled(allocation.rows_on(side), "skew") for side in sides]
    pooled = np.concatenate(pools)
    grouped = pooled[group_of[pooled] >= 0]
    if not len(grouped):
        raise _impossible(share, "no training row has the attribute. Leave it out")

    surplus = np.zeros(len(rows), bool)
    for group, majority in _majority_classes(group_of[grouped], class_of[grouped], share).items():
        for pool in pools:
            members = pool[group_of[pool] == group]
            surplus[members[_surplus(class_of[members], majority, share)]] = True
    before = allocation.rows_on("train")
    allocation.leave_out(surplus, "to skew the groups")

    after = allocation.rows_on("train")
    if len(lost := np.setdiff1d(class_of[before], class_of[after])):
        name = target.cat.categories[lost[0]]
        raise _impossible(share, f"it leaves no training row of the class {name}. Lower it")
    for group, name in enumerate(group_names):
        if share < 1 and len(np.unique(class_of[after[group_of[after] == group]])) == 1:
            raise _impossible(
                share,
                f"the group {name} has too few training rows for that share. "
                "Lower it, or leave the group out with --keep",
            )


def _majority_classes(group_of: np.ndarray, class_of: np.ndarray, share: float) -> dict[int, int]:
    """For each group, the class that it leans towards.

    As many different classes as possible are used. On balanced rows, the groups take turns.
    """
    from scipy.optimize import linear_sum_assignment

    table = pd.crosstab(group_of, class_of)
    counts = table.to_numpy()
    group_count, class_count = counts.shape
    if share < 1 / class_count - _TIE_BREAK:
        raise _impossible(share, f"the largest of {class_count} classes has more. Raise it")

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


def _surplus(classes: np.ndarray, majority: int, share: float) -> np.ndarray:
    """The places of the rows to drop, given the class of each of one group's rows."""
    # Interleaving the classes keeps the proportions among the rare ones.
    by_class = pd.Series(classes).groupby(classes)
    relative_place = by_class.cumcount() / by_class.transform("size")
    order = np.argsort(relative_place.to_numpy(), kind="stable")
    common, rare = order[classes[order] == majority], order[classes[order] != majority]
    if not len(common) or not len(rare):
        return order[:0]  # none
    if len(common) <= share * len(classes):  # the majority class falls short, so drop rare rows
        wanted = round(len(common) * (1 - share) / share)
        return rare[wanted:]
    wanted = round(len(rare) * share / (1 - share))
    return common[max(wanted, 1) :]


def _impossible(share: float, reason: str) -> AadcacheError:
    return AadcacheError(f"--skew {plain(share)} is impossible here: {reason}.")
