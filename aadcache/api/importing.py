"""`import`: a cache from features that were computed elsewhere."""

from pathlib import Path
from typing import Any

from aadcache import datasets, tables
from aadcache.api import PathLike
from aadcache.api.arguments import refusing_lists
from aadcache.api.caches import info
from aadcache.errors import one_of
from aadcache.reporting.inventory import CacheInfo
from aadcache.store.cache import cache_path
from aadcache.store.files import check_writable, data_folder


@refusing_lists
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
    """Make a cache from features that were computed elsewhere.

    Features and labels are joined on `file` or `id`, if both have such a column, index or array.
    Otherwise they must be in one order.

    Args:
        features: An array, tensor or DataFrame with a row for each image, or a file of one:
            .npy, .npz, .pt, .pth, .safetensors or .parquet.
        labels: A table with a row for each row of features, as a file or a DataFrame.
        name: The cache's name. By default the data set's.
        dataset: The data set whose protocol the cache gets, and whose label file is understood.
        key: Which of a file's several arrays holds the features. For a table, the start that the
            names of the feature columns share.
        path_column: The column of image paths in the labels or the features, if it is not `file`.
        subject_column: The column that says who is shown, if it is not `subject`. `"none"` says
            that the rows are independent, though a column looks like a person's id.
        split_column: The column of train, val and test, if it is not `split`.
        replace: Overwrite a cache of this name even if it holds other features.
        data: The data folder. By default `AADCACHE_DATA`, else `./data`.

    Returns:
        What the cache holds.

    Example:
        >>> cache = aadcache.import_features(features, labels=labels, name="mine")
        >>> cache.layers
        {'embedding': 16}
    """
    from aadcache.extraction.importing import write_imported
    from aadcache.extraction.importing.labels import read_labels
    from aadcache.extraction.importing.reading import read_features

    folder = data_folder(data)
    dataset = one_of("data set", dataset, datasets.DATASETS)
    path = cache_path(folder, name or dataset)
    check_writable(path.parent)
    rename = {"file": path_column, "subject": subject_column, "split": split_column}
    read = read_features(features, key, path_column=path_column)
    write_imported(
        read,
        read_labels(read, labels, dataset, rename),
        path=path,
        dataset=dataset,
        subject_column=subject_column,
        source=str(Path(features).absolute()) if isinstance(features, PathLike) else None,
        replace=replace,
    )
    return info(path.stem, data=folder)
