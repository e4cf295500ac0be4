"""Whether a fix helped, and what the headline figures could hide.

A *cell* is one group's rows of one class. A gap is *sure* if its lower bound is above zero.
"""

import math
from typing import Literal

import numpy as np
import pandas as pd

from aadcache.analysis import frames
from aadcache.analysis.comparison import Comparison, Entry
from aadcache.metrics.disparities import (
    Gap,
    main_alpha,
    sure_gaps,
    sure_gaps_in_errors,
)
from aadcache.metrics.grouping import ACCURACY, FEWEST_SHOWN, Grouping
from aadcache.metrics.proportions import ALPHA, difference_lower
from aadcache.metrics.verdicts import FEWEST_JUDGED, TOO_FEW
from aadcache.protocol.groups import empty_cells

Progress = Literal["helped", "narrowed a gap", "mixed", "hurt", "unclear", "untested"]

_UNLIKE_SHARES = 0.05
"""From this difference in some class's share, two groups have different mixes of classes."""
_FAR_BEHIND = 15
"""A worst cell is far behind if it is surely this many points below the overall accuracy."""
_NEAR_GUESSING = 0.98
"""A training loss of at least this share of a blind guess's shows that nothing was learned."""


def in_selection(comparison: Comparison) -> Gap | None:
    """The largest sure disparity in how often the selected model predicts a class."""
    alpha = main_alpha(len(comparison.groupings))
    found = sure_gaps(comparison.estimate(comparison.selected_model), alpha)
    return next((one for one in found if not one.is_in_errors), None)


def may_be_the_mix_of_classes(comparison: Comparison, gap: Gap) -> bool:
    """Whether groups are known to differ only in accuracy, and hold the classes unequally."""
    if gap.rate != ACCURACY:
        return False
    estimate = comparison.estimate(comparison.selected_model, gap.grouping)
    if any(one.rate != ACCURACY for one in sure_gaps_in_errors(estimate, ALPHA)):
        return False
    rows = gap.grouping.rows[[gap.higher_group, gap.lower_group]]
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
    falls = difference_lower(before, after, ALPHA / comparison.main.rows.size).T.ravel()
    lost = np.flatnonzero(falls > 0)
    return lost[np.argsort(-falls[lost])]


def with_cancelling_errors(comparison: Comparison) -> pd.DataFrame:
    """The summary's rows of the models whose DoB is low although their worst cell is far behind."""
    summary = frames.summary(comparison)
    behind = summary["accuracy"] - summary["worst_cell_high"]
    # Pairs are judged by their two error rates, which nobody expects to be alike.
    is_of_people = comparison.main.partner is None
    has_low_dob = summary["dob"] < behind / 4  # DoB is the spread of the groups' accuracies
    return summary[is_of_people & (behind > _FAR_BEHIND) & has_low_dob]


def did_not_learn(entry: Entry) -> bool:
    """Whether some seed's training loss stayed where that of a blind guess lies."""
    for run in entry.runs:
        blind_loss = sum(math.log(len(run.record.categories[name])) for name in run.task.targets)
        losses = run.record.curves.get("main", [])
        can_tell = len(losses) > 1 and not entry.is_own_method
        if can_tell and losses[-1] >= _NEAR_GUESSING * blind_loss:
            return True
    return False


def cells_without_training_rows(comparison: Comparison, entry: Entry) -> list[str]:
    """The cells in which no training row is known to lie. A run counts its first target's only."""
    task, present = entry.run.task, entry.run.split.train_cells
    if not entry.run.tested_attrs or not present or comparison.target != task.targets[0]:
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
