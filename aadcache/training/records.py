"""The parts of a run's record that describe its data."""

import numpy as np

from aadcache.datasets import dataset
from aadcache.protocol.experiment import Experiment
from aadcache.protocol.groups import combine
from aadcache.protocol.settings import Task
from aadcache.store.cache import Cache
from aadcache.store.run_record import CacheReference, SkipCount, SplitRecord
from aadcache.store.skips import skipped_by_group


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
