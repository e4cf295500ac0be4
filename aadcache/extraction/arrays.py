"""Reading someone else's features: one matrix of numbers, a row for each image."""

import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from aadcache.datasets.files import is_image
from aadcache.errors import AadcacheError, listing, needs_extra, one_of
from aadcache.extraction.columns import (
    check_same_columns,
    feature_columns,
    is_identifier,
    numbered_alike,
)
from aadcache.progress import log

SUFFIXES = (".npy", ".npz", ".pt", ".pth", ".safetensors", ".parquet")
_LOT_BYTES = 32 << 20


@dataclass(frozen=True)
class Features:
    values: np.ndarray
    columns: list[str] | None = None
    """The name of each column, if the source had a column for each feature."""
    row_names: dict[str, list[str]] = field(default_factory=dict)
    """Whatever may name the rows in the source: its index, and its columns or arrays of text."""
    beside: dict[str, Any] = field(default_factory=dict)
    """The source's index levels, columns and arrays that are not features, with a cell a row."""
    assumed: dict[str, int] = field(default_factory=dict)
    """The position of each column that is a feature only because it was in the DataFrame."""

    def files(self) -> list[str]:
        """A name for each row: the source's own, else `row-0`, `row-1` and so on."""
        likely = (
            names
            for names in self.row_names.values()
            if is_image(names[0]) or len(set(names)) == len(names)
        )
        names = self.row_names.get("file") or next(likely, [""] * len(self.values))
        return [name or f"row-{row}" for row, name in enumerate(names)]


def read_features(
    source: Any,
    key: str | None = None,
    *,
    path_column: str | None = None,
    trained_columns: Sequence[str] | None = None,
) -> Features:
    """An array, tensor or DataFrame, or a file of one. A `.npy` is mapped, and not read.

    `path_column` is another name for `file`. A table's columns are matched by name to
    `trained_columns`, if those are given.
    """
    from_file = isinstance(source, str | Path)
    where = str(source) if from_file else "The input"
    stored = _read(Path(source)) if from_file else source
    if isinstance(stored, pd.DataFrame):
        return _from_frame(stored, key, where, from_file, path_column, trained_columns)
    if isinstance(stored, Mapping):
        features = Features(_matrix(_choose(stored, key, where)))
        beside = {str(name): entry for name, entry in stored.items() if _is_column(entry, features)}
        names = {name: cells for name, cells in beside.items() if isinstance(cells[0], str | bytes)}
        return replace(features, row_names=_row_names(names, path_column), beside=beside)
    if key is not None:
        raise AadcacheError(f"{where} is one array, so there is nothing for --key to pick.")
    return Features(_matrix(stored))


def finite_lots(features: np.ndarray) -> Iterator[np.ndarray]:
    """The rows as float32, a few megabytes at a time. Ends by refusing any that are not finite."""
    step, bad = max(_LOT_BYTES // (4 * features.shape[1]), 1), []
    for start in range(0, len(features), step):
        with np.errstate(over="ignore"):
            lot = np.array(features[start : start + step], np.float32, order="C")
        bad += (start + np.flatnonzero(~np.isfinite(lot).all(axis=1))).tolist()
        if not bad:
            yield lot
    if bad:
        raise AadcacheError(
            f"The features have NaN or infinity in {len(bad):,} of their rows: {listing(bad)} "
            "(counting from 0). Compute them again, or drop them with their labels."
        )


def _read(path: Path) -> Any:
    if not path.is_file():
        raise AadcacheError(f"There is no file {path}.")
    suffix = one_of("kind of feature file", path.suffix, SUFFIXES)
    if suffix in (".pt", ".pth", ".safetensors"):
        from aadcache.extraction.checkpoints import read_tensors

        return read_tensors(path)
    with _refusing_damage(str(path)):
        if suffix == ".parquet":
            with needs_extra("parquet"):
                return pd.read_parquet(path)
        stored = np.load(path, mmap_mode="r", allow_pickle=False)
        if not isinstance(stored, np.lib.npyio.NpzFile):
            return stored
        with stored:
            return {name: _npz_entry(stored, name) for name in stored}


def _npz_entry(archive: np.lib.npyio.NpzFile, name: str) -> np.ndarray | None:
    """None for pickled objects, which are never loaded but may lie beside the features."""
    try:
        return archive[name]
    except ValueError as error:
        if "allow_pickle" not in str(error):
            raise
        log.warning(f"The array '{name}' holds pickled objects, and is not read.")
        return None


@contextmanager
def _refusing_damage(where: str) -> Iterator[None]:
    try:
        yield
    except AadcacheError:
        raise
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise AadcacheError(
            f"{where} is truncated, or holds something other than an array of numbers. "
            "Pickled objects are never loaded."
        ) from error


def _matrix(source: Any) -> np.ndarray:
    if hasattr(source, "detach"):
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


def _choose(stored: Mapping[str, Any], key: str | None, where: str) -> Any:
    if key is not None:
        return stored[one_of("key", key, stored)]
    matrices = [array for array in stored.values() if getattr(array, "ndim", 0) >= 2]
    if len(matrices) != 1:
        raise AadcacheError(f"{where} holds {listing(stored)}. Name the features with --key.")
    return matrices[0]


def _is_column(entry: Any, features: Features) -> bool:
    is_list = isinstance(entry, list | tuple) or getattr(entry, "ndim", 0) == 1
    return is_list and len(entry) == len(features.values)


def cells_as_text(cells: Any) -> list[str]:
    """A list, array, tensor or Series as text. A missing cell is empty, and 1.0 is `1`."""

    def text(cell: Any) -> str:
        if isinstance(cell, bytes):
            return cell.decode(errors="backslashreplace").strip()
        if isinstance(cell, float) and cell.is_integer():
            return str(int(cell))
        return "" if pd.isna(cell) is True else str(cell).strip()

    return [text(cell) for cell in (cells.tolist() if hasattr(cells, "tolist") else cells)]


def _row_names(found: Mapping[str, Any], path_column: str | None) -> dict[str, list[str]]:
    """As text, with the one that holds the paths under the name `file`."""
    names = {str(name): cells_as_text(cells) for name, cells in found.items()}
    for wanted in filter(None, ["file", path_column]):
        for name in [name for name in names if name.casefold() == wanted.casefold()]:
            names["file"] = names.pop(name)
    return names


def _from_frame(
    frame: pd.DataFrame,
    key: str | None,
    where: str,
    from_file: bool,
    path_column: str | None,
    trained_columns: Sequence[str] | None,
) -> Features:
    """One column of lists, or a column for each feature."""
    frame = frame.set_axis([str(name) for name in frame.columns], axis=1)
    if frame.empty:
        raise AadcacheError(f"{where} has no rows or no columns.")

    row_names, beside = _names_and_identifiers(frame, path_column, trained_columns or ())
    frame = frame.drop(columns=[name for name in beside if name in frame.columns])
    beside = _index_levels(frame) | beside
    headings = list(frame.columns)
    if frame.columns.has_duplicates:  # as in two tables side by side: only the position counts
        frame = frame.set_axis([str(number) for number in range(frame.shape[1])], axis=1)

    lists = [name for name in frame if isinstance(frame[name].iloc[0], np.ndarray | list)]
    if lists:
        with _refusing_damage(where):
            matrices = {name: np.stack(list(frame[name])) for name in lists}
        beside |= dict(frame.drop(columns=lists).items())
        return Features(_matrix(_choose(matrices, key, where)), None, row_names, beside)

    names, assumed = list(frame.columns), {}
    # A file may hold labels too. A DataFrame's columns were chosen by the caller.
    if key is not None or (from_file and not trained_columns):
        names = feature_columns(names, key, where)
        beside |= dict(frame.drop(columns=names).items())
    elif not numbered_alike(headings):
        assumed = {name: position for position, name in enumerate(headings)}

    unnamed = names == [str(number) for number in range(len(names))]  # pandas' stand-ins for names
    if unnamed and set(names) != set(trained_columns or ()):
        return Features(_numbers(frame[names]), None, row_names, beside, assumed)
    if trained_columns:
        check_same_columns(names, trained_columns, where)
        names = list(trained_columns)
    return Features(_numbers(frame[names]), names, row_names, beside, assumed)


def _names_and_identifiers(
    frame: pd.DataFrame, path_column: str | None, trained_columns: Sequence[str]
) -> tuple[dict[str, list[str]], dict[str, Any]]:
    """What may name the rows, and the columns whose names say that they are not features."""
    path_names = ("file", (path_column or "file").casefold())
    names: dict[str, Any] = _index_levels(frame)
    identifiers = {}
    for heading, cells in frame.items():
        name = str(heading)
        is_path = name.casefold() in path_names
        if is_path or isinstance(cells.iloc[0], str):
            names[name] = cells
        if is_path or (is_identifier(name) and name not in trained_columns):
            identifiers[name] = cells
    return _row_names(names, path_column), identifiers


def _index_levels(frame: pd.DataFrame) -> dict[str, pd.Index]:
    """The levels that have a name or hold text. Bare numbers are only pandas' row numbers."""
    levels = [frame.index.get_level_values(n) for n in range(frame.index.nlevels)]
    return {
        str(level.name or "index"): level
        for level in levels
        if level.name or isinstance(level[0], str)
    }


def _numbers(frame: pd.DataFrame) -> np.ndarray:
    if others := [name for name, kind in frame.dtypes.items() if kind.kind not in "fiub"]:
        raise AadcacheError(f"Features must be numbers, and these are not: {listing(others)}.")
    with np.errstate(over="ignore"):
        return _matrix(frame.to_numpy(np.float32, na_value=np.nan))
