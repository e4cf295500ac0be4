"""A column of labels as an HDF5 array: integers, or text that is padded to its longest cell.

Text of variable length would need no padding. But HDF5 keeps it in a heap that has no checksum,
and the digests of caches, and so the ids of runs, are taken over the padded bytes. So one long
cell is made cheap in two other ways: the padding is compressed, and only one block of rows is
ever padded in memory.
"""

import re
from collections.abc import Sequence

import h5py
import numpy as np
from xxhash import xxh3_64

from aadcache.store.files import checksum
from aadcache.tables import IDENTIFIERS

_BLOCK_BYTES = 1 << 20
_MAX_PADDING_FACTOR = 4  # text that padding would grow by more than this is compressed
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")


def write_column(group: h5py.Group, name: str, cells: Sequence[str]) -> int:
    """Write integers if every cell is one (7, but not 007), else text. Returns the checksum."""
    if name not in IDENTIFIERS and cells and all(map(_INTEGER.fullmatch, set(cells))):
        return write_array(group, _dataset_name(name), np.array(cells, np.int64))
    return write_text(group, _dataset_name(name), cells)


def write_array(group: h5py.Group, name: str, values: np.ndarray) -> int:
    """Write an array, and return its checksum."""
    group.create_dataset(name, data=values)
    return checksum(values.view(np.uint8))


def write_text(group: h5py.Group, name: str, cells: Sequence[str]) -> int:
    """Write strings as wide as the longest, so that none is cut. Returns the checksum."""
    encoded = [cell.encode(errors="backslashreplace") for cell in cells]
    width = max(1, max(map(len, encoded), default=0))
    dtype = h5py.string_dtype("utf-8", width)
    text_bytes, padded_bytes = sum(map(len, encoded)), len(encoded) * width
    if padded_bytes <= _BLOCK_BYTES or padded_bytes <= _MAX_PADDING_FACTOR * text_bytes:
        return write_array(group, name, np.array(encoded, dtype))

    block_rows = _block_rows(dtype)
    stored = group.create_dataset(
        name, (len(encoded),), dtype, chunks=(block_rows,), compression="gzip"
    )
    contents = xxh3_64()
    for start in range(0, len(encoded), block_rows):
        block = np.array(encoded[start : start + block_rows], dtype)
        stored[start : start + block_rows] = block
        contents.update(block.view(np.uint8).data)
    return contents.intdigest()


def read_column(group: h5py.Group, name: str, expected_checksum: int) -> list[str]:
    """The cells as text. Raises ValueError if they do not match the checksum."""
    stored = group[_dataset_name(name)]
    block_rows = _block_rows(stored.dtype)
    contents = xxh3_64()
    cells = []
    for start in range(0, len(stored), block_rows):
        block = stored[start : start + block_rows]
        contents.update(block.view(np.uint8).data)
        cells += block.tolist()
    if contents.intdigest() != expected_checksum:
        raise ValueError(f"{stored.name} does not match its checksum")
    if stored.dtype.kind == "S":
        return [cell.decode() for cell in cells]
    return [str(number) for number in cells]


def _dataset_name(column: str) -> str:
    """A column's name in HDF5, where `/` starts a group, NUL ends a name and `.` is the group."""
    if column == ".":
        return "%2E"
    return column.replace("%", "%25").replace("/", "%2F").replace("\0", "%00")


def _block_rows(dtype: np.dtype) -> int:
    return max(1, _BLOCK_BYTES // dtype.itemsize)
