"""From a run to its slices: half of the held-out rows propose them, and the others confirm.

A *slice* is a set of rows on which the model does worse than on the rest. It is given either by
conditions on labels, such as `age <= 4`, or by a *region* of feature space, which has none.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from aadcache.analysis.comparison import Comparison, Notes
from aadcache.analysis.slices.labels import Trait, among_labels, label_conditions, traits_of
from aadcache.analysis.slices.regions import among_regions
from aadcache.analysis.slices.search import FEWEST_ROWS, Candidate, Rows
from aadcache.analysis.sources.from_cache import Evaluation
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
    classes: Sequence[str]
    cache: str
    """The name of the cache whose rows were searched."""
    unit: str
    """What the two halves never share: a subject, or an image if no subjects are known."""
    notes: Notes
    searched: Rows
    confirming: Rows
    tested: int
    """How many slices the search proposed."""
    unconfirmed: int
    slices: list[Slice]
    """The confirmed ones, worst first."""


@dataclass(frozen=True, kw_only=True)
class _HeldOut:
    """A model's answers for one target, on rows that it did not train on."""

    target: str
    classes: Sequence[str]
    places: np.ndarray
    """The rows' numbers in the cache. The arrays below have an entry for each."""
    truth: np.ndarray
    predicted: np.ndarray
    probabilities: np.ndarray | None
    is_test: np.ndarray
    """The others are validation rows."""
    notes: Notes


def find_slices(run: Run, target: str) -> SliceSearch:
    """Search the predictions that a run stored for its own cache."""
    with open_unchanged(run.data, run.cache.name, run.cache.digest) as cache:
        labels = recoded(cache.labels, run.task.recodes)
        return _search(run, cache, labels, _stored_rows(run, cache, target), len(run.task.targets))


def find_slices_in(evaluation: Evaluation) -> list[SliceSearch]:
    """Search the very rows that `evaluate` scores for one run, for each target that it tests."""
    (run,), cache = evaluation.runs, evaluation.cache
    labels = evaluation.labels[: cache.rows]  # without the skipped images
    comparisons = evaluation.comparisons()
    return [_search(run, cache, labels, _scored_rows(one), len(comparisons)) for one in comparisons]


def _stored_rows(run: Run, cache: Cache, target: str) -> _HeldOut:
    predictions = run.predictions()
    prefix = column_prefix(run.task.targets, target)
    classes = pd.Index(run.record.categories[target])
    return _HeldOut(
        target=target,
        classes=classes.tolist(),
        places=places_in_cache(run, cache, predictions),
        truth=classes.get_indexer(predictions[f"{prefix}truth"]),
        predicted=classes.get_indexer(predictions[f"{prefix}prediction"]),
        probabilities=predictions[[f"{prefix}p_{name}" for name in classes]].to_numpy(float),
        is_test=(predictions["split"] == "test").to_numpy(),
        notes=Notes(warnings=ledger_of(run, target, "current").problems),
    )


def _scored_rows(comparison: Comparison) -> _HeldOut:
    model, notes = comparison.selected_model, comparison.notes
    return _HeldOut(
        target=comparison.target,
        classes=comparison.main.classes,
        places=comparison.rows.index.to_numpy(),
        truth=comparison.main.truth,
        predicted=model.predictions[0],  # of its only seed
        probabilities=None if model.probabilities is None else model.probabilities[0],
        is_test=np.ones(len(comparison.rows), bool),
        notes=Notes(notes.about, [*comparison.ledger.problems, *notes.warnings]),
    )


def _search(
    run: Run, cache: Cache, labels: pd.DataFrame, held_out: _HeldOut, searches: int
) -> SliceSearch:
    """`labels` are the cache's, recoded. `searches` is how many targets are searched in all."""
    target, classes = held_out.target, held_out.classes
    identities = split.Identities.of(cache.labels.iloc[held_out.places])
    searched, confirming = _halves(held_out, identities, run.task.split_seed)
    conditions, candidates = [], []
    if min(len(searched), len(confirming)) >= FEWEST_ROWS:
        conditions = label_conditions(labels, target, searched.places)
        candidates += among_labels(conditions, searched, confirming)
        candidates += among_regions(cache, run.task.layer, searched, confirming)

    confirmed = confirm(candidates, confirming, searches)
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
        classes=classes,
        cache=cache.name,
        unit="subject" if (identities.subjects != "").any() else "image",
        notes=held_out.notes,
        searched=searched,
        confirming=confirming,
        tested=len(candidates),
        unconfirmed=len(candidates) - len(confirmed),
        slices=sorted(slices, key=lambda one: one.evidence.accuracy),
    )


def _halves(held_out: _HeldOut, identities: split.Identities, seed: int) -> tuple[Rows, Rows]:
    """The rows to search, and the rows to confirm on. No subject is in both.

    Validation rows may have shaped the model, so they are searched but confirm nothing.
    """
    rows = Rows(
        places=held_out.places,
        subjects=identities.units,
        truth=held_out.truth,
        predicted=held_out.predicted,
        scores=_scores(held_out),
    )

    names = split.unit_names(identities.units, identities.images, identities.subjects)
    keys = split.shuffle_keys(names, seed, "slices")
    test = np.flatnonzero(held_out.is_test)
    # Shuffled, so that the first files of a slice are a fair sample of it.
    test = test[np.argsort(split.shuffle_keys(identities.images[test], 0, "order"), kind="stable")]
    drawn = split.hold_out(rows.subjects[test], rows.truth[test], keys[test], _CONFIRMING_SHARE)
    confirming = rows[test[drawn]]
    searched = rows[~np.isin(rows.subjects, confirming.subjects)]
    if len(searched) > _MOST_ROWS_SEARCHED:
        sample = np.random.default_rng(0).choice(len(searched), _MOST_ROWS_SEARCHED, replace=False)
        searched = searched[sample]
    return searched, confirming


def _scores(held_out: _HeldOut) -> np.ndarray:
    """Centred log-probabilities. For a model that has none, 1 for the predicted class."""
    probabilities = held_out.probabilities
    if probabilities is not None and np.isfinite(probabilities).all():
        scores = np.log(probabilities.clip(min=_SMALLEST_PROBABILITY))
    else:
        scores = (held_out.predicted[:, None] == np.arange(len(held_out.classes))).astype(float)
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
