"""Who is served worst, and is that real?"""

from dataclasses import dataclass

import numpy as np

from aadcache.analysis import error_rates, findings
from aadcache.analysis.comparison import Comparison
from aadcache.analysis.error_rates import ErrorRate
from aadcache.analysis.pooling import group_by
from aadcache.metrics.disparities import Disparity
from aadcache.metrics.grouping import ACCURACY, Grouping, Rate
from aadcache.reporting.blocks import Answer
from aadcache.reporting.numbers import between, number, percent
from aadcache.reporting.opening import names

_WHO = "Who is served worst?"
_REAL = "Is that real?"


@dataclass(frozen=True)
class Gap:
    """A disparity that the data support, as error rates. So its higher group is the worse off."""

    grouping: Grouping
    errors: Disparity


def answers(comparison: Comparison) -> list[Answer]:
    found = findings.disparities(comparison)
    gaps = gaps_to_name(comparison, found)
    worst = error_rates.in_worst_cell(comparison.estimate(comparison.lead))
    if gaps:
        return [_who_by_gaps(comparison, gaps, worst), _real_gaps(comparison, gaps, found)]

    about_worst = [_worst_cell(comparison, worst)] if worst else []
    if not comparison.attrs:
        reason = "The model was fitted with no attribute, so there are no groups to compare."
    elif np.isnan(comparison.estimate(comparison.lead).figures["accuracy_gap"]):
        reason = f"Too few groups of {comparison.main.name} have test subjects to measure a gap."
    else:
        who = Answer(_WHO, "No group stands out clearly.", [*_ranges(comparison), *about_worst])
        return [who, _unproved(comparison, found.is_suggestive)]
    return [
        Answer(_WHO, "Not known.", [reason, *about_worst], "open"),
        Answer(
            _REAL, "Nothing was tested.", ["The model may still serve some group badly."], "open"
        ),
    ]


def gaps_to_name(comparison: Comparison, found: findings.Disparities) -> list[Gap]:
    """Overall errors are left out where one class's errors already tell of the same two groups."""
    disparities = list(found.in_errors)
    if found.between_largest_groups:
        disparities.append(found.between_largest_groups)

    gaps: list[Gap] = []
    for disparity in map(_in_errors, disparities):
        if not any(_tell_the_same(disparity, gap.errors) for gap in gaps):
            gaps.append(Gap(comparison.main, disparity))
    if found.larger_elsewhere:
        elsewhere = found.larger_elsewhere
        gaps.append(Gap(elsewhere.grouping, _in_errors(elsewhere.disparity)))
    return gaps


def _in_errors(disparity: Disparity) -> Disparity:
    if disparity.rate.kind == "false_positive_rate":
        return disparity
    return disparity.complement()  # the other rates count right answers


def _tell_the_same(one: Disparity, other: Disparity) -> bool:
    same_groups = (one.higher_group, one.lower_group) == (other.higher_group, other.lower_group)
    return same_groups and ACCURACY in (one.rate, other.rate)


def _who_by_gaps(comparison: Comparison, gaps: list[Gap], worst: ErrorRate | None) -> Answer:
    by_rate = group_by(gaps, lambda gap: (gap.grouping.name, gap.errors.rate))
    sentences = [_one_rate(comparison, same_rate) for same_rate in by_rate]
    if worst:
        sentences.append(_worst_cell(comparison, worst))
    widest = [same_rate[0] for same_rate in by_rate]
    return Answer(_WHO, _worst_served(comparison, widest, worst), sentences)


def _worst_served(comparison: Comparison, gaps: list[Gap], worst: ErrorRate | None) -> str:
    """A sentence for the main attribute, and one for another that has a larger gap."""
    sentences = []
    for same_grouping in group_by(gaps, lambda gap: gap.grouping.name):
        grouping = same_grouping[0].grouping
        rate_of_group: dict[str, Rate] = {}
        for gap in same_grouping:
            group = names.group(comparison, gap.errors.higher_group, grouping)
            rate_of_group.setdefault(group, gap.errors.rate)
        # A cell that surely fares worse than any of those must not go unnamed.
        highest = max(gap.errors.higher for gap in same_grouping)
        if grouping is comparison.main and worst and worst.low > highest:
            rate_of_group.setdefault(names.group(comparison, worst.group), worst.rate)
        sentences.append(_groups_and_mistakes(comparison, rate_of_group))
    return " Also: ".join(sentences)


def _groups_and_mistakes(comparison: Comparison, rate_of_group: dict[str, Rate]) -> str:
    """Different groups can suffer from different mistakes, and then each is named with its own."""
    first_rate, *other_rates = dict.fromkeys(rate_of_group.values())
    if other_rates:
        clauses = [
            f"{group} in {names.mistakes(comparison, rate)}"
            for group, rate in rate_of_group.items()
        ]
        return f"It depends on the mistake: {names.joined(clauses)}."
    noun = "group" if len(rate_of_group) == 1 else "groups"
    groups = f"The {names.joined(list(rate_of_group))} {noun}"
    if first_rate == ACCURACY:
        return f"{groups}."
    return f"{groups}, when {names.condition(comparison, first_rate)}."


def _one_rate(comparison: Comparison, gaps: list[Gap]) -> str:
    """One sentence with a rate in every group that these gaps are about."""
    grouping, rate = gaps[0].grouping, gaps[0].errors.rate
    errors_of_group = {}
    for gap in gaps:
        errors_of_group[gap.errors.higher_group] = gap.errors.higher
        errors_of_group[gap.errors.lower_group] = gap.errors.lower
    (worst_group, worst_errors), *rest = errors_of_group.items()
    others = [
        f"{percent(errors)} for {names.group(comparison, group, grouping)}"
        for group, errors in rest
    ]
    how_often = (
        f"{percent(worst_errors)} of the time for "
        f"{names.group(comparison, worst_group, grouping)}, against {names.joined(others)}"
    )
    if rate == ACCURACY:
        return f"The model is wrong {how_often}."
    when = f"When {names.condition(comparison, rate)}"
    if rate.kind == "false_positive_rate":
        return f"{when}, the model says that it is {how_often}."
    term = names.usual_term(comparison, rate)
    if term:
        how_often += f" ({term})"
    return f"{when}, the model is wrong {how_often}."


def _worst_cell(comparison: Comparison, worst: ErrorRate) -> str:
    subject = "Its worst class"
    if comparison.attrs:
        subject = "Its worst cell (one group with one true class)"
    return (
        f"{subject} is {names.cell(comparison, worst)}: wrong on {percent(worst.value)} of "
        f"{worst.rows:,} {names.rows(comparison)}. "
        f"The true rate is probably {between(worst.low, worst.high)}%."
    )


def _ranges(comparison: Comparison) -> list[str]:
    rates = comparison.main.recalls if comparison.is_verification else [ACCURACY]
    return [sentence for rate in rates for sentence in _range(comparison, rate)]


def _range(comparison: Comparison, rate: Rate) -> list[str]:
    """A sentence on the best and the worst group, if two have this rate."""
    groups = error_rates.in_each_group(comparison.estimate(comparison.lead), rate)
    defined = sorted((one for one in groups if np.isfinite(one.value)), key=lambda one: one.value)
    if len(defined) < 2:
        return []
    best, worst = defined[0], defined[-1]
    subject = names.capitalised(names.mistakes(comparison, rate))
    if percent(best.value) == percent(worst.value):
        return [f"{subject} are {percent(worst.value)} in each measured group."]
    return [
        f"{subject} run from {percent(best.value)} for {names.group(comparison, best.group)} "
        f"to {percent(worst.value)} for {names.group(comparison, worst.group)}."
    ]


def _real_gaps(comparison: Comparison, gaps: list[Gap], found: findings.Disparities) -> Answer:
    def pair(gap: Gap) -> str:
        worse = names.group(comparison, gap.errors.higher_group, gap.grouping)
        better = names.group(comparison, gap.errors.lower_group, gap.grouping)
        return f"between {worse} and {better}"

    first, *further = gaps
    sentences = [
        f"Even allowing for the luck of who was tested, the gap {pair(first)} is at least "
        f"{number(first.errors.at_least)} percentage points (95% confidence)."
    ]
    if further:
        clauses = [
            f"{number(gap.errors.at_least)} in {names.mistakes(comparison, gap.errors.rate)} "
            f"{pair(gap)}"
            for gap in further
        ]
        sentences.append(f"It is at least {', and '.join(clauses)}.")
    if findings.may_be_the_mix_of_classes(found, comparison.main):
        sentences.append(
            "No single class shows a clear gap, so it may arise because the groups have "
            "different mixes of classes."
        )
    return Answer(_REAL, "Yes, it is more than chance.", sentences, "bad")


def _unproved(comparison: Comparison, is_suggestive: bool) -> Answer:
    attribute = comparison.main.name
    if is_suggestive:
        verdict = "Possibly."
        sentences = [
            f"Errors may well differ across {attribute}, but no pair of groups stands out once "
            "every kind of mistake has been searched."
        ]
    else:
        verdict = "Cannot tell."
        sentences = [
            f"These test rows cannot tell whether errors differ across {attribute}, "
            "and do not show that they are equal."
        ]
    _, widest = comparison.estimate(comparison.lead).intervals["equalized_odds_gap"]
    if np.isfinite(widest):
        sentences.append(f"The true gap could be as wide as {number(widest)} percentage points.")
    return Answer(_REAL, verdict, sentences, "open")
