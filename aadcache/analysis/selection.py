"""Choosing among stored models: best settings, references, the selected model, and those to judge.

An *entry* is a method at one setting. Without looking at a figure on the test rows, `choose`:
1. marks each method's *best settings*, by the worst cell on the validation rows;
2. gives each of those its *references*, the models that it is tested against;
3. picks the *selected model*, which the report opens with;
4. lists the *judged* models, which --require applies to.
"""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np

from aadcache.analysis.comparison import Entry, Notes
from aadcache.analysis.pooling import group_by
from aadcache.errors import AadcacheError
from aadcache.metrics.grouping import Grouping
from aadcache.store.records import training_id
from aadcache.store.runs import Run
from aadcache.training.decisions.redeciding import at_point_of
from aadcache.training.methods import BASELINE_METHOD, DEFAULT_METHOD, RECOMMENDED_METHOD

Judge = Literal["last fit", "best settings", "named"]
"""Which models must meet the requirements: the last fit's, each best setting, or all."""

_FEWEST_LABELLED_SUBJECTS = 5
"""What each validation cell needs, where only some rows have the attribute."""


def grouping_to_select_by(validation: Grouping) -> Grouping:
    """The validation rows by group if their labels support that, or else as one group."""
    all_are_labelled = (validation.group >= 0).all()
    sizes = validation.cell_subjects
    if all_are_labelled or (sizes.size and sizes.min() >= _FEWEST_LABELLED_SUBJECTS):
        return validation
    return replace(validation, groups=["all"], group=np.zeros_like(validation.group))


def choose(
    entries: Sequence[Entry], against: str | None, judge: Judge, notes: Notes
) -> tuple[list[Entry], Entry, list[Entry]]:
    """The entries with their references, the selected model, and the models to judge."""
    _mark_best_settings(entries)
    # --against means a method's best settings, or else the rejected one that it names.
    meant = [] if against is None else meant_by(against, entries)
    user_references = [entry for entry in meant if entry.is_best_setting] or meant
    for entry in user_references:
        entry.is_best_setting = True
    best = [entry for entry in entries if entry.is_best_setting]
    _choose_references(best, user_references or [entry for entry in best if entry.is_original])

    def priority(entry: Entry) -> tuple:
        """Among runs that the user named, a baseline yields to others, whenever it was fitted."""
        standing = (not entry.is_baseline, not entry.is_plain_training)
        return standing if judge == "named" else (), _rank(entry), standing, bool(entry.references)

    model = max([entry for entry in best if entry not in user_references] or best, key=priority)
    entries = with_references_at_one_point(entries, notes)
    if judge == "last fit":
        return entries, model, list(dict.fromkeys([model, *_may_be_shipped(best, user_references)]))
    # A reference that debiases is judged too, unless the user made it the reference.
    exempt = [one for one in _references_of(entries) if one.is_baseline or one.redecided_from]
    exempt += user_references
    asked = [entry for entry in entries if entry.is_best_setting or judge == "named"]
    return entries, model, [one for one in asked if one is model or one not in exempt]


def is_meant(run: Run, against: str) -> bool:
    """Whether `--against` names this run: by its method, its folder, or the start of its id."""
    if against.casefold() == run.settings.method.casefold():
        return True
    return run.id.startswith(against) or run.path.resolve() == Path(against).resolve()


def meant_by(against: str, entries: Sequence[Entry]) -> list[Entry]:
    return [entry for entry in entries if any(is_meant(run, against) for run in entry.runs)]


def with_references_at_one_point(entries: Sequence[Entry], notes: Notes) -> list[Entry]:
    """Decide each reference again at its rival's operating point. The new entries are included.

    A stricter threshold would otherwise look like a worse method. The new entries have runs that
    are only in memory, and no predictions yet. A reference that is the same trained model at
    another point is dropped, since it would become a copy of its rival.
    """
    redecided: dict[tuple[Entry, Hashable], Entry | None] = {}
    for entry in entries:
        references = []
        for reference in entry.references:
            if _operating_point(reference) == _operating_point(entry):
                references.append(reference)
            elif training_id(reference.run.record) != training_id(entry.run.record):
                key = reference, _operating_point(entry)
                if key not in redecided:
                    redecided[key] = _decided_like(reference, entry, notes)
                references += filter(None, [redecided[key]])
        entry.references = references

    # Each new entry follows the one that it was made from.
    every = [*entries, *filter(None, redecided.values())]
    return sorted(every, key=lambda entry: entries.index(entry.redecided_from or entry))


def _mark_best_settings(entries: Sequence[Entry]) -> None:
    """Of each method's settings, keep the one with the best worst cell on validation rows.

    The best of the last `fit` is kept too, since the report is about that command.
    Without validation rows there is nothing to choose by, so all are kept.
    """

    def best(candidates: Sequence[Entry]) -> Entry:
        return max(candidates, key=lambda entry: entry.validation_worst_cell)

    last_fit = max(entry.requested for entry in entries)
    for candidates in group_by(entries, _shared_by_candidates):
        if not np.isfinite([entry.validation_worst_cell for entry in candidates]).all():
            continue
        of_last_fit = [entry for entry in candidates if entry.requested == last_fit]
        winners = best(candidates), best(of_last_fit or candidates)
        for entry in candidates:
            entry.is_best_setting = entry in winners


def _may_be_shipped(best: Sequence[Entry], against: Sequence[Entry]) -> list[Entry]:
    """The models that a user who names no run may mean. One of them is always of the last `fit`."""
    meant = [entry for entry in best if not entry.is_baseline and entry not in against]
    last = max(entry.requested for entry in best)
    of_last_fit = [entry for entry in best if entry.requested == last]
    if not any(entry in meant for entry in of_last_fit):
        meant += [entry for entry in of_last_fit if entry not in _references_of(of_last_fit)]
    return meant


def _references_of(entries: Sequence[Entry]) -> set[Entry]:
    """The models that these are tested against, as they are stored and as decided again."""
    references = {reference for entry in entries for reference in entry.references}
    return references | {one.redecided_from for one in references if one.redecided_from}


def _decided_like(reference: Entry, rival: Entry, notes: Notes) -> Entry | None:
    try:
        entry = Entry.of_runs([at_point_of(run, rival.run.settings) for run in reference.runs])
    except AadcacheError as refusal:
        notes.warnings.append(
            f"{rival.method} is not compared with {reference.method}, which cannot be put at the "
            f"same operating point: {str(refusal).removesuffix('.')}."
        )
        return None
    entry.redecided_from = reference
    return entry


def _rank(entry: Entry) -> tuple:
    """The greatest is preferred: the latest `fit`, and within it the methods in this order."""
    return (
        entry.requested,
        entry.is_own_method,
        entry.method == RECOMMENDED_METHOD,
        entry.method == DEFAULT_METHOD,
        not entry.is_baseline,
    )


def _baselines_among(entries: Sequence[Entry]) -> list[Entry]:
    """The models to test the others against, with plain training first.

    They are those of the baseline method. Another method without debiasing serves if there are
    none, or if none of them is plain training.
    """
    without_debiasing = [entry for entry in entries if entry.is_baseline]
    baselines = [entry for entry in without_debiasing if entry.method == BASELINE_METHOD]
    if not baselines:
        baselines = without_debiasing
    elif not any(entry.is_plain_training for entry in baselines):
        baselines += [entry for entry in without_debiasing if entry.is_plain_training]
    return sorted(baselines, key=lambda entry: not entry.is_plain_training)


def _choose_references(entries: Sequence[Entry], against: Sequence[Entry]) -> None:
    """Test each model against the user's choice or own classifier, or else the baselines.

    Unless the user chose it, no model is tested against one with another skew or other labels.
    """
    if against:
        for entry in entries:
            rivals = [one for one in against if one.condition == entry.condition] or against
            entry.references = [] if entry in against else _nearest_of_each_sampling(entry, rivals)
        return
    for same_condition in group_by(entries, lambda entry: entry.condition):
        _choose_references_among(same_condition)


def _choose_references_among(entries: Sequence[Entry]) -> None:
    """Give each model the baselines on the same features, or else the one of lowest `_rank`."""
    first_of_all = None
    by_features = group_by(
        entries, lambda entry: (entry.run.task.layer, entry.run.task.standardize)
    )
    for same_features in by_features:
        candidates = _baselines_among(same_features) or [min(same_features, key=_rank)]
        for entry in same_features:
            # Among the candidates only earlier ones count, so that no pair is tested twice.
            earlier = candidates[: candidates.index(entry)] if entry in candidates else candidates
            entry.references = _nearest_of_each_sampling(entry, earlier)

        # A model that is alone on its features is tested against the first candidate of all.
        if first_of_all is None:
            first_of_all = candidates[0]
        elif len(same_features) == 1:
            same_features[0].references = [first_of_all]


def _shared_by_candidates(entry: Entry) -> Hashable:
    """Settings compete only within one task, version of a method, sampling and operating point."""
    run = entry.run
    method = (run.settings.method, run.settings.source, run.record.revision)
    return str(run.task), method, run.settings.sampling, _operating_point(entry)


def _operating_point(entry: Entry) -> tuple[str, str]:
    return entry.run.settings.operating_point, entry.run.settings.positive


def _nearest_of_each_sampling(entry: Entry, candidates: Sequence[Entry]) -> list[Entry]:
    """For each sampling, one candidate: at the same operating point if any, then nearest in λ."""

    def distance(other: Entry) -> tuple[bool, float]:
        is_at_other_point = _operating_point(other) != _operating_point(entry)
        # λ weights the main loss, so it scales the learning rate too.
        return is_at_other_point, abs(other.run.settings.lambda_ - entry.run.settings.lambda_)

    by_sampling = group_by(candidates, lambda other: other.run.settings.sampling)
    return [min(same_sampling, key=distance) for same_sampling in by_sampling]
