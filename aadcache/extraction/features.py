"""Features that were computed elsewhere, and what their source says about rows and columns."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from aadcache.datasets.files import is_image
from aadcache.errors import AadcacheError, listing, one_of

_BATCH_BYTES = 32 << 20


@dataclass(frozen=True)
class Features:
    values: np.ndarray
    """A matrix with a row for each image."""
    columns: list[str] | None = None
    """The name of each column, if the source had a column for each feature."""
    row_names: dict[str, list[str]] = field(default_factory=dict)
    """Whatever may name the rows in the source: its index, and its columns or arrays of text."""
    other_columns: dict[str, Any] = field(default_factory=dict)
    """The source's index levels, columns and arrays that are not features."""
    assumed_columns: dict[str, int] = field(default_factory=dict)
    """The position of each column that is a feature only because it was in the DataFrame."""

    def files(self) -> list[str]:
        """A name for each row: the source's own, else `row-0`, `row-1` and so on."""
        return [name or f"row-{row}" for row, name in enumerate(self._own_names())]

    def _own_names(self) -> list[str]:
        if "file" in self.row_names:
            return self.row_names["file"]
        for names in self.row_names.values():
            if is_image(names[0]) or len(set(names)) == len(names):
                return names
        return [""] * len(self.values)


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


def as_matrix(source: Any) -> np.ndarray:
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


def choose_matrix(stored: Mapping[str, Any], key: str | None, where: str) -> np.ndarray:
    """The entry that `key` names, or else the only one that is a matrix."""
    if key is not None:
        return as_matrix(stored[one_of("key", key, stored)])
    matrices = [entry for entry in stored.values() if dimensions(entry) >= 2]
    if len(matrices) != 1:
        raise AadcacheError(f"{where} holds {listing(stored)}. Name the features with --key.")
    return as_matrix(matrices[0])


def dimensions(entry: object) -> int:
    """Of an array, tensor or Series. Anything else has none."""
    return getattr(entry, "ndim", 0)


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


def as_row_names(found: Mapping[str, Any], path_column: str | None) -> dict[str, list[str]]:
    """These columns as text. The one that holds the paths is renamed to `file`."""
    names = {str(name): cells_as_text(cells) for name, cells in found.items()}
    for wanted in ("file", path_column or "file"):
        for name in list(names):
            if name.casefold() == wanted.casefold():
                names["file"] = names.pop(name)
    return names
