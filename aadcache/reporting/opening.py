"""The five answers that a report opens with. Each is a template, filled from the frames.

They are about the *selected model*. Its *references* are the models that it is tested against.
A *gap* is a difference in errors between two groups, and is *sure* if chance cannot explain it.
An *outcome* is one model against one --require. Its *causes* bar a pass, whatever the figure is.
"""

import math
import shlex
from collections.abc import Sequence

import pandas as pd

from aadcache.analysis import findings, frames
from aadcache.analysis.comparison import Comparison, Entry
from aadcache.analysis.findings import Gap, Progress
from aadcache.analysis.gate import Outcome, Sign, Status
from aadcache.metrics.figures import HIGHER_IS_BETTER, OF_THE_POSITIVE_CLASS, FigureName
from aadcache.metrics.grouping import ACCURACY
from aadcache.metrics.verdicts import ONE_SEED, TOO_FEW, UNDECIDED
from aadcache.reporting import wording
from aadcache.reporting.render.blocks import Answer, Tone
from aadcache.reporting.wording import moved, percent, points, probably
from aadcache.store.records import DECISIONS, LOGITS

_WHO = "Who is served worst?"
_REAL = "Is that real?"
_HELP = "Did the fix help?"
_COST = "What did it cost?"
_SHIP = "May we ship?"
_MOST_NAMED = 3
_DID_IT_HELP: dict[Progress, tuple[str, Tone]] = {
    "helped": ("Yes", "good"),
    "narrowed a gap": ("In part", "open"),
    "mixed": ("In some ways, and it hurt in others", "open"),
    "hurt": ("No, it did worse", "bad"),
    "unclear": ("Not clearly", "open"),
    "untested": ("Cannot tell", "open"),
}
_AS_A_CLAUSE: dict[Progress, str] = {
    "helped": "helped",
    "narrowed a gap": "narrowed a gap, with no clear gain for the worst served",
    "mixed": "helped in some ways and hurt in others",
    "hurt": "did worse",
    "unclear": "made no clear difference to the bias",
    "untested": "had too few test subjects to judge",
}
_WORST_FIRST: tuple[Status, ...] = ("failed", "too little data", "met")
_SIGNS: dict[Sign, str] = {">=": "at least", "<=": "at most", ">": "over", "<": "under"}
_GAPS: tuple[FigureName, ...] = ("equalized_odds_gap", "accuracy_gap")


def summary(comparison: Comparison) -> str:
    figures = frames.figures(comparison, comparison.selected_model)
    model = f"The model {wording.model(comparison.selected_model)}"
    rows = f"{len(comparison.rows):,} {wording.rows(comparison)}"
    if math.isnan(figures["accuracy"]):
        return f"{model} has too few test subjects for any figure."
    if not comparison.is_verification:
        return f"{model} is right on {percent(figures['accuracy'])} of {rows}."
    return (
        f"{model} takes two people for one {percent(figures['false_positive_rate'])} of the time "
        f"(false matches), and one person for two {percent(100 - figures['recall'])} of the time "
        f"(false non-matches), in {rows}."
    )


def answers(comparison: Comparison, outcomes: Sequence[Outcome]) -> list[Answer]:
    """`outcomes` are those of the whole report."""
    gaps = comparison.gaps
    return [
        _who_is_served_worst(comparison, gaps),
        _is_that_real(comparison, gaps),
        _did_the_fix_help(comparison),
        _what_did_it_cost(comparison),
        _may_we_ship(comparison, outcomes),
    ]


def finding(comparison: Comparison) -> str:
    """The summary and the answers that need no requirements, as one paragraph."""
    *on_the_model, _ = answers(comparison, outcomes=[])
    answered = [f"{one.question} {one.verdict} {one.text}".strip() for one in on_the_model]
    return " ".join([summary(comparison), *answered])


def one_verdict(comparison: Comparison) -> str:
    """What `fit` says: how the selected model did against its reference, or its worst cell."""
    model = comparison.selected_model
    if not model.references:
        return " ".join(_worst_cell(comparison, explained=False))
    reference = _references(model)[0]
    verdicts = findings.verdicts_on(comparison, model, reference)
    change = _change(comparison, reference, verdicts, "worst_cell")
    verdict = f"Against {reference.label}, {model.label} {_clause(verdicts)}. {change}"
    if not reference.is_original:
        return verdict
    yours = "your model with a new threshold" if reference.operating_point else "your model"
    head = "a new head"
    if model.run.task.layer in (LOGITS, DECISIONS):
        head += " that reads only its logits, and so can mend little"
    roles = f"{reference.label} is {yours}, and {model.label} the same network with {head}."
    return f"Here {roles} {verdict} {_change(comparison, reference, verdicts, 'accuracy')}"


def with_interval(outcome: Outcome) -> str:
    """A figure that a requirement is about, as in `91.2% (probably 88.0 to 93.5)`."""
    text = (percent if _is_a_rate(outcome.requirement.figure) else points)(outcome.value)
    return text if math.isnan(outcome.low) else f"{text} ({probably(outcome.low, outcome.high)})"


def _who_is_served_worst(comparison: Comparison, gaps: Sequence[Gap]) -> Answer:
    worst_cell = _worst_cell(comparison, explained=True)
    if not gaps:
        reason = f"Too few groups of {comparison.main.name} have test subjects to measure a gap."
        if not comparison.attrs:
            reason = "No attribute was given, so there are no groups to compare."
        if comparison.ledger.attrs and not comparison.attrs:
            reason = "No test row has a true label of the attribute, so no gap can be measured."
        return Answer(_WHO, "Not known.", [reason, *worst_cell], "open")

    first, *further = gaps
    verdict, sentences = f"The group {_errors(comparison, first)}.", []
    if first.higher_group == first.lower_group:
        verdict = "No group: those large enough to measure have the same errors."
    elif not wording.mistakes(comparison, first.rate).startswith("errors"):
        sentences.append(f"Those are errors on {wording.rows_of(comparison, first.rate)}.")
    sentences += worst_cell
    for gap in further:
        where = "Also" if gap.grouping is comparison.main else f"Across {gap.grouping.name}"
        sentences.append(f"{where}: {_errors(comparison, gap)}.")
    return Answer(_WHO, verdict, sentences)


def _errors(comparison: Comparison, gap: Gap) -> str:
    groups = gap.grouping.groups
    worse, better = (
        wording.group(gap.grouping, groups[one]) for one in (gap.higher_group, gap.lower_group)
    )
    errors = f"{percent(gap.higher)} {wording.mistakes(comparison, gap.rate)}"
    return f"{worse}, with {errors} against {percent(gap.lower)} for {better}"


def _worst_cell(comparison: Comparison, *, explained: bool) -> list[str]:
    """A sentence, unless no cell is large enough. Its interval is in the tables."""
    cells = frames.cells(comparison, [comparison.selected_model]).dropna(subset="recall")
    if cells.empty:
        return []
    worst = cells.loc[cells["recall"].idxmin()]
    subject = f"The worst {wording.unit(comparison)}"
    if explained and comparison.attrs:
        subject += " (one group with one true class)"
    return [
        f"{subject} is {wording.cell(comparison, worst['group'], worst['class'])}: wrong on "
        f"{percent(100 - worst['recall'])} of {worst['rows']:,} {wording.rows(comparison)}."
    ]


def _is_that_real(comparison: Comparison, gaps: list[Gap]) -> Answer:
    if not gaps:
        sentence = "The model may still serve some group badly."
        return Answer(_REAL, "Nothing was tested.", [sentence], "open")

    first = gaps[0]
    name: FigureName = "accuracy_gap" if first.rate == ACCURACY else "equalized_odds_gap"
    figures = frames.figures(comparison, comparison.selected_model, first.grouping)
    low, high = figures[f"{name}_low"], figures[f"{name}_high"]
    sentences = [
        f"Allowing for the luck of who was tested, {wording.figure(comparison, name)} is "
        f"{probably(low, high)} percentage points."
    ]
    if first.is_sure:
        if findings.may_be_the_mix_of_classes(comparison, first):
            sentences.append(
                "No single class shows a clear gap, so it may arise because the groups have "
                "different mixes of classes."
            )
        return Answer(_REAL, "Yes, it is more than chance.", sentences, "bad")

    # The accuracy on pairs of people only follows from how many of each kind were drawn.
    rows_are_pairs = comparison.main.partner is not None
    if low > 0 or (figures["accuracy_gap_low"] > 0 and not rows_are_pairs):
        verdict = "Possibly."
        sentences.append("The evidence falls just short, since every kind of mistake was searched.")
    else:
        verdict = "Cannot tell: it could be chance."
        sentences.append("These rows do not show that the groups are served equally, either.")
    if gaps[-1].is_sure:  # a sure gap across another grouping comes last
        across = f"For {first.grouping.name}, {verdict.lower()} For {gaps[-1].grouping.name}, yes."
        return Answer(_REAL, across, sentences, "bad")
    return Answer(_REAL, verdict, sentences, "open")


def _references(entry: Entry) -> list[Entry]:
    """Plain training comes first."""
    return sorted(entry.references, key=lambda reference: not reference.is_plain_training)


def _did_the_fix_help(comparison: Comparison) -> Answer:
    model = comparison.selected_model
    others = [
        entry for entry in comparison.best_settings if entry.references and entry is not model
    ]
    others = [entry for entry in others if entry not in model.references]
    also = [_in_brief(comparison, entry, _references(entry)) for entry in others[:_MOST_NAMED]]
    if len(others) > _MOST_NAMED:
        also.append(f"The tables have {len(others) - _MOST_NAMED} more models.")
    if not model.references:
        verdict = "This model has no fix." if model.is_plain_training else "Not known."
        return Answer(_HELP, verdict, also or [_how_to_compare(comparison)], "open")

    first, *further = _references(model)
    verdicts = findings.verdicts_on(comparison, model, first)
    word, tone = _DID_IT_HELP[findings.progress(verdicts)]
    # Of the gaps, one that clearly narrowed is named, and one that clearly widened.
    decided = verdicts[verdicts.index.isin(_GAPS) & (verdicts["verdict"] != UNDECIDED)]
    metrics: list[FigureName] = ["worst_cell", *decided[::-1].drop_duplicates("verdict").index]
    sentences = [_change(comparison, first, verdicts, metric) for metric in metrics]
    samples_differently = model.sampling not in (None, first.sampling)
    if further:
        sentences.append(_in_brief(comparison, model, further))
    elif first.is_baseline and not model.is_baseline and samples_differently:
        sentences.append("Some of any change may be due to the sampling alone.")
    if (verdicts["note"] == ONE_SEED).any():
        sentences.append("With one seed, this is about these trained models and not their methods.")
    verdict = f"{word}, compared with {wording.reference(model, first)}."
    return Answer(_HELP, verdict, [*sentences, *also], tone)


def _how_to_compare(comparison: Comparison) -> str:
    model = comparison.selected_model
    if comparison.tested_on:
        return "To compare models, name a second run."
    if model.cache:
        attrs = [word for attr in comparison.attrs for word in ("--attr", attr)]
        flags = shlex.join(["--cache", model.cache, "--target", comparison.target, *attrs])
        return f"To try a new head, run `aadcache fit {flags} --method original,auto`."
    if not model.runs:
        return "To compare models, give --prediction or --score once for each."
    other = "auto" if model.is_baseline else "linear"
    return f"No other method is here to compare it with. Add {other} to the fit's --method."


def _in_brief(comparison: Comparison, entry: Entry, references: Sequence[Entry]) -> str:
    """A sentence for each reference, so that no method takes the credit for its sampler."""
    sentences = []
    for reference in references:
        clause = _clause(findings.verdicts_on(comparison, entry, reference))
        sentences.append(f"Against {wording.reference(entry, reference)}, {entry.label} {clause}.")
    return " ".join(sentences)


def _clause(verdicts: pd.DataFrame) -> str:
    progress = findings.progress(verdicts)
    lost_accuracy = verdicts["verdict"]["accuracy"] == "worse" and progress != "hurt"
    return _AS_A_CLAUSE[progress] + (", and lost accuracy" if lost_accuracy else "")


def _change(
    comparison: Comparison, reference: Entry, verdicts: pd.DataFrame, metric: FigureName
) -> str:
    """A sentence on how one figure moved from the reference to the selected model."""
    verdict = verdicts.loc[metric]
    before, after = frames.summary(comparison, [reference, comparison.selected_model])[metric]
    subject, difference = wording.figure(comparison, metric), verdict["difference"]
    if metric == "worst_cell":
        subject = f"errors in the worst {wording.unit(comparison)}"
        before, after, difference = 100 - before, 100 - after, -difference
    if verdict["note"] == TOO_FEW:
        return f"There are too few test subjects to judge {subject}."

    how = moved(before, after, "%" if metric in HIGHER_IS_BETTER else " points")
    if verdict["left_out"]:
        subject = f"leaving aside those too small to judge, {subject}"
        how = f"{'rose' if difference > 0 else 'fell'} by {points(abs(difference))}"
    chance = "could be chance" if verdict["verdict"] == UNDECIDED else "is more than chance"
    ending = "" if how.startswith("stayed") else f", which {chance}"
    return f"{wording.capitalised(subject)} {how}{ending}."


def _what_did_it_cost(comparison: Comparison) -> Answer:
    model = comparison.selected_model
    if not model.references:
        return Answer(_COST, "There is nothing to weigh it against.", [], "open")
    reference = _references(model)[0]
    verdicts = findings.verdicts_on(comparison, model, reference)
    accuracy = verdicts.loc["accuracy"]
    sentences = [_change(comparison, reference, verdicts, "accuracy")]

    tone: Tone
    if accuracy["note"] == TOO_FEW:
        verdict, tone = "Cannot tell.", "open"
    elif accuracy["verdict"] == "worse":
        loss = wording.capitalised(points(-accuracy["difference"]))
        verdict, tone = f"{loss} of accuracy.", "bad"
    elif accuracy["verdict"] == "better":
        verdict, tone = "Nothing that these rows show.", "good"
    else:
        verdict, tone = "No clear loss of overall accuracy.", "plain"
        if accuracy["low"] < 0:
            sentences.append(f"A loss of up to {points(-accuracy['low'])} cannot be ruled out.")

    lost = findings.cells_that_lost(comparison, model, reference)
    if len(lost):
        before, after = (frames.cells(comparison, [one]) for one in (reference, model))
        for place in lost[:_MOST_NAMED]:
            cell = wording.cell(comparison, after["group"][place], after["class"][place])
            how = moved(100 - before["recall"][place], 100 - after["recall"][place], "%")
            sentences.append(f"For {cell}, errors {how}.")
        if len(lost) > _MOST_NAMED:
            sentences.append(f"They also rose in {len(lost) - _MOST_NAMED} more.")
        if tone != "bad":
            verdict, tone = f"More errors in at least one {wording.unit(comparison)}.", "open"
    return Answer(_COST, verdict, sentences, tone)


def _may_we_ship(comparison: Comparison, every_outcome: Sequence[Outcome]) -> Answer:
    """Only the user's own requirements can answer that. A section's other splits count too."""
    outcomes = [one for one in every_outcome if one.comparison.family == comparison.family]
    if every_outcome and not comparison.judged:
        return Answer(_SHIP, "Not judged.", ["A later fit has taken these runs' place."], "open")
    if not outcomes:
        sentence = 'Say what is good enough, as in --require "worst_cell>=80".'
        return Answer(_SHIP, "Not decided.", [sentence], "open")

    outcomes.sort(key=lambda outcome: _WORST_FIRST.index(outcome.status))
    sentences = [_outcome(comparison, outcome) for outcome in outcomes[:_MOST_NAMED]]
    if len(outcomes) > _MOST_NAMED:
        sentences.append(f"The table of requirements has {len(outcomes) - _MOST_NAMED} more.")
    sentences += dict.fromkeys(text for one in outcomes for text in (*one.causes, *one.remarks))

    worst = outcomes[0]
    if worst.requirement.judge((worst.low, worst.high)) != "failed":
        sentences.sort(key=lambda text: text not in worst.causes)  # the reason comes first
    if worst.status == "failed":
        return Answer(_SHIP, "No: a requirement failed.", sentences, "bad")
    if any(outcome.causes for outcome in outcomes):
        return Answer(_SHIP, "No: the evidence is incomplete.", sentences, "bad")
    if worst.status == "too little data":
        return Answer(_SHIP, "Not yet: there is too little data to tell.", sentences, "open")
    if any(outcome.status != "met" for outcome in every_outcome):
        verdict = "Not yet: these requirements are met, but not those of another section or page."
        return Answer(_SHIP, verdict, sentences, "open")
    return Answer(_SHIP, "Yes, as far as the stated requirements go.", sentences, "good")


def _outcome(first: Comparison, outcome: Outcome) -> str:
    requirement, comparison = outcome.requirement, outcome.comparison
    subject = wording.figure(comparison, requirement.figure)
    if comparison is not first:
        subject = f"on split {outcome.entry.run.task.split_seed}, {subject}"
    if outcome.entry is not comparison.selected_model:
        subject = f"for {outcome.entry.label}, {subject}"
    unit = "%" if _is_a_rate(requirement.figure) else " point" + "s" * (requirement.limit != 1)
    measured = "cannot be measured" if math.isnan(outcome.value) else f"is {with_interval(outcome)}"
    if outcome.causes and not math.isnan(outcome.value):
        measured += " on the rows that were scored"
    wanted = f"must be {_SIGNS[requirement.sign]} {requirement.limit:g}{unit}"
    sentence = f"{wording.capitalised(subject)} {wanted}, and {measured}."
    if outcome.more_subjects:
        sentence += f" About {outcome.more_subjects:,} more test subjects would tell."
    return sentence


def _is_a_rate(figure: FigureName) -> bool:
    return figure in (*HIGHER_IS_BETTER, *OF_THE_POSITIVE_CLASS)
