"""Stored runs as a source of predictions: each has its test rows, and the count of all others.

Runs with the same test rows make one `Comparison` for each target. In it, the seeds of a setting
are pooled into an `Entry`, and `selection` chooses among the entries by their validation rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from aadcache import tables
from aadcache.analysis import pooling, selection
from aadcache.analysis.comparison import Comparison, Entry, Notes, groupings
from aadcache.analysis.ledger import Ledger
from aadcache.errors import AadcacheError, listing
from aadcache.metrics.estimates import Estimate
from aadcache.protocol import groups, questions
from aadcache.protocol.coding import RecodeRules, parse_recodes, recoded
from aadcache.protocol.experiment import Experiment
from aadcache.protocol.fates import Count
from aadcache.protocol.operating_points import positive_place
from aadcache.store.cache import Cache, cache_path, cache_state, current_digest, open_unchanged
from aadcache.store.runs import Run, column_prefix
from aadcache.store.selection import request_of
from aadcache.training.methods import of_earlier_revision
from aadcache.training.plan import experiment_of
from aadcache.training.records import fate_counts

_CHANGED_CACHE = {
    "older": "The cache '{}' has changed since this fit, so its test rows are out of date. "
    "Fit again, or test the run on today's rows with `aadcache evaluate`.",
    "missing": "The cache '{}' is gone, so its rows cannot be checked. Put it back.",
    "unreadable": "The cache '{}' cannot be read, so its rows cannot be checked. "
    "See `aadcache info`.",
}
_NO_TRUE_LABELS = (
    "No test row has a true label of {attr}, and a guess is never tested on, so this report cannot "
    "measure a gap. Label {attr} on some test rows and fit again, or test the run on labelled "
    "rows with `aadcache evaluate`."
)


@dataclass(frozen=True, kw_only=True)
class Choices:
    """What the user said about the models, and what is wrong with the folder of runs."""

    judge: selection.Judge = "last fit"
    against: str | None = None
    positive: str | int | None = None
    faults: Sequence[str] = ()


_NO_CHOICES = Choices()


def comparisons(
    runs: Sequence[Run], data: Path, choices: Choices = _NO_CHOICES
) -> list[Comparison]:
    """A comparison for each set of test rows and each target. Those of the last fit come first."""
    cache_names = {run.cache.name for run in runs}
    current_digests = {name: current_digest(data, name) for name in cache_names}

    found = []
    for same_rows in pooling.by_test_rows(runs):
        first = same_rows[0]
        state = cache_state(first.cache.digest, current_digests[first.cache.name])
        for target in first.task.targets:
            found.append(_comparison(same_rows, target, state, choices))
    found.sort(key=lambda one: (_last_requested(one), _is_up_to_date(one)), reverse=True)
    if choices.judge == "last fit":  # of one problem's comparisons, the latest is now first
        problems = pooling.group_by(found, lambda one: (one.run.cache.name, one.target, one.attrs))
        for last, *others in problems:
            for other in others:
                if _takes_the_place_of(last, other):
                    other.judged = []
    return found


def selected_model(runs: Sequence[Run], data: Path) -> Entry:
    """The selected model of the task that was fitted last. No test figure chooses it."""
    if not runs:
        raise AadcacheError("No run matches, so none is selected. See `aadcache runs`.")
    last = max(runs, key=lambda run: request_of(run).time)
    rivals = [run for run in runs if pooling.family_of(run) == pooling.family_of(last)]
    return comparisons(rivals, data)[0].selected_model


def ledger_of(run: Run, target: str, state: str, faults: Sequence[str] = ()) -> Ledger:
    """`state` is that of the run's cache, and `faults` are what else is known to be wrong."""
    counts: Sequence[Count] = run.record.fates.get(target, [])
    if state != "current":
        faults = [*faults, _CHANGED_CACHE[state].format(run.cache.name)]
    elif not counts:  # a run from before format 3
        try:
            with open_unchanged(run.data, run.cache.name, run.cache.digest) as cache:
                counts = fate_counts(cache, run.task, split_drawn_again(run, cache))[target]
        except AadcacheError:
            faults = [*faults, f"The split of run {run.id} cannot be checked today. Fit again."]
    if run.tested_attrs != run.task.attrs:
        faults = [*faults, _NO_TRUE_LABELS.format(attr=run.task.attrs[0])]
    return Ledger(
        target=target, attrs=run.task.attrs, counts=counts, faults=faults, needs_refit=True
    )


def split_drawn_again(run: Run, cache: Cache) -> Experiment:
    """The run's split, from its unchanged cache. It refuses if other rows would be chosen today."""
    experiment = experiment_of(cache, run.task)
    if experiment.digest("train", "val", "test") != run.split.digest:
        raise AadcacheError(f"An earlier revision drew the split of run {run.id}. Fit it again.")
    return experiment


def places_in_cache(run: Run, cache: Cache, predictions: pd.DataFrame) -> np.ndarray:
    """Where the run's rows lie in its unchanged cache. They are one side's, or both sides'."""
    files = pd.Index(cache.labels["file"])
    if files.is_unique:
        return files.get_indexer(predictions["file"])

    # A photo of two faces has two rows. Drawing the run's split again tells which is which.
    held_out = experiment_of(cache, run.task).side(*predictions["split"].unique()).sort_index()
    if held_out["file"].tolist() != predictions["file"].tolist():
        raise AadcacheError(
            f"Some files have several rows in the cache '{cache.name}', and run {run.id} does not "
            "say which of them it was tested on. Fit it again."
        )
    return held_out.index.to_numpy()


def check_against(against: str | None, runs: Sequence[Run]) -> None:
    if against is None:
        return
    meant = [run for run in runs if selection.is_meant(run, against)]
    if not meant or sum(run.id.startswith(against) for run in meant) > 1:
        methods = sorted({run.settings.method for run in runs})
        raise AadcacheError(
            f"--against {against} {'fits several runs' if meant else 'names none of these runs'}. "
            f"Give a run's id, or one of their methods: {listing(methods)}."
        )


def _comparison(runs: Sequence[Run], target: str, state: str, choices: Choices) -> Comparison:
    """From runs that share their test rows."""
    entries = []
    for same_split in pooling.group_by(runs, lambda run: (run.split.digest, run.task.labelled)):
        entries += _entries(same_split, target)
    entries.sort(key=lambda entry: pooling.table_order(entry.run))

    notes = Notes()
    entries, model, judged = selection.choose(entries, choices.against, choices.judge, notes)
    for entry in entries:
        if entry.redecided_from:
            _read_predictions(entry, target, _is_test(entry.run))
    pooling.label_entries(entries)

    run = model.run
    rows, truth = _rows_and_truth(run, target, "test")
    classes, of_fit = truth.cat.categories.tolist(), model.positive or request_of(run).positive
    return Comparison(
        target=target,
        attrs=run.tested_attrs,
        rows=rows,
        groupings=groupings(
            rows,
            truth,
            run.tested_attrs,
            [name for name in run.record.reported if rows[name].notna().any()],
        ),
        ledger=ledger_of(run, target, state, choices.faults),
        entries=entries,
        selected_model=model,
        judged=judged,
        notes=notes,
        positive=positive_place(classes, choices.positive, of_fit),
        family=(pooling.family_of(run), target),
        cache_state=state,
    )


def _last_requested(comparison: Comparison) -> str:
    return max(entry.requested for entry in comparison.stored)


def _is_up_to_date(comparison: Comparison) -> bool:
    return comparison.cache_state == "current" and not of_earlier_revision(comparison.run)


def _takes_the_place_of(last: Comparison, other: Comparison) -> bool:
    """Whether `other` need not be judged: it is outdated or faulty, and `last` replaces it."""
    if not _is_up_to_date(last):
        return False
    is_earlier = _last_requested(other) < _last_requested(last)
    return not _is_up_to_date(other) or (is_earlier and bool(other.ledger.problems))


def _entries(runs: Sequence[Run], target: str) -> list[Entry]:
    """An entry for each setting, from runs that share their validation and test rows and labels."""
    first = runs[0]
    is_test = _is_test(first)
    validation = None
    if not is_test.all():
        rows, truth = _rows_and_truth(first, target, "val")
        validation = selection.grouping_to_select_by(groupings(rows, truth, first.task.attrs)[0])

    entries = [Entry.of_runs(seeds) for seeds in pooling.by_setting(runs)]
    for entry in entries:
        predictions = _read_predictions(entry, target, is_test)
        if validation:
            estimate = Estimate(validation, predictions[:, ~is_test])
            entry.validation_worst_cell = estimate.figures["worst_cell"]
            entry.validated_by_class = len(validation.groups) == 1
    return entries


def _is_test(run: Run) -> np.ndarray:
    return run.predictions(["split"])["split"].to_numpy() == "test"


def _read_predictions(entry: Entry, target: str, is_test: np.ndarray) -> np.ndarray:
    """Give the entry its test rows' predictions. Returns those of the validation rows too."""
    column = column_prefix(entry.run.task.targets, target) + "prediction"
    classes = pd.Index(entry.run.record.categories[target], dtype=object)
    by_seed = np.array(
        [classes.get_indexer(run.predictions([column])[column]) for run in entry.runs]
    )
    entry.predictions = by_seed[:, is_test]
    entry.read_probabilities = partial(_test_probabilities, entry.runs, target, is_test)
    return by_seed


def _test_probabilities(
    seeds: Sequence[Run], target: str, is_test: np.ndarray
) -> np.ndarray | None:
    """None if one of the runs has been removed since the report was made."""
    prefix = column_prefix(seeds[0].task.targets, target)
    columns = [f"{prefix}p_{name}" for name in seeds[0].record.categories[target]]
    try:
        return np.array([run.predictions(columns)[columns].to_numpy()[is_test] for run in seeds])
    except AadcacheError:
        if all(run.path.exists() for run in seeds):
            raise
        return None


def _rows_and_truth(
    run: Run, target: str, side: Literal["val", "test"]
) -> tuple[pd.DataFrame, pd.Series]:
    """The rows on one side of the split, with their attributes and truth as categories."""
    categories = run.record.categories
    rows = run.predictions()
    rows = rows[rows["split"] == side].reset_index(drop=True)
    for attr in run.record.reported:
        rows[attr] = _categorical(rows[attr], categories[attr])
    truth = rows[column_prefix(run.task.targets, target) + "truth"]
    return rows, _categorical(truth, categories[target])


def _categorical(values: pd.Series, names: Sequence[str]) -> pd.Series:
    """A value that is not among the names becomes NaN."""
    return values.astype("category").cat.set_categories(pd.Index(names, dtype=object))


def add_bands(
    comparisons: Sequence[Comparison], by: str, cut: groups.Rules, recode: RecodeRules
) -> None:
    for comparison in comparisons:
        comparison.by = _band_of_each_row(comparison, by, cut, recode)
    if all(comparison.by is None for comparison in comparisons):
        raise AadcacheError(f"--by {by} is the attribute itself. Name another column.")


def _band_of_each_row(
    comparison: Comparison, by: str, cut: groups.Rules, recode: RecodeRules
) -> pd.Series | None:
    """None if the bands would be the groups themselves, so that none holds two groups."""
    run = comparison.run
    # An attribute that was cut is stored with its numbers from before the cut, too.
    stored_as = {name: name for name in run.record.reported}
    stored_as |= {name: f"{name}.value" for name in run.task.cuts}
    labels = pd.DataFrame({name: comparison.rows[column] for name, column in stored_as.items()})
    labels = labels.astype(object).fillna("")
    if not tables.has_column(labels, by) and comparison.cache_state == "current":
        with Cache(cache_path(run.data, run.cache.name)) as cache:
            places = places_in_cache(run, cache, comparison.rows)
            labels = recoded(cache.labels.iloc[places], run.task.recodes)

    by = tables.column(labels, by)
    cuts, recodes = groups.parse_cuts(cut, labels), parse_recodes(recode, labels)
    if {*cuts, *recodes} - {by}:
        raise AadcacheError(
            f"In a report, --cut and --recode apply to the column of --by, which is {by}."
        )
    if not cuts and not recodes and by in run.record.reported:
        return None if comparison.attrs == (by,) else comparison.rows[by]

    labels = recoded(labels, recodes)
    questions.check_codes(labels, [by], run.task.recodes | recodes, run.task.keep)
    bands = groups.grouped(labels[by], cuts.get(by, run.task.cuts.get(by)))
    groups.check_attribute(by, bands)
    return pd.Series(bands, name=by)
