"""Which gaps the data support, whether a fix helped, and what the headline figures could hide."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from aadcache.analysis import frames
from aadcache.analysis.comparison import Comparison
from aadcache.analysis.entries import Entry
from aadcache.metrics.contrasts import FEWEST_JUDGED
from aadcache.metrics.disparities import Disparity, supported_disparities
from aadcache.metrics.estimates import Estimate
from aadcache.metrics.grouping import ACCURACY, FEWEST_SHOWN, Grouping, Rate
from aadcache.metrics.proportions import ERROR_RATE, difference_lower
from aadcache.metrics.verdicts import TOO_FEW
from aadcache.protocol.groups import empty_cells

Progress = Literal["helped", "narrowed a gap", "mixed", "hurt", "unclear", "untested"]

_MOST_NAMED = 2
_UNLIKE_SHARES = 0.05
"""From this difference in some class's share, two groups have different mixes of classes."""
_MAIN_SHARE = 0.7
"""The share of the allowed false alarms that the main attribute gets, if there are others."""
_FAR_BEHIND = 15
"""A worst cell is far behind if it is surely this many points below the overall accuracy."""
_NEAR_GUESSING = 0.98
"""A training loss of at least this share of a blind guess's shows that nothing was learned."""


@dataclass(frozen=True, kw_only=True)
class Gap:
    """How often the lead model is wrong in two groups, on the rows that `rate` counts."""

    grouping: Grouping
    rate: Rate
    worse: int
    better: int
    worse_errors: float
    better_errors: float
    is_sure: bool
    """Whether it is more than chance, allowing for the search over all rates and groups."""


def gaps(comparison: Comparison) -> list[Gap]:
    """The sure gaps across the attribute, best supported first, or else the widest that was seen.

    A sure gap across another attribute follows, if it is larger. The groupings share the allowed
    false alarms, so that more attributes raise no more.
    """
    main, *others = (comparison.estimate(comparison.lead, one) for one in comparison.groupings)
    error_rate = _main_error_rate(comparison)
    on_main = _in_errors(main, error_rate)[:_MOST_NAMED]
    # The gap between the two largest groups touches the most people.
    is_largest = np.isin(range(len(main.grouping.groups)), main.grouping.rows.sum(1).argsort()[-2:])
    on_main += _in_errors(main, error_rate, among=is_largest)[:1]

    found: list[Gap] = []
    for gap in (_as_gap(main.grouping, disparity) for disparity in on_main):
        if not any(_tell_the_same(gap, earlier) for earlier in found):
            found.append(gap)

    found = found or _widest_seen(main)

    elsewhere = [
        (disparity.at_least, _as_gap(estimate.grouping, disparity))
        for estimate in others
        for disparity in _in_errors(estimate, (ERROR_RATE - error_rate) / len(others))
        if not on_main or disparity.at_least > on_main[0].at_least
    ]
    if elsewhere:
        found.append(max(elsewhere, key=lambda pair: pair[0])[1])
    return found


def in_selection(comparison: Comparison) -> Disparity | None:
    """The largest sure disparity in how often the lead model predicts a class."""
    found = supported_disparities(
        comparison.estimate(comparison.lead), _main_error_rate(comparison)
    )
    return next((one for one in found if not one.is_in_errors), None)


def may_be_the_mix_of_classes(comparison: Comparison, gap: Gap) -> bool:
    """Whether groups are known to differ only in accuracy, and hold the classes unequally."""
    estimate = comparison.estimate(comparison.lead, gap.grouping)
    if gap.rate != ACCURACY or any(
        one.rate != ACCURACY for one in _in_errors(estimate, ERROR_RATE)
    ):
        return False
    rows = gap.grouping.rows[[gap.worse, gap.better]]
    first, second = rows / rows.sum(axis=1, keepdims=True)
    return bool(np.abs(first - second).max() >= _UNLIKE_SHARES)


def verdicts_on(comparison: Comparison, entry: Entry, reference: Entry) -> pd.DataFrame:
    """The rows of the verdicts on one pair of models, by metric."""
    every = frames.verdicts(comparison)
    is_of_pair = (every["model"] == entry.label) & (every["against"] == reference.label)
    return every[is_of_pair].set_index("metric")


def progress(verdicts: pd.DataFrame) -> Progress:
    """A gap also narrows if the best-served group loses. So only a better worst cell helps."""
    on_bias = verdicts.drop("accuracy")
    if (on_bias["note"] == TOO_FEW).all():
        return "untested"
    outcomes = set(on_bias["verdict"])
    if "worse" in outcomes:
        return "mixed" if "better" in outcomes else "hurt"
    if verdicts["verdict"]["worst_cell"] == "better":
        return "helped"
    return "narrowed a gap" if "better" in outcomes else "unclear"


def cells_that_lost(comparison: Comparison, entry: Entry, reference: Entry) -> np.ndarray:
    """The places in `frames.cells` of those whose errors have clearly risen, the surest first.

    The bound holds for all cells at once (Bonferroni). It treats the two models as independent,
    which is cautious for models that tend to fail on the same rows.
    """
    recalls = comparison.main.recalls
    before, after = (comparison.estimate(one).proportions(recalls) for one in (reference, entry))
    falls = difference_lower(before, after, ERROR_RATE / comparison.main.rows.size).T.ravel()
    lost = np.flatnonzero(falls > 0)
    return lost[np.argsort(-falls[lost])]


def with_cancelling_errors(comparison: Comparison) -> pd.DataFrame:
    """The summary's rows of the models whose DoB is low although their worst cell is far behind."""
    summary = frames.summary(comparison)
    behind = summary["accuracy"] - summary["worst_cell_high"]
    # Pairs are judged by their two error rates, which nobody expects to be alike.
    is_of_people = comparison.main.partner is None
    return summary[is_of_people & (behind > _FAR_BEHIND) & (summary["dob"] < behind / 4)]


def did_not_learn(entry: Entry) -> bool:
    """Whether some seed's training loss stayed where that of a blind guess lies."""
    for run in entry.runs:
        blind = sum(math.log(len(run.record.categories[name])) for name in run.task.targets)
        losses = run.record.curves.get("main", [])
        if len(losses) > 1 and not entry.is_own_method and losses[-1] >= _NEAR_GUESSING * blind:
            return True
    return False


def cells_without_training_rows(comparison: Comparison, entry: Entry) -> list[str]:
    """The cells in which no training row is known to lie. A run counts its first target's only."""
    task, present = entry.run.task, entry.run.split.train_cells
    if not task.attrs or not present or comparison.target != task.targets[0]:
        return []
    return empty_cells(comparison.main.groups, comparison.main.classes, present)


def small_cells(grouping: Grouping) -> tuple[list[str], list[str]]:
    """The cells that are too small for any figure, and those that are too small for a verdict."""

    def names(mask: np.ndarray) -> list[str]:
        return [
            f"({grouping.groups[row]}, {grouping.classes[one]})" for row, one in np.argwhere(mask)
        ]

    undefined = grouping.cell_subjects < FEWEST_SHOWN
    uncertain = ~undefined & (grouping.effective_cell_subjects < FEWEST_JUDGED)
    return names(undefined), names(uncertain)


def _main_error_rate(comparison: Comparison) -> float:
    return ERROR_RATE * _MAIN_SHARE if len(comparison.groupings) > 1 else ERROR_RATE


def _in_errors(
    estimate: Estimate, error_rate: float, among: np.ndarray | None = None
) -> list[Disparity]:
    """The accuracy on pairs of people only follows from how many of each kind were drawn."""
    of_pairs = estimate.grouping.partner is not None
    found = supported_disparities(estimate, error_rate, among)
    return [one for one in found if one.is_in_errors and not (of_pairs and one.rate == ACCURACY)]


def _as_gap(grouping: Grouping, disparity: Disparity) -> Gap:
    if disparity.rate.kind != "false_positive_rate":  # the other rates count right answers
        disparity = disparity.complement()
    return Gap(
        grouping=grouping,
        rate=disparity.rate,
        worse=disparity.higher_group,
        better=disparity.lower_group,
        worse_errors=disparity.higher,
        better_errors=disparity.lower,
        is_sure=True,
    )


def _tell_the_same(one: Gap, other: Gap) -> bool:
    """Overall errors add nothing where one class's errors tell of the same two groups."""
    same_groups = (one.worse, one.better) == (other.worse, other.better)
    return same_groups and (one.rate == other.rate or ACCURACY in (one.rate, other.rate))


def _widest_seen(estimate: Estimate) -> list[Gap]:
    """The widest gap in any class's errors. Tiny cells count only if there are no others."""
    grouping = estimate.grouping
    recalls = estimate.proportions(grouping.recalls)
    for fewest in (FEWEST_JUDGED, 0):
        errors = np.where(recalls.subjects >= fewest, 100 - recalls.value, np.nan)
        comparable = np.flatnonzero(np.isfinite(errors).sum(axis=1) > 1)
        if not len(comparable):
            continue
        widths = np.nanmax(errors[comparable], axis=1) - np.nanmin(errors[comparable], axis=1)
        class_ = int(comparable[widths.argmax()])
        worse, better = int(np.nanargmax(errors[class_])), int(np.nanargmin(errors[class_]))
        gap = Gap(
            grouping=grouping,
            rate=Rate("recall", class_),
            worse=worse,
            better=better,
            worse_errors=float(errors[class_, worse]),
            better_errors=float(errors[class_, better]),
            is_sure=False,
        )
        return [gap]
    return []
