"""Turning a CSV, TSV, xlsx or Parquet file, or a DataFrame, into cells of text."""

import csv
import io
import zipfile
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import pandas as pd

from aadcache.errors import AadcacheError, listing, needs_extra
from aadcache.tables.columns import STANDARD

SUFFIXES = (".csv", ".tsv", ".xlsx", ".parquet")
MAX_BYTES = 4 << 30

_HEAD = 200  # lines searched for the delimiter and the header


def read_file(path: Path) -> pd.DataFrame:
    if not path.is_file():
        raise AadcacheError(f"There is no table at {path}.")
    if path.stat().st_size > MAX_BYTES:
        raise AadcacheError(f"{path} is over the limit of {MAX_BYTES >> 30} GiB for a table.")
    suffix = path.suffix.lower()
    try:
        if suffix == ".parquet":
            with needs_extra("parquet"):
                return as_text(pd.read_parquet(path))
        if suffix in (".xls", ".ods", ".numbers"):
            raise ValueError("save it as .xlsx or CSV")
        return _below_header(_sheet_rows(path) if suffix == ".xlsx" else _text_rows(path))
    except UnicodeDecodeError as error:
        raise AadcacheError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from error
    except (ValueError, KeyError, csv.Error, zipfile.BadZipFile) as error:
        raise AadcacheError(f"Cannot read the table {path}: {error}") from error


def _text_rows(path: Path) -> list[Sequence[str]]:
    text = path.read_text(encoding="utf-8-sig")
    delimiter = _find_delimiter(text)
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    rows: list[Sequence[str]] = [tuple(row) for row in reader]
    if reader.line_num > len(rows):  # a cell spans lines: make sure that its quote is closed
        for _ in csv.reader(io.StringIO(text), delimiter=delimiter, strict=True):
            pass
    return rows


def _find_delimiter(text: str) -> str:
    """The delimiter that cuts the most of the first lines into equally many cells."""
    head = list(islice(io.StringIO(text[:1_000_000]), _HEAD))
    regular_lines = {}
    for delimiter in ";\t|,":  # the comma loses a tie, since it also occurs in decimals
        widths = [len(row) for row in csv.reader(head, delimiter=delimiter) if len(row) > 1]
        regular_lines[delimiter] = max(Counter(widths).values(), default=0)
    best = max(regular_lines, key=lambda delimiter: regular_lines[delimiter])
    return best if regular_lines[best] else ","


def _sheet_rows(path: Path) -> list[Sequence[str]]:
    sheets = pd.read_excel(path, sheet_name=None, header=None, dtype=object, na_filter=False)
    tables = {name: sheet for name, sheet in sheets.items() if min(sheet.shape) > 1}
    if len(tables) > 1:
        raise ValueError(f"it has several sheets ({listing(tables)}); keep only the one you mean")
    sheet = next(iter((tables or sheets).values()))
    return as_text(sheet).to_numpy().tolist()


def _header_line(rows: list[Sequence[str]]) -> int:
    """Skip titles: the header is the first line that is about as full as the data."""
    filled_cells = [sum(bool(cell.strip()) for cell in row) for row in rows[:_HEAD]]
    frequency = Counter(count for count in filled_cells if count)
    if not frequency:
        raise ValueError("it is empty")
    usual = max(frequency, key=lambda count: (frequency[count], count))

    for line, filled in enumerate(filled_cells):
        row = rows[line]
        standard_names = sum(cell.strip().casefold() in STANDARD for cell in row)
        if standard_names > 1:
            return line
        if filled > 1 and not row[0].strip():  # pandas leaves the index's heading empty
            filled += 1
        if filled >= usual and not row[0].startswith("# "):
            return line
    return 0


def _below_header(rows: list[Sequence[str]]) -> pd.DataFrame:
    start = _header_line(rows)
    header = [name.strip() for name in rows[start]]
    width = len(header)
    body = []
    for line, row in enumerate(rows[start + 1 :], start + 2):
        if len(row) > width and "".join(row[width:]).strip():
            raise ValueError(f"line {line} has {len(row)} cells, but the header has {width}")
        if len(row) < width:
            row = list(row) + [""] * (width - len(row))
        body.append(row[:width])
    table = as_text(pd.DataFrame(body, columns=header, dtype=object))
    return table[(table != header).any(axis=1)]  # joined files repeat their header


def as_text(frame: pd.DataFrame) -> pd.DataFrame:
    """Every cell as text. Each named level of the index becomes a column."""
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
