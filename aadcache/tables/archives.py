"""Refusing a compressed file that would expand far past its own size."""

import bz2
import gzip
import lzma
import zipfile
import zlib
from pathlib import Path
from typing import Any

import pandas as pd

from aadcache.errors import AadcacheError, needs_extra

MAX_RATIO = 100
ALWAYS_ALLOWED_BYTES = 128 << 20
"""An archive may expand to this size, or to `MAX_RATIO` times its own if that is more."""

DAMAGE = (EOFError, NotImplementedError, zipfile.BadZipFile, zlib.error, lzma.LZMAError)
"""What the libraries raise for a cut-off or corrupt archive, besides ValueError and OSError."""

_OPENERS = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
COMPRESSED_SUFFIXES = (*_OPENERS, ".zip")

_PIECE_BYTES = 1 << 20
_BYTES_PER_PARQUET_VALUE = 4


class ExpandsTooFar(AadcacheError):
    """An archive is past the limit, which is no sign of damage."""


def check_expansion(path: Path, expanded_bytes: int) -> None:
    if expanded_bytes > max(ALWAYS_ALLOWED_BYTES, MAX_RATIO * path.stat().st_size):
        raise ExpandsTooFar(
            f"{path} would expand past the limit, which is {MAX_RATIO} times its size or "
            f"{ALWAYS_ALLOWED_BYTES >> 20} MiB. If it really holds that much, save it "
            "uncompressed: a table as CSV, features as .npy."
        )


def check_zip(path: Path) -> None:
    """For xlsx, npz and PyTorch files. No entry is ever read past the size that it declares."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            check_expansion(path, sum(entry.file_size for entry in archive.infolist()))


def read_parquet(path: Path) -> pd.DataFrame:
    with needs_extra("parquet"):
        from pyarrow import parquet

    try:
        check_expansion(path, _parquet_bytes(parquet.read_metadata(path)))
        table = parquet.read_table(path)
        table.validate(full=True)  # or damaged text would fail only when it is used
        return table.to_pandas()
    except AadcacheError:
        raise
    except Exception as error:  # Arrow and pandas raise many kinds for damaged metadata
        raise ValueError(f"it is damaged, or not a Parquet file ({error})") from error


def _parquet_bytes(metadata: Any) -> int:
    total = 0
    for number in range(metadata.num_row_groups):
        group = metadata.row_group(number)
        values = sum(group.column(place).num_values for place in range(group.num_columns))
        # Parquet stores a run of equal values once, so its own count of bytes may be far too low.
        total += max(group.total_byte_size, _BYTES_PER_PARQUET_VALUE * values)
    return total


def decompress(path: Path) -> bytes:
    """The one file in a .gz, .bz2, .xz or .zip."""
    if path.suffix.lower() == ".zip":
        return _only_entry(path)
    content = bytearray()
    with _OPENERS[path.suffix.lower()](path, "rb") as file:  # type: ignore[operator]
        while piece := file.read(_PIECE_BYTES):
            content += piece
            check_expansion(path, len(content))
    return bytes(content)


def _only_entry(path: Path) -> bytes:
    check_zip(path)
    with zipfile.ZipFile(path) as archive:
        entries = [entry for entry in archive.infolist() if not entry.is_dir()]
        entries = [entry for entry in entries if not entry.filename.startswith("__MACOSX/")]
        if len(entries) != 1:
            raise ValueError(f"it holds {len(entries)} files; unpack it, and name the table")
        with archive.open(entries[0]) as file:
            return file.read(entries[0].file_size)
