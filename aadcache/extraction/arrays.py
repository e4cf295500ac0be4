"""Reading someone else's features: one matrix of numbers, a row for each image."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from aadcache.errors import AadcacheError
from aadcache.extraction.feature_files import read_feature_file
from aadcache.extraction.feature_frames import features_of_frame
from aadcache.extraction.features import (
    Features,
    as_matrix,
    as_row_names,
    choose_matrix,
    dimensions,
)


def read_features(
    source: Any,
    key: str | None = None,
    *,
    path_column: str | None = None,
    trained_columns: Sequence[str] | None = None,
) -> Features:
    """An array, tensor or DataFrame, or a file of one. A `.npy` is memory-mapped.

    `path_column` is another name for `file`. A table's columns are matched by name to
    `trained_columns`, if those are given.
    """
    from_file = isinstance(source, str | Path)
    where = str(source) if from_file else "The input"
    stored = read_feature_file(Path(source)) if from_file else source
    if isinstance(stored, pd.DataFrame):
        return features_of_frame(
            stored,
            key,
            where=where,
            from_file=from_file,
            path_column=path_column,
            trained_columns=trained_columns or (),
        )
    if isinstance(stored, Mapping):
        return _features_of_mapping(stored, key, where, path_column)
    if key is not None:
        raise AadcacheError(f"{where} is one array, so there is nothing for --key to pick.")
    return Features(as_matrix(stored))


def _features_of_mapping(
    stored: Mapping[str, Any], key: str | None, where: str, path_column: str | None
) -> Features:
    """One entry holds the features. Any other with a value for each row is kept as a column."""
    values = choose_matrix(stored, key, where)
    columns = {}
    for name, entry in stored.items():
        is_list = isinstance(entry, list | tuple) or dimensions(entry) == 1
        if is_list and len(entry) == len(values):
            columns[str(name)] = entry
    texts = {name: cells for name, cells in columns.items() if isinstance(cells[0], str | bytes)}
    return Features(values, row_names=as_row_names(texts, path_column), other_columns=columns)
