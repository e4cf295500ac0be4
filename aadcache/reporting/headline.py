"""The paragraphs that open a comparison: how well, for whom not, and whether a method helped."""

import numpy as np

from aadcache.analysis.comparison import Comparison, Entry, Record
from aadcache.metrics.disparities import Disparity, supported_disparities
from aadcache.metrics.estimates import Estimate
from aadcache.metrics.grouping import Grouping
from aadcache.metrics.proportions import ERROR_RATE
from aadcache.metrics.verdicts import ONE_SEED, TOO_FEW, UNDECIDED
from aadcache.reporting.blocks import number, ranged

METRIC_NAMES = {
    "accuracy": "accuracy",
    "worst_cell": "worst cell",
    "accuracy_gap": "accuracy gap",
    "equalized_odds_gap": "equalised-odds gap",
}
_MOST_NAMED = 2
_MAIN_SHARE = 0.7
"""The share of the allowed false alarms that the main attribute gets, if there are others."""


def paragraphs(comparison: Comparison) -> list[str]:
    """First how the lead model does, then how each featured model compares."""
    overview = " ".join([_accuracy(comparison), *_disparities(comparison)])
    gains = [_gains(comparison, entry) for entry in comparison.featured if entry.references]
    return [overview, *gains] if gains else [overview, _without_baseline(comparison)]


def _accuracy(comparison: Comparison) -> str:
    lead = comparison.lead
    figures = comparison.summary(lead, comparison.main)
    if np.isnan(figures["accuracy"]):
        return f"{lead.label} has too few test subjects for any figure."
    sentence = (
        f"{lead.label} predicts {comparison.target} with {number(figures['accuracy'])}% accuracy"
    )
    if np.isfinite(figures["worst_cell"]):
        low, high = (number(figures[f"worst_cell_{end}"]) for end in ("low", "high"))
        worst = f"{number(figures['worst_cell'])}% in its worst cell"
        sentence += f", and {worst} ({figures['worst_cell_name']}; 95% interval {low} to {high})"
    return f"{sentence}."


def _disparities(comparison: Comparison) -> list[str]:
    """What the data support across the main attribute, and across another if that is larger."""
    main, *others = (comparison.estimate(comparison.lead, g) for g in comparison.groupings)
    main_error_rate = ERROR_RATE * _MAIN_SHARE if others else ERROR_RATE
    found = supported_disparities(main, main_error_rate)
    sentences = _across(main, found, main_error_rate, comparison.positive)

    largest = max((one.at_least for one in found if _is_in_errors(one)), default=0.0)
    elsewhere = None
    for estimate in others:
        for one in supported_disparities(estimate, (ERROR_RATE - main_error_rate) / len(others)):
            if _is_in_errors(one) and one.at_least > largest:
                largest = one.at_least
                described = _in_errors(one, estimate.grouping, comparison.positive)
                elsewhere = f"Across {estimate.grouping.name}, {described}."
    return [*sentences, elsewhere] if elsewhere else sentences


def _across(
    estimate: Estimate, found: list[Disparity], error_rate: float, positive: int | None
) -> list[str]:
    grouping = estimate.grouping
    if np.isnan(estimate.figures["accuracy_gap"]):
        return [f"Too few groups of {grouping.name} have test subjects to measure a gap."]

    sentences = []
    named = [one for one in found if _is_in_errors(one)][:_MOST_NAMED]
    in_errors = [_in_errors(one, grouping, positive) for one in named]
    if in_errors:
        sentences.append(
            f"Across {grouping.name}, the largest disparity in errors that the data support: "
            f"{in_errors[0]}."
        )
        sentences += [f"Also, {described}." for described in in_errors[1:]]
        common = _between_largest_groups(estimate, error_rate)
        if common and common not in named:
            described = _in_errors(common, grouping, positive)
            sentences.append(f"Between the two largest groups, {described}.")
    else:
        sentences.append(
            f"These test rows cannot tell whether errors differ across {grouping.name}, "
            "and do not show that they are equal."
        )
    in_selection = [one for one in found if not _is_in_errors(one)]
    if in_selection:
        sentences.append(_in_selection(in_selection[0], grouping, positive))
    return [*sentences, *_gaps(estimate)]


def _between_largest_groups(estimate: Estimate, error_rate: float) -> Disparity | None:
    """It may not be the widest, but it touches the most people."""
    sizes = estimate.grouping.rows.sum(axis=1)
    largest = np.isin(np.arange(len(sizes)), np.argsort(sizes)[-2:])
    return next(filter(_is_in_errors, supported_disparities(estimate, error_rate, largest)), None)


def _is_in_errors(disparity: Disparity) -> bool:
    """How often a class is predicted differs even for a perfect model, if the groups' truths do."""
    return disparity.rate.kind != "selection_rate"


def _in_errors(disparity: Disparity, grouping: Grouping, positive: int | None) -> str:
    """As an error rate in two groups, the worse one first."""
    rate = disparity.rate
    higher, lower = (grouping.groups[g] for g in (disparity.higher_group, disparity.lower_group))
    if rate.kind == "false_positive_rate":
        subject = f"false positives for {grouping.classes[rate.class_]} are"
        worse, better = (disparity.higher, higher), (disparity.lower, lower)
    else:
        worse, better = (100 - disparity.lower, lower), (100 - disparity.higher, higher)
        if rate.kind == "accuracy":
            subject = "errors are"
        elif positive is None:
            subject = f"errors on the class {grouping.classes[rate.class_]} are"
        else:
            subject = "false negatives are" if rate.class_ == positive else "false positives are"
    first, second = _percents(worse[0], better[0])
    return (
        f"{subject} {first} in {worse[1]} and {second} in {better[1]}, "
        f"at least {number(disparity.at_least)} points apart"
    )


def _in_selection(disparity: Disparity, grouping: Grouping, positive: int | None) -> str:
    class_ = disparity.rate.class_
    pair = [disparity.higher_group, disparity.lower_group]
    predicted = np.array([disparity.higher, disparity.lower])
    if positive is not None and class_ != positive and len(grouping.classes) == 2:
        class_, pair, predicted = positive, pair[::-1], 100 - predicted[::-1]
    first, second = _percents(*predicted)
    true_shares = 100 * grouping.rows[pair, class_] / grouping.rows[pair].sum(axis=1)
    return (
        f"It predicts the class {grouping.classes[class_]} for {first} of "
        f"{grouping.groups[pair[0]]} and {second} of {grouping.groups[pair[1]]}, where the true "
        f"shares are {' and '.join(_percents(*true_shares))}."
    )


def _percents(first: float, second: float) -> tuple[str, str]:
    """Rates that lie far apart read best without decimals."""
    digits = 0 if abs(first - second) >= 10 else 1
    return f"{number(first, digits)}%", f"{number(second, digits)}%"


def _gaps(estimate: Estimate) -> list[str]:
    names = {
        "equalized_odds_gap": "equalised-odds (EO) gap",
        "demographic_parity_gap": "demographic-parity (DP) gap",
    }
    gaps = [
        f"{words} is {ranged(estimate.figures[name], *estimate.intervals[name])} points"
        for name, words in names.items()
        if np.isfinite(estimate.figures[name])
    ]
    return [f"The {', and the '.join(gaps)}."] if gaps else []


def _gains(comparison: Comparison, entry: Entry) -> str:
    """Each baseline gets its own sentence, so that no method takes credit for its sampler."""
    sentences = [_gain(comparison, entry, reference) for reference in entry.references]
    if entry.lacks_like_baseline:
        sentences.append(
            "How much of that is due to the sampling alone is not known without a traditional "
            "run with the same sampling."
        )
    return " ".join(sentences)


def _without_baseline(comparison: Comparison) -> str:
    rivals = [entry for entry in comparison.shown if comparison.lead in entry.references]
    if rivals:
        return _gain(comparison, rivals[0], comparison.lead)
    if len(comparison.shown) > 1:
        return "The other models here read other features, and are not tested against it."
    if len(comparison.entries) > 1:
        return f"It was chosen from {len(comparison.entries)} settings, on validation rows."
    return "No other model on these test rows is here to compare it with."


def _gain(comparison: Comparison, entry: Entry, reference: Entry) -> str:
    pair = entry.label, reference.label
    tests = [test for test in comparison.verdicts if (test["model"], test["against"]) == pair]
    clauses = []
    for word in ("better", "worse", UNDECIDED):
        judged = [test for test in tests if test["verdict"] == word and test["note"] != TOO_FEW]
        if judged:
            clauses.append(f"{word} in {_and([_metric(test) for test in judged])}")
    unjudged = [METRIC_NAMES[test["metric"]] for test in tests if test["note"] == TOO_FEW]
    if unjudged:
        clauses.append(f"tested on too few subjects to judge its {_and(unjudged)}")

    sentence = f"Against {_role(entry, reference)}, {entry.label} is {'; and '.join(clauses)}."
    if any(test["note"] == ONE_SEED for test in tests):
        sentence += " With one seed, that is about these trained models, not about their methods."
    return sentence


def _metric(test: Record) -> str:
    """The worst cell comes with its difference in points. The table has the others'."""
    details = []
    if test["metric"] == "worst_cell":
        details.append(ranged(test["difference"], test["low"], test["high"], "+"))
    if test["left_out"]:
        details.append("among the larger groups or cells only")
    name = METRIC_NAMES[test["metric"]]
    return f"{name} ({', '.join(details)})" if details else name


def _role(entry: Entry, reference: Entry) -> str:
    if reference.is_plain_training:
        return f"plain training ({reference.label})"
    if reference.method == "traditional" and entry.sampling == reference.sampling:
        return f"{reference.label} with the same sampling"
    if reference.method == "traditional":
        return f"{reference.label} with even {reference.sampling}"
    return reference.label


def _and(words: list[str]) -> str:
    return words[0] if len(words) == 1 else f"{', '.join(words[:-1])} and {words[-1]}"
