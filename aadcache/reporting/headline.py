"""The paragraphs that open a comparison: how well the lead model does, and for whom it does not."""

import numpy as np

from aadcache.analysis import findings
from aadcache.analysis.comparison import Comparison
from aadcache.metrics.disparities import Disparity
from aadcache.metrics.estimates import Estimate
from aadcache.metrics.grouping import Grouping, Rate
from aadcache.metrics.rates import FigureName
from aadcache.reporting import gains
from aadcache.reporting.numbers import number, ranged

_GAPS: dict[FigureName, str] = {
    "equalized_odds_gap": "equalised-odds (EO) gap",
    "demographic_parity_gap": "demographic-parity (DP) gap",
}


def paragraphs(comparison: Comparison) -> list[str]:
    """First how the lead model does, then how the featured models compare with others."""
    found = findings.disparities(comparison)
    sentences = [_accuracy(comparison), *_across_main_attribute(comparison, found)]
    other = found.larger_elsewhere
    if other:
        described = _in_errors(other.disparity, other.grouping, comparison.positive)
        sentences.append(f"Across {other.grouping.name}, {described}.")
    return [" ".join(sentences), *gains.paragraphs(comparison)]


def _accuracy(comparison: Comparison) -> str:
    label, estimate = comparison.lead.label, comparison.estimate(comparison.lead)
    accuracy, worst_cell = estimate.figures["accuracy"], estimate.figures["worst_cell"]
    if np.isnan(accuracy):
        return f"{label} has too few test subjects for any figure."
    overall = f"{label} predicts {comparison.target} with {number(accuracy)}% accuracy"
    if np.isnan(worst_cell):
        return f"{overall}."
    low, high = estimate.intervals["worst_cell"]
    worst = "cell" if comparison.attrs else "class"
    name = estimate.worst_cell_name
    if not comparison.attrs:
        name = name.removeprefix("all, ")
    return (
        f"{overall}, and {number(worst_cell)}% in its worst {worst} "
        f"({name}; 95% interval {number(low)} to {number(high)})."
    )


def _across_main_attribute(comparison: Comparison, found: findings.Disparities) -> list[str]:
    if not comparison.attrs:
        return ["It was fitted with no attribute, so each class counts as a cell."]
    grouping, positive = comparison.main, comparison.positive
    estimate = comparison.estimate(comparison.lead)
    if np.isnan(estimate.figures["accuracy_gap"]):
        return [f"Too few groups of {grouping.name} have test subjects to measure a gap."]

    sentences = []
    if found.in_errors:
        largest, *others = (_in_errors(one, grouping, positive) for one in found.in_errors)
        sentences.append(
            f"Across {grouping.name}, the largest disparity in errors that the data support: "
            f"{largest}."
        )
        sentences += [f"Also, {described}." for described in others]
    elif found.is_suggestive:
        sentences.append(
            f"Errors may well differ across {grouping.name}: a gap's interval excludes 0, though "
            "no pair of groups stands out once every rate has been searched."
        )
    else:
        sentences.append(
            f"These test rows cannot tell whether errors differ across {grouping.name}, "
            "and do not show that they are equal."
        )
    if found.between_largest_groups:
        described = _in_errors(found.between_largest_groups, grouping, positive)
        sentences.append(f"Between the two largest groups, {described}.")
    if found.in_selection:
        sentences.append(_in_selection(found.in_selection, grouping, positive))
    return [*sentences, *_gaps(estimate)]


def _in_errors(disparity: Disparity, grouping: Grouping, positive: int | None) -> str:
    """Word a disparity as an error rate in two groups, with the worse group first."""
    if disparity.rate.kind != "false_positive_rate":  # the other rates count right answers
        disparity = disparity.complement()
    worse_rate, better_rate = _percents(disparity.higher, disparity.lower)
    return (
        f"{_name_of_errors(disparity.rate, grouping, positive)} are "
        f"{worse_rate} in {grouping.groups[disparity.higher_group]} and "
        f"{better_rate} in {grouping.groups[disparity.lower_group]}, "
        f"at least {number(disparity.at_least)} points apart"
    )


def _name_of_errors(rate: Rate, grouping: Grouping, positive: int | None) -> str:
    if rate.kind == "accuracy":
        return "errors"
    if rate.kind == "false_positive_rate":
        return f"false positives for {grouping.classes[rate.class_]}"
    if positive is None:
        return f"errors on the class {grouping.classes[rate.class_]}"
    return "false negatives" if rate.class_ == positive else "false positives"


def _in_selection(disparity: Disparity, grouping: Grouping, positive: int | None) -> str:
    """Of two classes, the sentence is about the positive one."""
    class_ = disparity.rate.class_
    if len(grouping.classes) == 2 and positive is not None and class_ != positive:
        class_, disparity = positive, disparity.complement()

    higher, lower = disparity.higher_group, disparity.lower_group
    true_rows = grouping.rows[[higher, lower]]
    true_shares = 100 * true_rows[:, class_] / true_rows.sum(axis=1)
    true_higher, true_lower = _percents(*true_shares)
    predicted_higher, predicted_lower = _percents(disparity.higher, disparity.lower)
    return (
        f"It predicts the class {grouping.classes[class_]} for {predicted_higher} of "
        f"{grouping.groups[higher]} and {predicted_lower} of {grouping.groups[lower]}, "
        f"where the true shares are {true_higher} and {true_lower}."
    )


def _percents(first: float, second: float) -> tuple[str, str]:
    """Rates that lie far apart read best without decimals."""
    digits = 0 if abs(first - second) >= 10 else 1
    return f"{number(first, digits)}%", f"{number(second, digits)}%"


def _gaps(estimate: Estimate) -> list[str]:
    """One sentence on the gaps that are defined, or none."""
    clauses = []
    for name, words in _GAPS.items():
        gap = estimate.figures[name]
        if np.isfinite(gap):
            clauses.append(f"{words} is {ranged(gap, *estimate.intervals[name])} points")
    if not clauses:
        return []
    return [f"The {', and the '.join(clauses)}."]
