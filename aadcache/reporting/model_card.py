"""The facts that let a report serve as a model card: date, data, decision rule, use and limits."""

import math
from collections.abc import Sequence
from datetime import date

from aadcache import __version__
from aadcache.analysis import gate
from aadcache.analysis.comparison import Comparison
from aadcache.analysis.entries import Entry
from aadcache.analysis.gate import Outcome
from aadcache.analysis.requirements import Status
from aadcache.errors import listing
from aadcache.protocol.operating_points import OperatingPoint
from aadcache.reporting import opening, provenance, wording
from aadcache.reporting.blocks import Facts

_MOST_IDS = 5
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
    facts: dict[str, Sequence[str]] = {
        "Date": [_dates(comparison.lead)],
        "Model": _model(comparison),
        "Data": provenance.about(comparison),
        "Operating point": _operating_point(comparison),
        "Requirements": list(required) or ["None were given."],
        "Intended use": _INTENDED_USE,
        "Limits": _LIMITS,
    }
    return Facts(facts)


def brief(comparison: Comparison) -> Facts:
    facts = {"Data": provenance.about(comparison)}
    if comparison.lead.runs:
        facts["Model"] = [_runs(comparison.lead)]
    if comparison.lead.operating_point:
        facts["Operating point"] = [_rule(comparison.lead), *_on_test_rows(comparison)]
    return Facts(facts)


def on_even_shares(entry: Entry) -> list[str]:
    """The paper's protocol balances the classes, and calibration follows the training rows."""
    if not entry.runs or entry.run.task.protocol != "paper" or not entry.run.record.decisions:
        return []
    return [
        "Under the paper's protocol, probabilities hold at even shares of the classes, and not "
        "where one class is commoner."
    ]


def _dates(lead: Entry) -> str:
    sentence = f"Reported on {date.today().isoformat()}, by aadcache {__version__}."
    if lead.runs:
        sentence += f" Trained on {lead.run.record.created[:10]}."
    return sentence


def _model(comparison: Comparison) -> list[str]:
    lead = comparison.lead
    classes = listing(comparison.main.classes)
    lines = [f"The model {wording.model(lead)}. Its classes of {comparison.target}: {classes}."]
    if lead.runs:
        lines.append(_runs(lead))
    if comparison.is_of_stored_rows and len(comparison.selected) > 1:
        lines.append(
            "This page leads with it because of the last fit, and not of its test figures."
        )
    return lines


def _runs(entry: Entry) -> str:
    if len(entry.runs) == 1:
        return f"Run {entry.run.id}."
    ids = listing((run.id for run in entry.runs), _MOST_IDS)
    return f"The mean of {len(entry.runs)} seeds, which are repeats of the training: runs {ids}."


def _operating_point(comparison: Comparison) -> list[str]:
    """How the lead model's scores become probabilities, and those become decisions."""
    lead = comparison.lead
    if not lead.runs and lead.operating_point:
        return [_rule(lead), *_on_test_rows(comparison)]
    if not lead.runs:
        return ["The model's own predictions, or the threshold under Data. aadcache chose nothing."]
    lines = [_rule(lead)]
    decisions, targets = lead.run.record.decisions, lead.run.task.targets
    if not decisions:
        lines.append("An earlier release made this run, so its probabilities are not calibrated.")
    for target, decision in zip(targets, decisions, strict=False):
        if decision.explanation and (target == comparison.target or len(targets) == 1):
            lines.append(decision.explanation)
    return [*lines, *on_even_shares(lead), *_on_test_rows(comparison)]


def _on_test_rows(comparison: Comparison) -> list[str]:
    """Whether the operating point's limit held. Nothing, if it has none."""
    found = gate.own_limit(comparison, comparison.lead)
    if found is None:
        return []
    figure = wording.figure(comparison, found.requirement.figure, comparison.lead.positive)
    if math.isnan(found.low):
        return [f"On the test rows, {figure} cannot be measured."]
    measured = opening.with_interval(found)
    return [f"On the test rows, {figure} was {measured}. {_WHETHER_IT_HELD[found.status]}"]


def _rule(entry: Entry) -> str:
    if not entry.operating_point:
        return "The method's own rule. To choose another, fit with --operating-point."
    point = OperatingPoint.parse(entry.operating_point)
    limit, positive = point.limit or 0.0, entry.positive or "the positive class"
    aims = {
        "accuracy": "the best overall accuracy",
        "worst-cell": "the best accuracy in the worst cell",
        "fpr": f"a false-positive rate of at most {100 * limit:g}% for {positive}",
        "recall": f"finding at least {100 * limit:g}% of the rows that are {positive}",
        "gap": f"the best accuracy with the groups' error rates within {limit:g} points",
    }
    sentence = f"{entry.operating_point}, which aims at {aims[point.goal]}."
    return f"{sentence} No test row chose it." if entry.runs else sentence
