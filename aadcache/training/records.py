"""The parts of a run's record that describe its data."""

import numpy as np

from aadcache.datasets import dataset
from aadcache.protocol.experiment import Experiment, balanced_columns, given_sides, grouped_rows
from aadcache.protocol.fates import Count, Fate, count_fates, first_fates
from aadcache.protocol.groups import combine, kept
from aadcache.protocol.recoding import recoded
from aadcache.protocol.settings import Task
from aadcache.store.cache import Cache
from aadcache.store.run_record import CacheReference, SkipCount, SplitRecord
from aadcache.store.skips import labels_with_skipped, skipped_by_group


def cache_reference(cache: Cache, task: Task) -> CacheReference:
    return CacheReference(
        name=cache.name,
        digest=cache.digest,
        dataset=cache.dataset,
        width=cache.widths[task.layer],
        recipe=cache.recipe,
        origin=cache.origin,
    )


def categories(task: Task, experiment: Experiment) -> dict[str, list[str]]:
    columns = (*task.targets, *experiment.reported)
    return {name: experiment.rows[name].cat.categories.tolist() for name in columns}


def split_record(task: Task, experiment: Experiment) -> SplitRecord:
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


def skip_counts(cache: Cache, task: Task, experiment: Experiment) -> list[SkipCount]:
    columns = [*task.targets, *experiment.reported]
    counts = skipped_by_group(cache, columns, dataset(cache.dataset).protocol, task.cuts)
    return [SkipCount(**row) for row in counts.to_dict("records")]


def fate_counts(cache: Cache, task: Task, experiment: Experiment) -> dict[str, list[Count]]:
    """For each target, what became of every row of the cache and of every skipped image."""
    protocol = dataset(cache.dataset).protocol
    labels = recoded(labels_with_skipped(cache), task.recodes)
    needed = {*task.attrs, *balanced_columns(task, protocol)} - set(task.targets)
    rows = grouped_rows(labels, [*task.targets, *needed], task, protocol)

    is_kept = np.ones(len(rows), bool)
    for name, rule in task.keep.items():
        passes = kept(labels, {name: rule})
        if task.protocol == "paper" and name in (protocol.paper_keep or {}):
            passes |= (labels[name] == "").to_numpy()  # the protocol's rule excuses no blank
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
