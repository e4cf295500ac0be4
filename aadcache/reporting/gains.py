"""The paragraphs that say whether a method helped."""

from aadcache.analysis.baselines import lacks_baseline_with_same_sampling
from aadcache.analysis.comparison import Comparison
from aadcache.analysis.entries import Entry
from aadcache.metrics.rates import FigureName
from aadcache.metrics.verdicts import ONE_SEED, TOO_FEW, UNDECIDED, Verdict
from aadcache.reporting.numbers import ranged
from aadcache.training.methods import BASELINE_METHOD

METRIC_NAMES: dict[FigureName, str] = {
    "accuracy": "accuracy",
    "worst_cell": "worst cell",
    "accuracy_gap": "accuracy gap",
    "equalized_odds_gap": "equalised-odds gap",
}


def paragraphs(comparison: Comparison) -> list[str]:
    """A paragraph for each featured model that is tested against another."""
    tested = [entry for entry in comparison.featured if entry.references]
    if not tested:
        return [_without_references(comparison)]
    return [_against_each_reference(comparison, entry) for entry in tested]


def _against_each_reference(comparison: Comparison, entry: Entry) -> str:
    """Each baseline gets its own sentence, so that no method takes credit for its sampler."""
    sentences = [_against(comparison, entry, reference) for reference in entry.references]
    if lacks_baseline_with_same_sampling(entry):
        sentences.append(
            "How much of that is due to the sampling alone is not known without a "
            f"{BASELINE_METHOD} run with the same sampling."
        )
    return " ".join(sentences)


def _without_references(comparison: Comparison) -> str:
    for entry in comparison.selected:
        if comparison.lead in entry.references:
            return _against(comparison, entry, comparison.lead)
    if len({entry.condition for entry in comparison.selected if entry.runs}) > 1:
        return "No other model with the same features, skew and labels is here to compare it with."
    if len(comparison.selected) > 1:
        return "The other models here read other features, and are not tested against it."
    if len(comparison.entries) > 1:
        return f"It was chosen from {len(comparison.entries)} settings, on validation rows."
    return "No other model on these test rows is here to compare it with."


def _against(comparison: Comparison, entry: Entry, reference: Entry) -> str:
    verdicts = comparison.verdicts(entry, reference)
    judged = [one for one in verdicts if one.note != TOO_FEW]
    unjudged = [METRIC_NAMES[one.metric] for one in verdicts if one.note == TOO_FEW]

    clauses = []
    for outcome in ("better", "worse", UNDECIDED):
        metrics = [_metric(one) for one in judged if one.verdict == outcome]
        if metrics:
            clauses.append(f"{outcome} in {_join_with_and(metrics)}")
    if unjudged:
        clauses.append(f"tested on too few subjects to judge its {_join_with_and(unjudged)}")

    sentence = f"Against {_role(entry, reference)}, {entry.label} is {'; and '.join(clauses)}."
    if any(one.note == ONE_SEED for one in verdicts):
        sentence += " With one seed, that is about these trained models, not about their methods."
    return sentence


def _metric(verdict: Verdict) -> str:
    """The metric's name. Only the worst cell has its difference here; the table has the rest."""
    details = []
    if verdict.metric == "worst_cell":
        details.append(ranged(verdict.difference, verdict.low, verdict.high, "+"))
    if verdict.left_out:
        details.append("among the larger groups or cells only")
    name = METRIC_NAMES[verdict.metric]
    return f"{name} ({', '.join(details)})" if details else name


def _role(entry: Entry, reference: Entry) -> str:
    """The reference's label, with what kind of baseline it is for this model."""
    if not reference.is_baseline:
        return reference.label
    if reference.is_plain_training:
        return f"plain training ({reference.label})"
    if entry.sampling == reference.sampling:
        return f"{reference.label} with the same sampling"
    return f"{reference.label} with even {reference.sampling}"


def _join_with_and(words: list[str]) -> str:
    *first, last = words
    return f"{', '.join(first)} and {last}" if first else last
