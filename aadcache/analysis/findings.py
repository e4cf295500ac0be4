"""Which disparities the data support, and what the headline figures could hide."""

from dataclasses import dataclass

import numpy as np

from aadcache.analysis.comparison import Comparison
from aadcache.analysis.entries import Entry
from aadcache.metrics.bands import Bands
from aadcache.metrics.contrasts import FEWEST_JUDGED
from aadcache.metrics.disparities import Disparity, supported_disparities
from aadcache.metrics.estimates import Estimate
from aadcache.metrics.grouping import ACCURACY, FEWEST_SHOWN, Grouping
from aadcache.metrics.proportions import ERROR_RATE
from aadcache.metrics.rates import FigureName
from aadcache.protocol.groups import empty_cells
from aadcache.training.revisions import guesses_group

_MOST_NAMED = 2
_GAPS_IN_ERRORS: tuple[FigureName, ...] = ("accuracy_gap", "equalized_odds_gap")
_GAPS_IN_ERRORS_OF_PAIRS: tuple[FigureName, ...] = ("equalized_odds_gap",)
_UNLIKE_SHARES = 0.05
"""From this difference in some class's share, two groups have different mixes of classes."""
_MAIN_SHARE = 0.7
"""The share of the allowed false alarms that the main attribute gets, if there are others."""
_FAR_BEHIND = 15
"""A worst cell is far behind if it is surely this many points below the overall accuracy."""
_MOST_MODELS_CHECKED = 12
_TOLD_THE_GROUP = "told each row's true group"
"""What the record of a user's estimator says, if its `predict` takes the groups."""


@dataclass(frozen=True, kw_only=True)
class OtherAttribute:
    grouping: Grouping
    disparity: Disparity


@dataclass(frozen=True, kw_only=True)
class Disparities:
    """What the data support about the lead model. All but the last are across `attrs`."""

    in_errors: list[Disparity]
    """The largest disparities in error rates, largest first."""
    is_suggestive: bool
    """Whether a gap in errors has an interval that excludes 0, which is a weaker standard."""
    between_largest_groups: Disparity | None
    """The one that touches the most people, unless it is in `in_errors`."""
    in_selection: Disparity | None
    """The largest disparity in how often a class is predicted."""
    larger_elsewhere: OtherAttribute | None
    """A disparity in errors across another attribute, if it is larger than all of `in_errors`."""


@dataclass(frozen=True, kw_only=True)
class SmallCells:
    """Each cell is a pair of names: its group's and its class's."""

    undefined: list[tuple[str, str]]
    """Too small for any figure."""
    uncertain: list[tuple[str, str]]
    """Large enough for a figure, but too small for a verdict."""


def disparities(comparison: Comparison) -> Disparities:
    """The groupings share the allowed false alarms, so that more attributes raise no more."""
    main, *others = (comparison.estimate(comparison.lead, one) for one in comparison.groupings)
    main_error_rate = ERROR_RATE * _MAIN_SHARE if others else ERROR_RATE

    found = supported_disparities(main, main_error_rate)
    in_errors = [one for one in found if _is_about_errors(one, main)][:_MOST_NAMED]
    in_selection = [one for one in found if not one.is_in_errors]

    between_largest = _between_largest_groups(main, main_error_rate) if in_errors else None
    largest = in_errors[0].at_least if in_errors else 0.0
    gaps = _GAPS_IN_ERRORS if main.grouping.partner is None else _GAPS_IN_ERRORS_OF_PAIRS
    return Disparities(
        in_errors=in_errors,
        is_suggestive=any(main.intervals[name][0] > 0 for name in gaps),
        between_largest_groups=None if between_largest in in_errors else between_largest,
        in_selection=in_selection[0] if in_selection else None,
        larger_elsewhere=_larger_elsewhere(others, ERROR_RATE - main_error_rate, largest),
    )


def may_be_the_mix_of_classes(found: Disparities, grouping: Grouping) -> bool:
    """Whether groups are known to differ only in accuracy, and hold the classes unequally."""
    if [disparity.rate for disparity in found.in_errors] != [ACCURACY]:
        return False
    (disparity,) = found.in_errors
    rows = grouping.rows[[disparity.higher_group, disparity.lower_group]]
    first, second = rows / rows.sum(axis=1, keepdims=True)
    return bool(np.abs(first - second).max() >= _UNLIKE_SHARES)


def models_with_cancelling_errors(comparison: Comparison) -> list[Entry]:
    """The models whose DoB is low although their worst cell is far behind."""
    if comparison.main.partner is not None:
        return []  # pairs are judged by their two error rates, which nobody expects to be alike
    found = []
    for entry in comparison.selected[:_MOST_MODELS_CHECKED]:
        estimate = comparison.estimate(entry)
        _, worst_cell_at_most = estimate.intervals["worst_cell"]
        behind = estimate.figures["accuracy"] - worst_cell_at_most
        if behind > _FAR_BEHIND and estimate.figures["dob"] < behind / 4:
            found.append(entry)
    return found


def constant_models(comparison: Comparison) -> list[Entry]:
    """The models that predict the same class for every row, with each of their seeds."""
    return [entry for entry in comparison.selected if not np.ptp(entry.predictions, axis=1).any()]


def models_told_the_group(comparison: Comparison) -> list[Entry]:
    return [
        entry
        for entry in comparison.selected
        if entry.runs and _TOLD_THE_GROUP in entry.run.record.choice
    ]


def models_that_guess_the_group(comparison: Comparison) -> list[Entry]:
    return [entry for entry in comparison.selected if any(map(guesses_group, entry.runs))]


def unconverged_models(comparison: Comparison) -> list[Entry]:
    return [
        entry
        for entry in comparison.selected
        if not all(run.record.converged for run in entry.runs)
    ]


def cells_without_training_rows(comparison: Comparison, entry: Entry) -> list[str]:
    """The cells in which no training row is known to lie. A run counts its first target's only."""
    task, present = entry.run.task, entry.run.split.train_cells
    if not task.attrs or not present or comparison.target != task.targets[0]:
        return []
    return empty_cells(comparison.main.groups, comparison.main.classes, present)


def bands_that_explain_the_gap(comparison: Comparison) -> Bands | None:
    """The lead model's bands, if its gap largely goes away inside them."""
    bands = comparison.bands.get(comparison.lead)
    return bands if bands and bands.vanishes else None


def small_cells(grouping: Grouping) -> SmallCells:
    def names(mask: np.ndarray) -> list[tuple[str, str]]:
        places = np.argwhere(mask)
        return [(grouping.groups[group], grouping.classes[class_]) for group, class_ in places]

    undefined = grouping.cell_subjects < FEWEST_SHOWN
    uncertain = ~undefined & (grouping.effective_cell_subjects < FEWEST_JUDGED)
    return SmallCells(undefined=names(undefined), uncertain=names(uncertain))


def _is_about_errors(disparity: Disparity, estimate: Estimate) -> bool:
    """The accuracy on pairs of people follows from how many pairs of each kind were drawn."""
    if disparity.rate == ACCURACY:
        return estimate.grouping.partner is None
    return disparity.is_in_errors


def _between_largest_groups(estimate: Estimate, error_rate: float) -> Disparity | None:
    sizes = estimate.grouping.rows.sum(axis=1)
    is_among_largest = np.zeros(len(sizes), bool)
    is_among_largest[np.argsort(sizes)[-2:]] = True
    for disparity in supported_disparities(estimate, error_rate, among=is_among_largest):
        if _is_about_errors(disparity, estimate):
            return disparity
    return None


def _larger_elsewhere(
    estimates: list[Estimate], error_rate: float, size_to_beat: float
) -> OtherAttribute | None:
    """The estimates share `error_rate` evenly."""
    found = None
    for estimate in estimates:
        for disparity in supported_disparities(estimate, error_rate / len(estimates)):
            if _is_about_errors(disparity, estimate) and disparity.at_least > size_to_beat:
                size_to_beat = disparity.at_least
                found = OtherAttribute(grouping=estimate.grouping, disparity=disparity)
    return found
