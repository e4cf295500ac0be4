"""The facts that let a report serve as a model card: date, data, decision rule, use and limits."""

import math
from collections.abc import Sequence
from datetime import date

from aadcache import __version__
from aadcache.analysis.comparison import Comparison, RunComparison
from aadcache.analysis.entries import Entry
from aadcache.analysis.operating_point import on_test_rows
from aadcache.analysis.requirements import Outcome, Status
from aadcache.errors import listing
from aadcache.protocol.operating_points import Goal, OperatingPoint
from aadcache.reporting import provenance
from aadcache.reporting.blocks import Fact, Facts
from aadcache.reporting.numbers import between, number
from aadcache.reporting.opening import names

_MOST_IDS = 5
_AIMED_AT: dict[Goal, str] = {
    "accuracy": "overall accuracy",
    "worst-cell": "accuracy in the worst cell",
    "fpr": "the false-positive rate",
    "recall": "the share that it found",
    "gap": "the widest gap between the groups' error rates",
}
_WHETHER_IT_HELD: dict[Status, str] = {
    "met": "So the limit held.",
    "failed": "So the limit did not hold.",
    "too little data": "The limit lies within that range, so these rows cannot tell if it holds.",
}
_INTENDED_USE = (
    "To judge how this classifier's errors differ between groups, on data like its test rows.",
    "It certifies no model as fair, and it is not for classifying people by gender or ethnicity "
    "in decisions about them.",
)
_LIMITS = (
    "The test rows speak only for their own population. Other people, places or devices may "
    "fare differently.",
    "Groups and true classes are the data's own labels, which may be coarse or wrong.",
    "A gap shows that errors differ, and not why. Finding no gap does not show that there is none.",
)


def whole(comparison: Comparison, outcomes: Sequence[Outcome]) -> Facts:
    required = dict.fromkeys(outcome.requirement.text for outcome in outcomes)
    facts = [
        Fact("Date", [_dates(comparison.lead)]),
        Fact("Model", _model(comparison)),
        Fact("Data", provenance.about(comparison)),
        Fact("Operating point", _operating_point(comparison)),
        Fact("Requirements", list(required) or ["None were given."]),
        Fact("Intended use", _INTENDED_USE),
        Fact("Limits", _LIMITS),
    ]
    return Facts(facts)


def brief(comparison: Comparison) -> Facts:
    facts = [Fact("Data", provenance.about(comparison))]
    if comparison.lead.runs:
        facts.append(Fact("Model", [_runs(comparison.lead)]))
        facts.append(Fact("Operating point", [_rule(comparison.lead), *_on_test_rows(comparison)]))
    return Facts(facts)


def _dates(lead: Entry) -> str:
    sentence = f"Reported on {date.today().isoformat()}, by aadcache {__version__}."
    if lead.runs:
        sentence += f" Trained on {lead.run.record.created[:10]}."
    return sentence


def _model(comparison: Comparison) -> list[str]:
    lead = comparison.lead
    classes = listing(comparison.main.classes)
    lines = [f"{names.model(lead)} predicts {comparison.target}, as one of: {classes}."]
    if lead.runs:
        lines.append(_runs(lead))
    if isinstance(comparison, RunComparison) and len(comparison.selected) > 1:
        lines.append("This page leads with it because of its method, and not of its test figures.")
    return lines


def _runs(entry: Entry) -> str:
    if len(entry.runs) == 1:
        return f"Run {entry.run.id}."
    ids = listing((run.id for run in entry.runs), _MOST_IDS)
    return f"The mean of {len(entry.runs)} seeds, which are repeats of the training: runs {ids}."


def _operating_point(comparison: Comparison) -> list[str]:
    """How the lead model's scores become probabilities, and those become decisions."""
    lead = comparison.lead
    if not lead.runs:
        return ["The model's own predictions, or the threshold under Data. aadcache chose nothing."]
    lines = [_rule(lead)]
    decisions, targets = lead.run.record.decisions, lead.run.task.targets
    if not decisions:
        lines.append("An earlier release made this run, so its probabilities are not calibrated.")
    for target, decision in zip(targets, decisions, strict=False):
        if decision.explanation and (target == comparison.target or len(targets) == 1):
            lines.append(decision.explanation)
    return [*lines, *_on_test_rows(comparison)]


def _on_test_rows(comparison: Comparison) -> list[str]:
    """What became of the operating point's aim. Nothing, for a method's own rule."""
    found = on_test_rows(comparison)
    if found is None:
        return []
    subject = f"On the test rows, {_AIMED_AT[found.goal]}"
    if any(map(math.isnan, (found.value, *found.interval))):
        return [f"{subject} cannot be measured."]
    unit = " points" if found.goal == "gap" else "%"
    sentence = f"{subject} was {number(found.value)}{unit} (probably {between(*found.interval)})."
    if found.status:
        sentence += f" {_WHETHER_IT_HELD[found.status]}"
    return [sentence]


def _rule(entry: Entry) -> str:
    if not entry.operating_point:
        return "The method's own rule. To choose another, fit with --operating-point."
    point = OperatingPoint.parse(entry.operating_point)
    limit, positive = point.limit or 0.0, entry.run.settings.positive or "the positive class"
    aims = {
        "accuracy": "the best overall accuracy",
        "worst-cell": "the best accuracy in the worst cell",
        "fpr": f"a false-positive rate of at most {100 * limit:g}% for {positive}",
        "recall": f"finding at least {100 * limit:g}% of the rows that are {positive}",
        "gap": f"the best accuracy with the groups' error rates within {limit:g} points",
    }
    return f"{entry.operating_point}, which aims at {aims[point.goal]}. No test row chose it."
