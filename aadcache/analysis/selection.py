"""Choosing among models: each method's setting, their references, and the lead model.

Nothing here looks at a figure on the test rows.
"""

from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np

from aadcache.analysis.entries import Entry
from aadcache.analysis.pooling import group_by
from aadcache.metrics.grouping import Grouping
from aadcache.store.requests import last_requested
from aadcache.training.methods import BASELINE_METHOD, DEFAULT_METHOD, RECOMMENDED_METHOD

_FEWEST_LABELLED_SUBJECTS = 5
"""What each validation cell needs, where only some rows have the attribute."""


def grouping_to_select_by(validation: Grouping) -> Grouping:
    """The validation rows by group if their labels support that, or else as one group."""
    all_are_labelled = (validation.group >= 0).all()
    sizes = validation.cell_subjects
    if all_are_labelled or (sizes.size and sizes.min() >= _FEWEST_LABELLED_SUBJECTS):
        return validation
    return replace(validation, groups=["all"], group=np.zeros_like(validation.group))


def select_settings(entries: Sequence[Entry]) -> None:
    """Of each method's settings, select the one with the best worst cell on validation rows.

    Without validation rows there is nothing to choose by, so all stay selected.
    """
    for candidates in group_by(entries, _shared_by_candidates):
        scores = np.array([entry.validation_worst_cell for entry in candidates])
        if not np.isfinite(scores).all():
            continue
        best = candidates[scores.argmax()]
        for entry in candidates:
            entry.selected = entry is best


def choose_references(entries: Sequence[Entry]) -> None:
    """No model is tested against one with another skew or another number of labels."""
    for same_condition in group_by(entries, lambda entry: entry.condition):
        _choose_references_among(same_condition)


def baselines_among(entries: Sequence[Entry]) -> list[Entry]:
    """The models to test the others against, with plain training first.

    They are those of the baseline method. Another method without debiasing stands in if there are
    none, or if none of them is plain training.
    """
    without_debiasing = [entry for entry in entries if entry.is_baseline]
    baselines = [entry for entry in without_debiasing if entry.method == BASELINE_METHOD]
    if not baselines:
        baselines = without_debiasing
    elif not any(entry.is_plain_training for entry in baselines):
        baselines += [entry for entry in without_debiasing if entry.is_plain_training]
    return sorted(baselines, key=lambda entry: not entry.is_plain_training)


def _choose_references_among(entries: Sequence[Entry]) -> None:
    """Give each model the baselines on the same features, or else the first model on them."""
    first_of_all = None
    for same_features in group_by(entries, _features):
        candidates = baselines_among(same_features) or same_features[:1]
        for entry in same_features:
            # Among the candidates only earlier ones count, so that no pair is tested twice.
            earlier = candidates[: candidates.index(entry)] if entry in candidates else candidates
            entry.references = _nearest_of_each_sampling(entry, earlier)

        # A model that is alone on its features is tested against the first candidate of all.
        if first_of_all is None:
            first_of_all = candidates[0]
        elif len(same_features) == 1:
            same_features[0].references = [first_of_all]


def lead_model(entries: Sequence[Entry]) -> Entry:
    """The model that a report opens with."""

    with_points = {entry.method for entry in entries if entry.operating_point}

    def priority(entry: Entry) -> tuple[bool | str, ...]:
        # Of a method's operating points, the one that the user asked for last counts.
        requested = last_requested(entry.run) if entry.method in with_points else ""
        return (
            entry.is_own_method,
            entry.method == RECOMMENDED_METHOD,
            entry.method == DEFAULT_METHOD,
            not entry.is_baseline,
            requested,
            bool(entry.references),
        )

    return max(entries, key=priority)


def featured_models(entries: Sequence[Entry]) -> list[Entry]:
    """The models whose gains a report states: the lead model, and one of the default method."""
    lead = lead_model(entries)
    if lead.method == DEFAULT_METHOD:
        return [lead]
    of_default_method = [entry for entry in entries if entry.method == DEFAULT_METHOD]
    rivals = [entry for entry in of_default_method if entry.condition == lead.condition]
    return [lead, *rivals[:1]]


def _shared_by_candidates(entry: Entry) -> Hashable:
    """Settings compete only within one task, version of a method, sampling and operating point."""
    run = entry.run
    method = (run.settings.method, run.settings.source, run.record.revision)
    return str(run.task), method, run.settings.sampling, _operating_point(entry)


def _operating_point(entry: Entry) -> tuple[str, str]:
    return entry.run.settings.operating_point, entry.run.settings.positive


def _features(entry: Entry) -> Hashable:
    return entry.run.task.layer, entry.run.task.standardize


def _nearest_of_each_sampling(entry: Entry, candidates: Sequence[Entry]) -> list[Entry]:
    """At the same operating point if possible. Then nearest in λ, which scales the rate too."""

    def distance(other: Entry) -> tuple[bool, float]:
        is_at_other_point = _operating_point(other) != _operating_point(entry)
        return is_at_other_point, abs(other.run.settings.lambda_ - entry.run.settings.lambda_)

    by_sampling = group_by(candidates, lambda other: other.run.settings.sampling)
    return [min(same_sampling, key=distance) for same_sampling in by_sampling]
