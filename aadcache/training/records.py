"""What a run stores about its rows: its record of the data, and its table of predictions."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd

from aadcache import __version__
from aadcache.datasets import dataset
from aadcache.errors import AadcacheError, listing
from aadcache.protocol.experiment import (
    Experiment,
    balanced_columns,
    given_sides,
    grouped_rows,
    labels_of,
)
from aadcache.protocol.fates import Count, Fate, count_fates, first_fates
from aadcache.protocol.groups import combine, kept
from aadcache.protocol.settings import Task
from aadcache.store.cache import Cache
from aadcache.store.records import CacheReference, RunRecord, SkipCount, SplitRecord
from aadcache.store.runs import column_prefix
from aadcache.store.skips import labels_with_skipped, skipped_by_group
from aadcache.tables.writing import csv_text
from aadcache.training.predictor import Predicted, prediction_columns


def shared_record(cache: Cache, task: Task, experiment: Experiment) -> partial[RunRecord]:
    """A run's record, with the fields filled in that all the runs of this task have in common."""
    reference = CacheReference(
        name=cache.name,
        digest=cache.digest,
        dataset=cache.dataset,
        width=cache.widths[task.layer],
        recipe=cache.recipe,
        origin=cache.origin,
    )
    columns = [*task.targets, *experiment.reported]
    labelled = [name for name in columns if name in cache.labels]
    skipped = skipped_by_group(cache, labelled, dataset(cache.dataset).protocol, task.cuts)
    return partial(
        RunRecord,
        task=task,
        cache=reference,
        reported=experiment.reported,
        categories={name: experiment.rows[name].cat.categories.tolist() for name in columns},
        split=_split_record(task, experiment),
        skipped=[SkipCount(**row) for row in skipped.to_dict("records")],
        fates=fate_counts(cache, task, experiment),
        aadcache=__version__,
    )


def _split_record(task: Task, experiment: Experiment) -> SplitRecord:
    train = experiment.side("train")
    cell_of_row, cell_names = combine([train[name] for name in (*task.attrs, task.targets[0])])
    cell_sizes = np.bincount(cell_of_row[cell_of_row >= 0]).tolist()
    return SplitRecord(
        unit=experiment.unit,
        given=experiment.given,
        digest=experiment.digest("train", "val", "test"),
        test_digest=experiment.digest("test"),
        n_train=len(train),
        n_val=len(experiment.side("val")),
        n_test=len(experiment.side("test")),
        train_cells=dict(zip(cell_names, cell_sizes, strict=True)),
        train_without_attribute=int((cell_of_row < 0).sum()),
        left_out=experiment.left_out,
        overlap=experiment.overlap,
    )


def fate_counts(cache: Cache, task: Task, experiment: Experiment) -> dict[str, list[Count]]:
    """For each target, how many rows met each *fate*: scored, or the reason why not.

    The skipped images follow the cache's rows. Of the masks that cover a row, the first in `Fate`'s
    order gives its fate.
    """
    protocol = dataset(cache.dataset).protocol
    labels = labels_of(labels_with_skipped(cache), task)
    tested_attrs = task.attrs if experiment.is_tested_by(task.attrs) else ()
    needed = {*tested_attrs, *balanced_columns(task, protocol)} - set(task.targets)
    rows = grouped_rows(labels, [*task.targets, *task.attrs, *needed], task, protocol)

    is_kept = np.ones(len(rows), bool)
    for name, rule in task.keep.items():
        passes = kept(labels, {name: rule})
        if task.protocol == "paper" and name in (protocol.paper_keep or {}):
            passes |= (labels[name] == "").to_numpy()  # a blank is a missing label, not "not kept"
        is_kept &= passes

    places = np.arange(len(rows))
    is_tested = np.isin(places, experiment.side("test").index)
    trained_units = experiment.units[experiment.side("train", "val").index]
    for_skipped = (0, len(cache.skipped))
    masks = {
        Fate.NOT_KEPT: ~is_kept,
        Fate.SKIPPED: places >= cache.rows,
        Fate.COPY: np.pad(experiment.is_copy, for_skipped),
        Fate.NO_ATTRIBUTE: rows[list(needed)].isna().any(axis=1),
        Fate.NO_OTHER_TRUTH: rows[list(task.targets)].isna().any(axis=1),
        Fate.SURPLUS: ~np.isin(places, experiment.rows.index),
        Fate.DRAWN_FOR_TRAINING: ~is_tested,
        Fate.TRAINED_SUBJECT: np.pad(np.isin(experiment.units, trained_units), for_skipped),
    }
    if experiment.given:
        sides = np.asarray(given_sides(labels))
        masks[Fate.TRAINING] = np.isin(sides, ["train", "val"]) & ~is_tested
        masks[Fate.NO_SPLIT] = sides == ""

    attrs, counts = [rows[name] for name in task.attrs], {}
    for target in task.targets:
        fates = first_fates(masks | {Fate.NO_TRUTH: rows[target].isna()})
        counts[target] = count_fates(rows[target], attrs, fates)
    return counts


class PredictionTable:
    """Writes predictions.csv. The columns that all runs share are turned into text once."""

    def __init__(self, rows: pd.DataFrame, task: Task, reported: Sequence[str]) -> None:
        def text(name: str) -> list[str]:
            return rows[name].astype(object).where(rows[name].notna(), "").tolist()

        self._targets = task.targets
        self._classes = [rows[target].cat.categories.tolist() for target in task.targets]
        self._first_columns = {"file": text("file"), "split": text("split")}
        for target in task.targets:
            self._first_columns[f"{column_prefix(task.targets, target)}truth"] = text(target)
        labels = ["subject", *reported, *(f"{name}.value" for name in task.cuts)]
        self._last_columns = {name: text(name) for name in labels if name in rows}

        no_rows = [Predicted(np.zeros(0, int), None) for _ in self._targets]
        ours = {*self._first_columns, *prediction_columns(self._targets, self._classes, no_rows)}
        if clashes := ours & self._last_columns.keys():
            raise AadcacheError(
                f"Predictions need the column name {listing(clashes)}. Rename yours."
            )

    def csv(self, predicted: Sequence[Predicted]) -> bytes:
        columns = dict(self._first_columns)
        for name, values in prediction_columns(self._targets, self._classes, predicted).items():
            is_text = values.dtype == object
            columns[name] = values.tolist() if is_text else [f"{p:.7g}" for p in values.tolist()]
        columns |= self._last_columns
        return csv_text(columns, zip(*columns.values(), strict=True)).encode()
