"""`import`: a cache from features that were computed elsewhere."""

from pathlib import Path
from typing import Any

from aadcache import datasets, tables
from aadcache.api import PathLike
from aadcache.api.caches import info
from aadcache.errors import one_of
from aadcache.reporting.cache_info import CacheInfo
from aadcache.store.cache import cache_path
from aadcache.store.files import data_folder


def import_features(
    features: Any,
    *,
    labels: tables.Table,
    name: str | None = None,
    dataset: str = "table",
    key: str | None = None,
    path_column: str | None = None,
    subject_column: str | None = None,
    split_column: str | None = None,
    replace: bool = False,
    data: PathLike | None = None,
) -> CacheInfo:
    """Make a cache from a (row, feature) array, or a file of one, and a table with a row for each.

    Features that name their rows, in a `file` column, an index or an array of names, are joined
    to the labels by those names. Others must be in the labels' order.

    `dataset` gives the cache that data set's protocol. `key` picks one of a file's several arrays.
    """
    from aadcache.extraction.arrays import read_features
    from aadcache.extraction.importing import write_imported

    folder, dataset = data_folder(data), one_of("data set", dataset, datasets.DATASETS)
    path = cache_path(folder, name or dataset)
    rename = {"file": path_column, "subject": subject_column, "split": split_column}
    write_imported(
        read_features(features, key, path_column=path_column),
        datasets.read_labels(dataset, labels, rename),
        path=path,
        dataset=dataset,
        source=str(Path(features).absolute()) if isinstance(features, PathLike) else None,
        replace=replace,
    )
    return info(path.stem, data=folder)
