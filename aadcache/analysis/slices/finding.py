"""From a run to its slices: half of the held-out rows propose them, and the others confirm.

A *slice* is a set of rows on which the model does worse than on the rest. It is given either by
conditions on labels, such as `age <= 4`, or by a *region* of feature space, which has none.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from aadcache.analysis.ledger import Ledger
from aadcache.analysis.slices.labels import Trait, among_labels, label_conditions, traits_of
from aadcache.analysis.slices.regions import among_regions
from aadcache.analysis.slices.search import FEWEST_ROWS, Candidate, Rows
from aadcache.analysis.sources.from_runs import ledger_of, places_in_cache
from aadcache.metrics.clusters import Clusters
from aadcache.metrics.proportions import ALPHA, Proportions, difference_lower
from aadcache.protocol import split
from aadcache.protocol.coding import recoded
from aadcache.store.cache import Cache, open_unchanged
from aadcache.store.runs import Run, column_prefix

_CONFIRMING_SHARE = 0.5
_MOST_ROWS_SEARCHED = 30_000
_SMALLEST_PROBABILITY = 1e-12
_FEWEST_SUBJECTS = 5
"""Effective subjects. A slice that is mostly one person says nothing of other people."""
_MOST_SHARED = 0.7
"""A region is not listed if more than this share of it lies in one listed slice of labels."""
_LEAST_SHORTFALL_OF_A_GUESS = 50
"""In points. Even a model that has learnt nothing favours one class or another in some regions."""


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """Accuracies are in percent."""

    accuracy: float
    low: float
    high: float
    others: float
    """The accuracy of the other rows, weighted to the slice's mix of true classes."""
    least_shortfall: float
    """A lower confidence bound for `others` minus `accuracy`."""


@dataclass(frozen=True, kw_only=True)
class Slice:
    """Everything here describes the slice's confirming rows."""

    kind: Literal["labels", "region"]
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


def find_slices(run: Run, target: str) -> SliceSearch:
    with open_unchanged(run.data, run.cache.name, run.cache.digest) as cache:
        labels = recoded(cache.labels, run.task.recodes)
        searched, confirming = _held_out_halves(run, cache, target)
        conditions, candidates = [], []
        if min(len(searched), len(confirming)) >= FEWEST_ROWS:
            conditions = label_conditions(labels, target, searched.places)
            candidates += among_labels(conditions, searched, confirming)
            candidates += among_regions(cache, run.task.layer, searched, confirming)

    confirmed = confirm(candidates, confirming, searches=len(run.task.targets))
    classes = run.record.categories[target]
    slices: list[Slice] = []
    for candidate, evidence in confirmed:
        rows = confirming[candidate.members]
        if candidate.conditions or not any(_repeats(rows, evidence, one) for one in slices):
            found = Slice(
                kind="labels" if candidate.conditions else "region",
                truth=None if candidate.truth is None else classes[candidate.truth],
                conditions=[condition.text for condition in candidate.conditions],
                traits=traits_of(candidate, conditions, confirming),
                evidence=evidence,
                rows=rows,
                files=labels["file"].iloc[rows.places].tolist(),
            )
            slices.append(found)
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


def _held_out_halves(run: Run, cache: Cache, target: str) -> tuple[Rows, Rows]:
    """The rows to search, and the rows to confirm on. No subject is in both.

    Validation rows may have shaped the model, so they are searched but confirm nothing.
    """
    predictions = run.predictions()
    prefix = column_prefix(run.task.targets, target)
    classes = pd.Index(run.record.categories[target])
    places = places_in_cache(run, cache, predictions)
    identities = split.Identities.of(cache.labels.iloc[places])
    predicted = classes.get_indexer(predictions[f"{prefix}prediction"])
    probabilities = predictions[[f"{prefix}p_{name}" for name in classes]].to_numpy(float)
    rows = Rows(
        places=places,
        subjects=identities.units,
        truth=classes.get_indexer(predictions[f"{prefix}truth"]),
        predicted=predicted,
        scores=_scores(probabilities, predicted),
    )

    names = split.unit_names(identities.units, identities.images, identities.subjects)
    keys = split.shuffle_keys(names, run.task.split_seed, "slices")
    test = np.flatnonzero(predictions["split"] == "test")
    # Shuffled, so that the first files of a slice are a fair sample of it.
    test = test[np.argsort(split.shuffle_keys(identities.images[test], 0, "order"), kind="stable")]
    drawn = split.hold_out(rows.subjects[test], rows.truth[test], keys[test], _CONFIRMING_SHARE)
    confirming = rows[test[drawn]]
    searched = rows[~np.isin(rows.subjects, confirming.subjects)]
    if len(searched) > _MOST_ROWS_SEARCHED:
        sample = np.random.default_rng(0).choice(len(searched), _MOST_ROWS_SEARCHED, replace=False)
        searched = searched[sample]
    return searched, confirming


def _scores(probabilities: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """Centred log-probabilities. For a model that has none, 1 for the predicted class."""
    if np.isfinite(probabilities).all():
        scores = np.log(probabilities.clip(min=_SMALLEST_PROBABILITY))
    else:
        scores = (predicted[:, None] == np.arange(probabilities.shape[1])).astype(float)
    return scores - scores.mean(axis=1, keepdims=True)


def confirm(
    candidates: Sequence[Candidate], rows: Rows, searches: int
) -> list[tuple[Candidate, Evidence]]:
    """Those surely worse on `rows`. The `searches`, one a target, share the error rate."""
    confirmed = []
    for candidate in candidates:
        evidence = weigh_evidence(candidate.members, rows, slices_tested=searches * len(candidates))
        is_region_of_a_guesser = not candidate.conditions and not _beats_guessing(rows)
        needed = _LEAST_SHORTFALL_OF_A_GUESS if is_region_of_a_guesser else 0
        if evidence and evidence.least_shortfall > needed:
            confirmed.append((candidate, evidence))
    return confirmed


def weigh_evidence(places: np.ndarray, rows: Rows, slices_tested: int) -> Evidence | None:
    """The bounds hold for all tested slices at once (Bonferroni), so also for those picked out.

    The result is None if the slice is too small to judge, or one of its classes has no other rows.
    """
    members = np.isin(np.arange(len(rows)), places)
    inside = np.bincount(rows.truth[members], minlength=rows.class_count)
    outside = np.bincount(rows.truth[~members], minlength=rows.class_count)
    if len(places) < FEWEST_ROWS or not outside[inside > 0].all():
        return None
    # With the same mix of classes on both sides, a slice is not blamed for a hard class.
    weights = np.where(members, 1, (inside / outside.clip(min=1))[rows.truth])
    clusters = Clusters.of(rows.subjects, np.where(members, 0, 1), groups=2)
    measured = Proportions.measure(clusters, weights, rows.correct[None])
    if measured.subjects.min() < _FEWEST_SUBJECTS:
        return None
    own, others = measured[0], measured[1]
    alpha = ALPHA / slices_tested
    return Evidence(
        accuracy=float(own.value),
        low=float(own.lower(alpha / 2)),
        high=float(own.upper(alpha / 2)),
        others=float(others.value),
        least_shortfall=float(difference_lower(others, own, alpha)),
    )


def _beats_guessing(rows: Rows) -> bool:
    """Whether the mean of the classes' recalls is above that of a guess, beyond chance."""
    class_sizes = np.bincount(rows.truth)
    clusters = Clusters.of(rows.subjects, np.zeros(len(rows), int), groups=1)
    measured = Proportions.measure(clusters, 1 / class_sizes[rows.truth], rows.correct[None])
    return bool(measured.lower()[0] > 100 / np.count_nonzero(class_sizes))


def _repeats(region: Rows, evidence: Evidence, other: Slice) -> bool:
    """Whether labels already describe a region, which is not clearly worse than they say."""
    is_inside = np.isin(region.places, other.rows.places).mean() > _MOST_SHARED
    return other.kind == "labels" and is_inside and evidence.high >= other.evidence.accuracy
