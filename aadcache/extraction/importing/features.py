"""Reading someone else's features from an array, a dict of arrays, a table, or a file of one."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from aadcache.datasets.files import is_image
from aadcache.errors import AadcacheError, listing, one_of
from aadcache.extraction.importing.columns import (
    check_same_columns,
    feature_columns,
    numbered_alike,
)
from aadcache.progress import log
from aadcache.tables import archives
from aadcache.tables.cells import is_file_name

SUFFIXES = (".npy", ".npz", ".pt", ".pth", ".safetensors", ".parquet")
_NEVER_FEATURES = ("file", "id", "subject", "split")
_BATCH_BYTES = 32 << 20


@dataclass(frozen=True)
class Features:
    values: np.ndarray
    """A matrix with a row for each image."""
    columns: list[str] | None = None
    """The name of each column, if the source had a column for each feature."""
    other_columns: dict[str, Any] = field(default_factory=dict)
    """The source's index levels, columns and arrays that are not features, by `normalised` name."""
    assumed_columns: list[str] = field(default_factory=list)
    """The name of each column, if neither --key nor a pattern (f0, f1) shows it to be a feature."""
    index: pd.Index | None = None
    """The index, if the source was a table."""
    missing: list[int] = field(default_factory=list)
    """The rows whose list of features is null. `values` has zeros in their place."""

    def text(self, name: str) -> list[str]:
        return cells_as_text(self.other_columns[name])

    def files(self) -> list[str]:
        """A name for each row: the source's own, else `row-0`, `row-1` and so on."""
        return [name or f"row-{row}" for row, name in enumerate(self._own_names())]

    def _own_names(self) -> list[str]:
        """`file`, else the first text column that holds image names or no repeats, else all ""."""
        if "file" in self.other_columns:
            return self.text("file")
        for name, cells in self.other_columns.items():
            if isinstance(next(iter(cells)), str | bytes):
                names = self.text(name)
                if is_image(names[0]) or len(set(names)) == len(names):
                    return names
        return [""] * len(self.values)


def read_features(
    source: Any,
    key: str | None = None,
    *,
    path_column: str | None = None,
    trained_columns: Sequence[str] | None = None,
    allow_missing: bool = False,
) -> Features:
    """An array, tensor or DataFrame, or a file of one. A `.npy` is memory-mapped.

    `path_column` is another name for `file`. A table's columns are matched by name to
    `trained_columns`, if those are given. With `allow_missing`, the caller must leave out the rows
    in `Features.missing`. Without it, they are refused.
    """
    from_file = isinstance(source, str | Path)
    stored = _read_file(Path(source)) if from_file else source
    path_name = normalised(path_column or "file")
    if isinstance(stored, pd.DataFrame):
        features = _of_table(stored, key, path_name, trained_columns or (), from_file)
        if features.missing and not allow_missing:
            raise AadcacheError(
                f"The features are null in {len(features.missing):,} of their rows: "
                f"{listing(features.missing)} (counting from 0). Compute them again, or drop them."
            )
        return replace(features, index=stored.index)
    if isinstance(stored, Mapping):
        values = _choose_matrix(stored, key)
        columns = {}
        for name, entry in stored.items():
            is_identifier = normalised(str(name)) in (*_NEVER_FEATURES, path_name)
            if is_identifier and getattr(entry, "shape", ()) == (len(values), 1):
                entry = entry.squeeze(1)
            is_column = isinstance(entry, list | tuple) or getattr(entry, "ndim", 0) == 1
            if is_column and len(entry) == len(values):
                columns[str(name)] = entry
        return Features(values, other_columns=_renamed(columns, path_name))
    if key is not None:
        raise AadcacheError("The features are one array, so there is nothing for --key to pick.")
    return Features(_as_matrix(stored))


def finite_batches(features: np.ndarray) -> Iterator[np.ndarray]:
    """The rows as float32, a few megabytes at a time.

    After a row with NaN or infinity nothing more is yielded, and the error lists all such rows.
    """
    batch_rows = max(_BATCH_BYTES // (4 * features.shape[1]), 1)
    bad_rows = []
    for start in range(0, len(features), batch_rows):
        with np.errstate(over="ignore"):
            batch = np.array(features[start : start + batch_rows], np.float32, order="C")
        finite = np.isfinite(batch).all(axis=1)
        bad_rows += (start + np.flatnonzero(~finite)).tolist()
        if not bad_rows:
            yield batch
    if bad_rows:
        raise AadcacheError(
            f"The features have NaN or infinity in {len(bad_rows):,} of their rows: "
            f"{listing(bad_rows)} (counting from 0). Compute them again, or drop them with their "
            "labels."
        )


def cells_as_text(cells: Any) -> list[str]:
    """A list, array, tensor or Series as text. A missing cell is empty, and 1.0 is `1`."""
    if not isinstance(cells, list | tuple):
        cells = cells.tolist()
    return [_cell_as_text(cell) for cell in cells]


def _cell_as_text(cell: Any) -> str:
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace").strip()
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    if pd.isna(cell) is True:  # for a cell that holds a list, `isna` gives an array
        return ""
    return str(cell).strip()


def normalised(heading: str) -> str:
    return heading.strip().casefold()


def _of_table(
    table: pd.DataFrame, key: str | None, path_name: str, trained: Sequence[str], from_file: bool
) -> Features:
    """The features are a column of lists, or a column each. `trained` has a run's columns."""
    if table.empty:
        raise AadcacheError("The table of features has no rows or no columns.")
    table = table.set_axis([str(name) for name in table.columns], axis=1)
    columns = _index_levels(table) | dict(table.items())
    identifiers = [name for name in table if normalised(name) in (*_NEVER_FEATURES, path_name)]
    table = table.drop(columns=[name for name in identifiers if name not in trained])

    lists = {
        name: cells
        for name, cells in table.items()
        if isinstance(next(iter(cells.dropna().head(1)), None), np.ndarray | list)
    }
    if lists:
        if key is None and len(lists) > 1:
            raise AadcacheError(f"The input holds {listing(lists)}. Name the features with --key.")
        chosen = lists[one_of("key", key or next(iter(lists)), lists)]
        others = {name: cells for name, cells in columns.items() if name not in lists}
        return Features(
            _as_matrix(_stacked(chosen)),
            other_columns=_renamed(others, path_name),
            missing=np.flatnonzero(chosen.isna()).tolist(),
        )

    # A file may hold labels too, so features are picked by name. A DataFrame's caller chose them.
    picks_by_name = key is not None or (from_file and not trained)
    if picks_by_name:
        table = table.loc[:, table.columns.isin(feature_columns(list(table), key))]
    names = list(table)
    # pandas numbers columns that have no names. Two tables side by side repeat their names.
    is_unnamed = names == [str(number) for number in range(len(names))]
    by_position = table.columns.has_duplicates or (is_unnamed and set(names) != set(trained))
    if trained and not by_position:
        check_same_columns(names, trained, "The table of features")
        table = table[list(trained)]
    others = {name: cells for name, cells in columns.items() if name not in table}
    return Features(
        _numbers(table),
        columns=None if by_position else list(table),
        other_columns=_renamed(others, path_name),
        assumed_columns=[] if picks_by_name or numbered_alike(names) else list(table),
    )


def _index_levels(table: pd.DataFrame) -> dict[str, Any]:
    """The levels that have a name or hold text, as text. Bare numbers only count pandas' rows."""
    levels = {}
    for number in range(table.index.nlevels):
        level = table.index.get_level_values(number)
        if level.name or isinstance(level[0], str):
            default = "file" if is_file_name(str(level[0])) else "index"
            levels[str(level.name or default)] = cells_as_text(level)
    return levels


def _renamed(columns: dict[str, Any], path_name: str) -> dict[str, Any]:
    renamed = {normalised(name): cells for name, cells in columns.items()}
    if path_name in renamed:
        renamed["file"] = renamed[path_name]
    return renamed


def _stacked(lists: pd.Series) -> np.ndarray:
    """A matrix with zeros in each row that is null."""
    zeros = np.zeros_like(max(lists.dropna(), key=np.size))
    rows = [zeros if is_null else row for row, is_null in zip(lists, lists.isna(), strict=True)]
    try:
        return np.stack(rows)
    except ValueError as error:
        sizes = np.array([np.size(row) for row in rows])
        raise AadcacheError(
            f"The lists in `{lists.name}` are shorter in rows "
            f"{listing(np.flatnonzero(sizes < sizes.max()))} (counting from 0). "
            "Compute them again, or drop them with their labels."
        ) from error


def _numbers(table: pd.DataFrame) -> np.ndarray:
    if others := [name for name, dtype in table.dtypes.items() if dtype.kind not in "fiub"]:
        raise AadcacheError(f"Features must be numbers, and these are not: {listing(others)}.")
    with np.errstate(over="ignore"):
        return _as_matrix(table.to_numpy(np.float32, na_value=np.nan))


def _choose_matrix(stored: Mapping[str, Any], key: str | None) -> np.ndarray:
    """The entry that `key` names, or else the only one that is a matrix."""
    if key is not None:
        return _as_matrix(stored[one_of("key", key, stored)])
    matrices = [entry for entry in stored.values() if getattr(entry, "ndim", 0) >= 2]
    if len(matrices) != 1:
        raise AadcacheError(f"The input holds {listing(stored)}. Name the features with --key.")
    return _as_matrix(matrices[0])


def _as_matrix(source: Any) -> np.ndarray:
    """An array, tensor or nested list as a matrix of numbers."""
    if hasattr(source, "detach"):  # a tensor; `isinstance` would need the slow import of torch
        source = source.detach().cpu().float()
    values = np.asanyarray(source)
    if values.ndim > 2 and max(values.shape[1:]) == np.prod(values.shape[1:]):
        values = values.reshape(len(values), -1)  # such as (rows, width, 1, 1) after pooling
    if values.ndim != 2 or 0 in values.shape or values.dtype.kind not in "fiub":
        raise AadcacheError(
            "Features must be numbers of shape (rows, width), "
            f"not {values.dtype} of shape {values.shape}."
        )
    return values


def _read_file(path: Path) -> Any:
    """An array, a tensor, a DataFrame, or a dict of arrays or tensors."""
    if not path.is_file():
        raise AadcacheError(f"There is no file {path}.")
    suffix = one_of("kind of feature file", path.suffix, SUFFIXES)
    path.open("rb").close()  # so that a lack of permission is not reported as damage
    try:
        if suffix == ".parquet":
            return archives.read_parquet(path)
        if suffix in (".npz", ".pt", ".pth"):
            archives.check_zip(path)
        return _read_arrays(path) if suffix in (".npy", ".npz") else _read_tensors(path)
    except AadcacheError:
        raise
    except MemoryError as error:
        raise AadcacheError(
            f"{path} is damaged, or too large for the memory. A .npy file may be of any size."
        ) from error
    except Exception as error:  # NumPy and zipfile raise a dozen kinds for a damaged header
        raise AadcacheError(
            f"{path} is truncated or damaged, or holds something other than an array of numbers. "
            "Pickled objects are never loaded."
        ) from error


def _read_tensors(path: Path) -> Any:
    from aadcache.extraction.checkpoints import read_tensors

    stored = read_tensors(path)
    # A tensor that was saved after `expand` has many more values than its file.
    entries = stored.values() if isinstance(stored, Mapping) else [stored]
    archives.check_expansion(path, sum(getattr(entry, "nbytes", 0) for entry in entries))
    return stored


def _read_arrays(path: Path) -> Any:
    stored = np.load(path, mmap_mode="r", allow_pickle=False)
    if not isinstance(stored, np.lib.npyio.NpzFile):
        return stored
    arrays = {}
    with stored:
        for name in stored:
            try:
                arrays[name] = stored[name]
            except ValueError as error:
                if "allow_pickle" not in str(error):
                    raise
                log.warning(
                    f"The array '{name}' holds pickled objects, and is not read. If it names the "
                    "rows, they are not checked against the labels: save it with `astype(str)`."
                )
    return arrays
