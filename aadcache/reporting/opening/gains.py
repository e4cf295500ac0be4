"""Did the fix help, and what did it cost?"""

from aadcache.analysis.baselines import lacks_baseline_with_same_sampling
from aadcache.analysis.changes import Change, Loss, Progress, changes, changes_to_lead, losses
from aadcache.analysis.comparison import Comparison
from aadcache.analysis.entries import Entry
from aadcache.metrics.rates import FigureName
from aadcache.metrics.verdicts import TOO_FEW, UNDECIDED, Verdict
from aadcache.reporting.blocks import Answer, Tone
from aadcache.reporting.numbers import between, number, percent
from aadcache.reporting.opening import names

_HELP = "Did the fix help?"
_COST = "What did it cost?"
_MOST_OTHERS = 3
_MOST_LOSSES = 3
_VERDICTS: dict[Progress, tuple[str, Tone]] = {
    "helped": ("Yes", "good"),
    "narrowed a gap": ("In part", "open"),
    "mixed": ("In some ways, and it hurt in others", "open"),
    "hurt": ("No, it did worse", "bad"),
    "unclear": ("Not clearly", "open"),
    "untested": ("Cannot tell", "open"),
}
_IN_BRIEF: dict[Progress, str] = {
    "helped": "helped",
    "narrowed a gap": "narrowed a gap, with no clear gain for the worst served",
    "mixed": "helped in some ways and hurt in others",
    "hurt": "did worse",
    "unclear": "made no clear difference",
    "untested": "had too few test subjects to judge",
}
_GAPS: dict[FigureName, str] = {
    "equalized_odds_gap": "the widest gap between groups in any one kind of mistake",
    "accuracy_gap": "the gap between groups in errors overall",
}


def answers(comparison: Comparison) -> list[Answer]:
    found = changes_to_lead(comparison)
    if found:
        return [_help(comparison, found), _cost(comparison, found[0])]
    lead = comparison.lead
    is_unfixed = lead.is_plain_training and not lead.operating_point
    verdict = "No fix was tried." if is_unfixed else "Not known."
    return [
        Answer(_HELP, verdict, [_why_not_compared(comparison)], "open"),
        Answer(_COST, "Not known, for the same reason.", [], "open"),
    ]


def _why_not_compared(comparison: Comparison) -> str:
    if len({entry.condition for entry in comparison.selected if entry.runs}) > 1:
        return "No other model with the same features, skew and labels is here to compare it with."
    if len(comparison.selected) > 1:
        return "The other models here read other features, and are not tested against it."
    if len(comparison.entries) > 1:
        return (
            f"It was chosen from {len(comparison.entries)} settings, on validation rows, and no "
            "other method is here to compare it with."
        )
    return "No other model on these test rows is here to compare it with."


def _help(comparison: Comparison, found: list[Change]) -> Answer:
    first, *further = found
    lead = comparison.lead
    verdict, tone = _VERDICTS[first.progress]
    verdict += f", compared with {names.reference(lead, first.reference)}."

    sentences = [_worst_cell(comparison, first), *_gaps(comparison, first)]
    if first.reference.is_plain_training:
        sentences.append(names.what_plain_training_is(first.reference))
    sentences += map(_in_brief, further)
    if lacks_baseline_with_same_sampling(lead):
        sentences.append("How much of any change is due to the sampling alone is not known.")
    if first.rests_on_one_seed:
        sentences.append(
            "A model was trained only once, so this is about these trained models, "
            "not about their methods."
        )
    sentences += _others_tried(comparison, [change.reference for change in found])
    return Answer(_HELP, verdict, sentences, tone)


def _worst_cell(comparison: Comparison, change: Change) -> str:
    verdict = change.verdicts["worst_cell"]
    errors = f"errors in the worst {names.unit(comparison)}"
    if verdict.note == TOO_FEW:
        return f"There are too few test subjects to judge the {errors}."
    chance = "could be chance" if verdict.verdict == UNDECIDED else "is more than chance"
    if verdict.left_out:
        verb = "fell" if verdict.difference > 0 else "rose"  # the difference is in accuracy
        return (
            f"Leaving aside those too small to judge, {errors} {verb} by "
            f"{number(abs(verdict.difference))} points, which {chance}."
        )

    before, after = (100 - value for value in _before_and_after(comparison, change, "worst_cell"))
    verb = "fell" if after < before else "rose"
    if verdict.verdict == UNDECIDED:
        verb = "went"
    figures = f"from {percent(before)} to {percent(after)}"
    return names.sentence(f"{errors} {verb} {figures}, which {chance}")


def _gaps(comparison: Comparison, change: Change) -> list[str]:
    """A sentence for a gap that clearly narrowed, and one for a gap that clearly widened."""
    sentences: dict[str, str] = {}
    for metric, subject in _GAPS.items():
        verdict = change.verdicts.get(metric)
        if verdict and verdict.verdict != UNDECIDED:
            clause = f"{subject} {_how_a_gap_moved(comparison, change, verdict)}"
            sentences.setdefault(verdict.verdict, names.sentence(clause))
    return list(sentences.values())


def _how_a_gap_moved(comparison: Comparison, change: Change, verdict: Verdict) -> str:
    if verdict.left_out:
        verb = "narrowed" if verdict.difference < 0 else "widened"
        return f"{verb} by {number(abs(verdict.difference))} points, among the larger groups"
    before, after = _before_and_after(comparison, change, verdict.metric)
    verb = "narrowed" if after < before else "widened"
    return f"{verb} from {number(before)} to {number(after)} points"


def _others_tried(comparison: Comparison, references: list[Entry]) -> list[str]:
    """The featured models come first. Test figures never choose which are named."""
    others = [
        entry
        for entry in dict.fromkeys([*comparison.featured, *comparison.selected])
        if entry.references and entry is not comparison.lead and entry not in references
    ]
    sentences = []
    for entry in others[:_MOST_OTHERS]:
        first, *further = changes(comparison, entry)
        clause = f"{names.model(entry)}, which {_IN_BRIEF[first.progress]}"
        if first.reference is not references[0]:
            clause += f" against {names.reference(entry, first.reference)}"
        if first.progress == "helped" and lacks_baseline_with_same_sampling(entry):
            clause += ", perhaps by its sampling alone"
        sentences.append(f"Also tried: {clause}.")
        if entry in comparison.featured or first.progress == "helped":
            sentences += map(_in_brief, further)  # no method takes the credit for its sampler
    if len(others) > _MOST_OTHERS:
        sentences.append(f"The tables have {len(others) - _MOST_OTHERS} more.")
    return sentences


def _in_brief(change: Change) -> str:
    reference = names.reference(change.entry, change.reference)
    return f"Against {reference}, {change.entry.label} {_IN_BRIEF[change.progress]}."


def _cost(comparison: Comparison, change: Change) -> Answer:
    verdict = change.verdicts["accuracy"]
    if verdict.note == TOO_FEW:
        return Answer(_COST, "Cannot tell.", ["There are too few test subjects."], "open")

    before, after = _before_and_after(comparison, change, "accuracy")
    figures = f"from {percent(before)} to {percent(after)}"
    cells_that_lost = losses(comparison, change)
    tone: Tone
    if verdict.verdict == "worse":
        summary, tone = f"{number(-verdict.difference)} points of overall accuracy.", "bad"
        likely = between(-verdict.high, -verdict.low)
        sentences = [f"Accuracy fell {figures}, and the true loss is probably {likely} points."]
    elif verdict.verdict == "better":
        summary, tone = "Nothing that these rows show.", "good"
        sentences = [f"Overall accuracy rose {figures}, which is more than chance."]
    else:
        summary, tone = "No clear loss of overall accuracy.", "plain"
        sentences = [f"Overall accuracy went {figures}."]
        if verdict.low < 0:
            sentences.append(f"A loss of up to {number(-verdict.low)} points cannot be ruled out.")

    if cells_that_lost:
        sentences.append(_where_errors_rose(comparison, cells_that_lost))
        if tone != "bad":
            summary, tone = f"More errors in at least one {names.unit(comparison)}.", "open"
    return Answer(_COST, summary, sentences, tone)


def _where_errors_rose(comparison: Comparison, found: list[Loss]) -> str:
    clauses = [
        f"for {names.cell(comparison, loss.after)}: "
        f"from {percent(loss.before.value)} to {percent(loss.after.value)}"
        for loss in found[:_MOST_LOSSES]
    ]
    if len(found) > _MOST_LOSSES:
        clauses.append(f"and for {len(found) - _MOST_LOSSES} more")
    return f"Errors clearly rose {'; '.join(clauses)}."


def _before_and_after(
    comparison: Comparison, change: Change, metric: FigureName
) -> tuple[float, float]:
    before, after = comparison.estimate(change.reference), comparison.estimate(change.entry)
    return before.figures[metric], after.figures[metric]
