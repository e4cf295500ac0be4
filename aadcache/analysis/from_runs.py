"""The steps from stored runs to comparisons."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from aadcache.analysis import pooling, selection
from aadcache.analysis.band_column import band_of_each_row
from aadcache.analysis.comparison import RunComparison
from aadcache.analysis.entries import Entry
from aadcache.analysis.groupings import groupings
from aadcache.analysis.labels import label_entries
from aadcache.errors import AadcacheError
from aadcache.metrics.estimates import Estimate
from aadcache.protocol.groups import Rules
from aadcache.store.cache_state import cache_state, current_digest
from aadcache.store.requests import last_requested
from aadcache.store.runs import Run, column_prefix
from aadcache.training.revisions import of_earlier_revision


def comparisons(
    runs: Sequence[Run], data: Path, by: str | None = None, cut: Rules = None
) -> list[RunComparison]:
    """A comparison for each set of test rows and each target. The up-to-date ones come first."""
    cache_names = {run.cache.name for run in runs}
    current_digests = {name: current_digest(data, name) for name in cache_names}

    found = []
    for same_rows in pooling.by_test_rows(runs):
        first = same_rows[0]
        state = cache_state(first.cache.digest, current_digests[first.cache.name])
        for target in first.task.targets:
            found.append(_comparison(same_rows, target, state))

    if by:
        for comparison in found:
            comparison.by = band_of_each_row(comparison, data, by, cut)
        if all(comparison.by is None for comparison in found):
            raise AadcacheError(f"--by {by} is the attribute itself. Name another column.")
    return sorted(found, key=lambda one: (one.cache_state != "current", one.earlier_revision))


def selected_run(runs: Sequence[Run], data: Path) -> Run:
    """The lead model's first seed, in the task that was fitted last. No test figure chooses it."""
    if not runs:
        raise AadcacheError("No run matches, so none is selected. See `aadcache runs`.")
    last = max(runs, key=last_requested)
    rivals = [run for run in runs if pooling.family_of(run) == pooling.family_of(last)]
    first_split = pooling.by_test_rows(rivals)[0]
    return comparisons(first_split, data)[0].lead.run


def _comparison(runs: Sequence[Run], target: str, state: str) -> RunComparison:
    """From runs that share their test rows."""
    entries = []
    for same_split in pooling.group_by(runs, lambda run: (run.split.digest, run.task.labelled)):
        entries += _entries(same_split, target)
    entries.sort(key=lambda entry: pooling.table_order(entry.run))
    label_entries(entries)
    selection.select_settings(entries)
    selection.choose_references([entry for entry in entries if entry.selected])

    first = runs[0]
    rows, truth = _rows_and_truth(first, target, "test")
    return RunComparison(
        target=target,
        attrs=first.task.attrs,
        rows=rows,
        groupings=groupings(rows, truth, first.task.attrs, first.record.reported),
        entries=entries,
        family=(pooling.family_of(first), target),
        named_positive=_named_positive(entries, target),
        record=first.record,
        cache_state=state,
        earlier_revision=of_earlier_revision(first),
    )


def _named_positive(entries: Sequence[Entry], target: str) -> int | None:
    """Of two classes, the one that the lead model's operating point calls positive."""
    run = selection.lead_model([entry for entry in entries if entry.selected]).run
    classes, positive = run.record.categories[target], run.settings.positive
    return classes.index(positive) if len(classes) == 2 and positive in classes else None


def _entries(runs: Sequence[Run], target: str) -> list[Entry]:
    """An entry for each setting, from runs that share their validation and test rows and labels."""
    first = runs[0]
    is_test = first.predictions(["split"])["split"].to_numpy() == "test"
    validation = None
    if not is_test.all():
        rows, truth = _rows_and_truth(first, target, "val")
        validation = selection.grouping_to_select_by(groupings(rows, truth, first.task.attrs)[0])

    entries = []
    for seeds in pooling.by_setting(runs):
        predictions = np.array([_predicted_classes(run, target) for run in seeds])
        entry = Entry(
            label="",  # a label depends on the other entries, so it is given later
            predictions=predictions[:, is_test],
            runs=seeds,
            setting=pooling.setting_of(seeds[0]),
            read_probabilities=partial(_test_probabilities, seeds, target, is_test),
        )
        if validation:
            estimate = Estimate(validation, predictions[:, ~is_test])
            entry.validation_worst_cell = estimate.figures["worst_cell"]
            entry.validated_by_class = len(validation.groups) == 1
        entries.append(entry)
    return entries


def _predicted_classes(run: Run, target: str) -> np.ndarray:
    """A class number for each validation and test row."""
    column = column_prefix(run.task.targets, target) + "prediction"
    classes = pd.Index(run.record.categories[target], dtype=object)
    return classes.get_indexer(run.predictions([column])[column])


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
    categories = pd.Index(names, dtype=object)
    codes = categories.get_indexer(values)
    return pd.Series(pd.Categorical.from_codes(codes, categories), name=values.name)
