"""From a run to its confirmed slices: search, confirm, describe."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from aadcache.analysis.from_runs import ledger_of
from aadcache.analysis.ledger import Ledger
from aadcache.analysis.slices.candidates import Candidate, Kind, among_labels, among_regions
from aadcache.analysis.slices.conditions import FEWEST_ROWS, label_conditions
from aadcache.analysis.slices.confirmation import Evidence, beats_guessing, weigh_evidence
from aadcache.analysis.slices.rows import Rows, held_out_halves
from aadcache.analysis.slices.traits import Trait, traits_of
from aadcache.protocol.recoding import recoded
from aadcache.store.cache_state import open_unchanged
from aadcache.store.runs import Run

_MOST_SHARED = 0.7
"""A region is not listed if more than this share of it lies in one listed slice of labels."""
_LEAST_SHORTFALL_OF_A_GUESS = 50
"""In points. Even a model that has learnt nothing favours one class or another in some regions."""


@dataclass(frozen=True, kw_only=True)
class Slice:
    """Everything here describes the slice's confirming rows."""

    kind: Kind
    truth: str | None
    """The one true class that its rows have, if it is confined to one."""
    conditions: list[str]
    traits: list[Trait]
    evidence: Evidence
    rows: Rows
    files: list[str]


@dataclass(frozen=True, kw_only=True)
class SliceSearch:
    run: Run
    target: str
    ledger: Ledger
    searched: Rows
    confirming: Rows
    tested: int
    """How many slices the search proposed."""
    unconfirmed: int
    slices: list[Slice]
    """The confirmed ones, worst first."""

    @property
    def classes(self) -> list[str]:
        return self.run.record.categories[self.target]


def find_slices(run: Run, target: str | None = None) -> SliceSearch:
    """A run with several targets needs a search for each. `target` may be left out with one."""
    if target is None:
        (target,) = run.task.targets
    with open_unchanged(run.data, run.cache.name, run.cache.digest) as cache:
        labels = recoded(cache.labels, run.task.recodes)
        searched, confirming = held_out_halves(run, cache, target)
        conditions, candidates = [], []
        if min(len(searched), len(confirming)) >= FEWEST_ROWS:
            conditions = label_conditions(labels, target, searched.places)
            candidates += among_labels(conditions, searched, confirming)
            candidates += among_regions(cache, run.task.layer, searched, confirming)

    confirmed = _confirmed(candidates, confirming, searches=len(run.task.targets))
    classes = run.record.categories[target]
    slices = []
    for candidate, evidence in _without_repeats(confirmed):
        rows = confirming[candidate.members]
        slices.append(
            Slice(
                kind=candidate.kind,
                truth=None if candidate.truth is None else classes[candidate.truth],
                conditions=[condition.text for condition in candidate.conditions],
                traits=traits_of(candidate, conditions, confirming),
                evidence=evidence,
                rows=rows,
                files=labels["file"].iloc[rows.places].tolist(),
            )
        )
    return SliceSearch(
        run=run,
        target=target,
        ledger=ledger_of(run, target, "current"),
        searched=searched,
        confirming=confirming,
        tested=len(candidates),
        unconfirmed=len(candidates) - len(confirmed),
        slices=sorted(slices, key=lambda one: one.evidence.accuracy),
    )


def _confirmed(
    candidates: Sequence[Candidate], rows: Rows, searches: int
) -> list[tuple[Candidate, Evidence]]:
    """The searches of a run's targets share the allowed false alarms evenly."""
    confirmed = []
    for candidate in candidates:
        evidence = weigh_evidence(candidate.members, rows, slices_tested=searches * len(candidates))
        is_guess = candidate.kind == "region" and not beats_guessing(rows)
        needed = _LEAST_SHORTFALL_OF_A_GUESS if is_guess else 0
        if evidence and evidence.least_shortfall > needed:
            confirmed.append((candidate, evidence))
    return confirmed


def _without_repeats(
    confirmed: Sequence[tuple[Candidate, Evidence]],
) -> list[tuple[Candidate, Evidence]]:
    """Leave out a region that labels already describe, unless it is clearly worse than they say."""
    named = [(one, evidence) for one, evidence in confirmed if one.kind == "labels"]

    def is_repeat(region: Candidate, evidence: Evidence) -> bool:
        return any(
            np.isin(region.members, other.members).mean() > _MOST_SHARED
            and evidence.high >= other_evidence.accuracy
            for other, other_evidence in named
        )

    regions = [(one, evidence) for one, evidence in confirmed if one.kind == "region"]
    return named + [(one, evidence) for one, evidence in regions if not is_repeat(one, evidence)]
