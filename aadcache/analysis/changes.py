"""Whether one model is an improvement on another, and at whose expense."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from aadcache.analysis import error_rates
from aadcache.analysis.comparison import Comparison
from aadcache.analysis.entries import Entry
from aadcache.analysis.error_rates import ErrorRate
from aadcache.metrics.grouping import Rate
from aadcache.metrics.proportions import ERROR_RATE, difference_lower
from aadcache.metrics.rates import FigureName
from aadcache.metrics.verdicts import ONE_SEED, TOO_FEW, Verdict

Progress = Literal["helped", "narrowed a gap", "mixed", "hurt", "unclear", "untested"]


@dataclass(frozen=True, kw_only=True)
class Change:
    """From the reference to the entry. The verdicts are the comparison's own, corrected ones."""

    entry: Entry
    reference: Entry
    verdicts: dict[FigureName, Verdict]

    @property
    def progress(self) -> Progress:
        """A gap also narrows if the best-served group loses. So only a better worst cell helps."""
        on_bias = [verdict for name, verdict in self.verdicts.items() if name != "accuracy"]
        if all(verdict.note == TOO_FEW for verdict in on_bias):
            return "untested"
        outcomes = {verdict.verdict for verdict in on_bias}
        if "worse" in outcomes:
            return "mixed" if "better" in outcomes else "hurt"
        if self.verdicts["worst_cell"].verdict == "better":
            return "helped"
        return "narrowed a gap" if "better" in outcomes else "unclear"

    @property
    def rests_on_one_seed(self) -> bool:
        return any(verdict.note == ONE_SEED for verdict in self.verdicts.values())


@dataclass(frozen=True, kw_only=True)
class Loss:
    """One cell's errors under the reference, and under the entry."""

    before: ErrorRate
    after: ErrorRate


def changes(comparison: Comparison, entry: Entry) -> list[Change]:
    """A change from each of the entry's references, with plain training first."""
    references = sorted(entry.references, key=lambda reference: not reference.is_plain_training)
    return [
        _change(entry, reference, comparison.verdicts(entry, reference)) for reference in references
    ]


def changes_to_lead(comparison: Comparison) -> list[Change]:
    """Each pair is tested once. If others are tested against the lead model, turn one round."""
    lead = comparison.lead
    if lead.references:
        return changes(comparison, lead)
    for rival in comparison.selected:
        if lead in rival.references:
            verdicts = [_turned_round(verdict) for verdict in comparison.verdicts(rival, lead)]
            return [_change(lead, rival, verdicts)]
    return []


def losses(comparison: Comparison, change: Change) -> list[Loss]:
    """The cells whose errors have clearly risen, the surest first.

    The bound holds for all cells at once (Bonferroni). It treats the two models as independent,
    which is cautious for models that tend to fail on the same rows.
    """
    before, after = comparison.estimate(change.reference), comparison.estimate(change.entry)
    recalls = comparison.main.recalls
    error_rate = ERROR_RATE / comparison.main.rows.size
    falls = difference_lower(before.proportions(recalls), after.proportions(recalls), error_rate)
    found = []
    for class_, group in sorted(np.argwhere(falls > 0), key=lambda cell: -falls[tuple(cell)]):
        rate = Rate("recall", int(class_))
        loss = Loss(
            before=error_rates.in_each_group(before, rate)[group],
            after=error_rates.in_each_group(after, rate)[group],
        )
        found.append(loss)
    return found


def _change(entry: Entry, reference: Entry, verdicts: list[Verdict]) -> Change:
    by_metric = {verdict.metric: verdict for verdict in verdicts}
    return Change(entry=entry, reference=reference, verdicts=by_metric)


def _turned_round(verdict: Verdict) -> Verdict:
    """The same verdict, as the other model sees it."""
    turned = replace(verdict, difference=-verdict.difference, low=-verdict.high, high=-verdict.low)
    if verdict.verdict == "better":
        return replace(turned, verdict="worse")
    if verdict.verdict == "worse":
        return replace(turned, verdict="better")
    return turned
