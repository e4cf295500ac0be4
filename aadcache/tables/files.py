"""Turning a CSV, TSV, xlsx or Parquet file, or a DataFrame, into cells of text."""

import csv
import io
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import pandas as pd

from aadcache.errors import AadcacheError
from aadcache.tables import archives
from aadcache.tables.header import SEARCHED_LINES, split_header
from aadcache.tables.sheets import read_sheet

SUFFIXES = (".csv", ".tsv", ".xlsx", ".parquet")
MAX_BYTES = 4 << 30


def read_file(path: Path) -> pd.DataFrame:
    suffix = path.suffix.lower()
    with _refusing_unreadable(path):
        if suffix == ".parquet":
            return as_text(archives.read_parquet(path))
        if suffix in (".xls", ".ods", ".numbers"):
            raise ValueError("save it as .xlsx or CSV")
        if {".tar", ".tgz"} & set(map(str.lower, path.suffixes[-2:])):
            raise ValueError("it is a tar archive; unpack it, and name the table")
        header, body = read_sheet(path) if suffix == ".xlsx" else split_header(_text_rows(path))
    table = as_text(pd.DataFrame(body, columns=header, dtype=object))
    return table[(table != header).any(axis=1)]  # joined files repeat their header


def read_text(path: Path) -> str:
    """The text of a label file, which may be compressed."""
    with _refusing_unreadable(path):
        is_compressed = path.suffix.lower() in archives.COMPRESSED_SUFFIXES
        content = archives.decompress(path) if is_compressed else path.read_bytes()
        _check_size(path, len(content))
        return io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig").read()


@contextmanager
def _refusing_unreadable(path: Path) -> Iterator[None]:
    if not path.is_file():
        raise AadcacheError(f"There is no table at {path}.")
    _check_size(path, path.stat().st_size)
    _check_downloaded(path)
    try:
        yield
    except AadcacheError:
        raise
    except UnicodeDecodeError as error:
        raise AadcacheError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from error
    # A zip file with a password raises RuntimeError.
    except (ValueError, KeyError, OSError, RuntimeError, csv.Error, *archives.DAMAGE) as error:
        raise AadcacheError(f"Cannot read the table {path}: {error}.") from error


def _check_size(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise AadcacheError(f"{path} is over the limit of {MAX_BYTES >> 30} GiB for a table.")


def _check_downloaded(path: Path) -> None:
    with path.open("rb") as file:
        start = file.read(200).lstrip().lower()
    if start.startswith((b"<!doctype", b"<html")):
        raise AadcacheError(f"{path} is a web page (HTML), not a table. Download it again.")
    if start.startswith(b"version https://git-lfs"):
        raise AadcacheError(f"{path} is a Git LFS pointer, not a table. Run `git lfs pull`.")


def _text_rows(path: Path) -> list[Sequence[str]]:
    text = read_text(path)
    delimiter = _find_delimiter(text)
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    rows: list[Sequence[str]] = [tuple(row) for row in reader]
    if reader.line_num > len(rows):  # a cell spans lines: make sure that its quote is closed
        for _ in csv.reader(io.StringIO(text), delimiter=delimiter, strict=True):
            pass
    return rows


def _find_delimiter(text: str) -> str:
    """The delimiter that cuts the most of the first lines into equally many cells."""
    head = list(islice(io.StringIO(text[:1_000_000]), SEARCHED_LINES))
    regular_lines = {}
    for delimiter in ";\t|,":  # the comma loses a tie, since it also occurs in decimals
        widths = [len(row) for row in csv.reader(head, delimiter=delimiter) if len(row) > 1]
        regular_lines[delimiter] = max(Counter(widths).values(), default=0)
    best = max(regular_lines, key=lambda delimiter: regular_lines[delimiter])
    return best if regular_lines[best] else ","


def as_text(frame: pd.DataFrame) -> pd.DataFrame:
    """Every cell as text. Each named level of the index becomes a column, as does one of text."""
    if frame.index.name is None and frame.index.inferred_type == "string":
        frame = frame.rename_axis("")
    named_levels = [level for level, name in enumerate(frame.index.names) if name is not None]
    if named_levels:
        frame = frame.reset_index(level=named_levels, allow_duplicates=True)
    cells = {place: _column_as_text(frame.iloc[:, place]) for place in range(frame.shape[1])}
    names = [str(name) for name in frame.columns]
    return pd.DataFrame(cells, dtype=object).set_axis(names, axis=1)


def _column_as_text(values: pd.Series) -> list[str]:
    if pd.api.types.is_float_dtype(values):
        present = values.dropna().astype(float)
        if (present.abs() < 2**63).all() and (present % 1 == 0).all():
            values = values.astype("Int64")  # whole numbers that a gap turned into floats
    return [str(cell).strip() for cell in values.astype(object).where(values.notna(), "")]
