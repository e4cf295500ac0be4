"""Features that were computed elsewhere, and what their source says about rows and columns."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from aadcache.datasets.files import is_image
from aadcache.errors import AadcacheError, listing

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
    """The name of each column, if they are features only because they were in a DataFrame."""
    index: pd.Index | None = None
    """The index, if the source was a table."""

    def text(self, name: str) -> list[str]:
        return cells_as_text(self.other_columns[name])

    def text_columns(self) -> dict[str, list[str]]:
        """Those of the other columns that hold text, and so may name the rows."""
        return {
            name: cells_as_text(cells)
            for name, cells in self.other_columns.items()
            if isinstance(next(iter(cells)), str | bytes)
        }

    def files(self) -> list[str]:
        """A name for each row: the source's own, else `row-0`, `row-1` and so on."""
        return [name or f"row-{row}" for row, name in enumerate(self._own_names())]

    def _own_names(self) -> list[str]:
        if "file" in self.other_columns:
            return self.text("file")
        for names in self.text_columns().values():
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
