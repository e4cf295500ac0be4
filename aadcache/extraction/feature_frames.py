"""Finding the features in a DataFrame: one column of lists, or a column for each feature."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from aadcache.errors import AadcacheError, listing
from aadcache.extraction.columns import (
    check_same_columns,
    feature_columns,
    is_identifier,
    numbered_alike,
)
from aadcache.extraction.feature_files import refusing_damage
from aadcache.extraction.features import Features, as_matrix, as_row_names, choose_matrix


def features_of_frame(
    frame: pd.DataFrame,
    key: str | None,
    *,
    where: str,
    from_file: bool,
    path_column: str | None,
    trained_columns: Sequence[str],
) -> Features:
    """`where` names the table in messages. `trained_columns` may be empty."""
    frame = frame.set_axis([str(name) for name in frame.columns], axis=1)
    if frame.empty:
        raise AadcacheError(f"{where} has no rows or no columns.")

    row_names, identifiers = _names_and_identifiers(frame, path_column, trained_columns)
    frame = frame.drop(columns=list(identifiers))
    other_columns = _index_levels(frame) | identifiers
    headings = list(frame.columns)
    if frame.columns.has_duplicates:  # as in two tables side by side: only the position counts
        frame = frame.set_axis(_default_names(len(headings)), axis=1)

    list_columns = [name for name in frame if isinstance(frame[name].iloc[0], np.ndarray | list)]
    if list_columns:
        with refusing_damage(where):
            matrices = {name: np.stack(list(frame[name])) for name in list_columns}
        other_columns |= dict(frame.drop(columns=list_columns).items())
        return Features(choose_matrix(matrices, key, where), None, row_names, other_columns)

    names = list(frame.columns)
    assumed = {}
    # A file may hold labels too. A DataFrame's columns were chosen by the caller.
    if key is not None or (from_file and not trained_columns):
        names = feature_columns(names, key, where)
        other_columns |= dict(frame.drop(columns=names).items())
    elif not numbered_alike(headings):
        assumed = {name: position for position, name in enumerate(headings)}

    if names == _default_names(len(names)) and set(names) != set(trained_columns):
        return Features(_numbers(frame[names]), None, row_names, other_columns, assumed)
    if trained_columns:
        check_same_columns(names, trained_columns, where)
        names = list(trained_columns)
    return Features(_numbers(frame[names]), names, row_names, other_columns, assumed)


def _default_names(count: int) -> list[str]:
    """What pandas calls columns that have no names."""
    return [str(number) for number in range(count)]


def _names_and_identifiers(
    frame: pd.DataFrame, path_column: str | None, trained_columns: Sequence[str]
) -> tuple[dict[str, list[str]], dict[str, Any]]:
    """What may name the rows, and the columns whose names say that they are not features."""
    path_names = ("file", (path_column or "file").casefold())
    names: dict[str, Any] = _index_levels(frame)
    identifiers = {}
    for name, cells in frame.items():
        is_path = name.casefold() in path_names
        if is_path or isinstance(cells.iloc[0], str):
            names[name] = cells
        if is_path or (is_identifier(name) and name not in trained_columns):
            identifiers[name] = cells
    return as_row_names(names, path_column), identifiers


def _index_levels(frame: pd.DataFrame) -> dict[str, pd.Index]:
    """The levels that have a name or hold text. Bare numbers are only pandas' row numbers."""
    levels = {}
    for number in range(frame.index.nlevels):
        level = frame.index.get_level_values(number)
        if level.name or isinstance(level[0], str):
            levels[str(level.name or "index")] = level
    return levels


def _numbers(frame: pd.DataFrame) -> np.ndarray:
    others = [name for name, dtype in frame.dtypes.items() if dtype.kind not in "fiub"]
    if others:
        raise AadcacheError(f"Features must be numbers, and these are not: {listing(others)}.")
    with np.errstate(over="ignore"):
        return as_matrix(frame.to_numpy(np.float32, na_value=np.nan))
