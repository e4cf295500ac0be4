"""May we ship? Only the user's own requirements can answer that."""

import math
from collections.abc import Sequence

from aadcache.analysis.comparison import Comparison, RunComparison
from aadcache.analysis.requirements import Outcome, Sign, Status
from aadcache.metrics.rates import FigureName
from aadcache.reporting.blocks import Answer
from aadcache.reporting.numbers import between, number
from aadcache.reporting.opening import names

_SHIP = "May we ship?"
_MOST_NAMED = 3
_WORST_FIRST: tuple[Status, ...] = ("failed", "too little data", "met")
_SIGNS: dict[Sign, str] = {">=": "at least", "<=": "at most", ">": "over", "<": "under"}
_FIGURES: dict[FigureName, str] = {
    "accuracy": "overall accuracy",
    "worst_cell": "accuracy in the worst {unit}",
    "dob": "the Degree of Bias (the spread of the groups' accuracies)",
    "accuracy_gap": "the gap between groups in accuracy",
    "equalized_odds_gap": "the widest gap between groups in any one kind of mistake",
    "demographic_parity_gap": "the widest gap between groups in how often a class is predicted",
}


def of_family(comparison: Comparison, outcomes: Sequence[Outcome]) -> list[Outcome]:
    """The outcomes of this comparison and of its other splits, which share a section."""
    return [outcome for outcome in outcomes if outcome.comparison.family == comparison.family]


def answer(comparison: Comparison, every_outcome: Sequence[Outcome]) -> Answer:
    outcomes = of_family(comparison, every_outcome)
    if not outcomes:
        sentence = "Nobody has said yet what is good enough. The next step shows how."
        return Answer(_SHIP, "Not decided.", [sentence], "open")

    outcomes.sort(key=lambda outcome: _WORST_FIRST.index(outcome.status))
    sentences = [_outcome(comparison, outcome) for outcome in outcomes[:_MOST_NAMED]]
    if len(outcomes) > _MOST_NAMED:
        sentences.append(f"The table of requirements has {len(outcomes) - _MOST_NAMED} more.")

    if outcomes[0].status == "failed":
        return Answer(_SHIP, "No: a requirement failed.", sentences, "bad")
    if outcomes[0].status == "too little data":
        return Answer(_SHIP, "Not yet: there is too little data to tell.", sentences, "open")
    if any(outcome.status != "met" for outcome in every_outcome):
        verdict = "This model meets the requirements, but one in another section does not."
        return Answer(_SHIP, verdict, sentences, "open")
    return Answer(_SHIP, "Yes, as far as the stated requirements go.", sentences, "good")


def _outcome(first: Comparison, outcome: Outcome) -> str:
    requirement, comparison = outcome.requirement, outcome.comparison
    figure = _FIGURES[requirement.figure].format(unit=names.unit(comparison))
    if comparison is not first and isinstance(comparison, RunComparison):
        figure += f" on split {comparison.task.split_seed}"
    if outcome.entry is not comparison.lead:
        figure += f" of {outcome.entry.label}"
    unit = "%" if requirement.figure in ("accuracy", "worst_cell") else " points"

    measured = "cannot be measured"
    if not math.isnan(outcome.value):
        measured = f"is {number(outcome.value)}{unit}"
    if not math.isnan(outcome.low):
        measured += f" (probably {between(outcome.low, outcome.high)})"
    limit = f"{requirement.limit:g}{unit}"
    wanted = f"must be {_SIGNS[requirement.sign]} {'1 point' if limit == '1 points' else limit}"

    sentences = [names.sentence(f"{outcome.status}: {figure} {wanted}, and {measured}")]
    if outcome.more_subjects:
        sentences.append(f"About {outcome.more_subjects:,} more test subjects would tell.")
    return " ".join([*sentences, outcome.note]).strip()
