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
    head = list(islice(io.StringIO(text[:1_000_000]), _HEAD))

    def regularity(delimiter: str) -> tuple[int, bool]:
        widths = [len(row) for row in csv.reader(head, delimiter=delimiter) if len(row) > 1]
        return max(Counter(widths).values(), default=0), delimiter != ","

    delimiter = max(",;\t|", key=regularity)
    if not regularity(delimiter)[0]:
        delimiter = ","
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    rows: list[Sequence[str]] = [tuple(row) for row in reader]
    if reader.line_num > len(rows):  # a cell spans lines: make sure that its quote is closed
        for _ in csv.reader(io.StringIO(text), delimiter=delimiter, strict=True):
            pass
    return rows


def _sheet_rows(path: Path) -> list[Sequence[str]]:
    sheets = pd.read_excel(path, sheet_name=None, header=None, dtype=object, na_filter=False)
    tables = {name: sheet for name, sheet in sheets.items() if min(sheet.shape) > 1}
    if len(tables) > 1:
        raise ValueError(f"it has several sheets ({listing(tables)}); keep only the one you mean")
    return as_text(next(iter((tables or sheets).values()))).to_numpy().tolist()


def _below_header(rows: list[Sequence[str]]) -> pd.DataFrame:
    """Pass over titles: the header is the first line that is about as full as the data."""
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows[:_HEAD]]
    if not any(filled):
        raise ValueError("it is empty")
    usual = max(Counter(n for n in filled if n).items(), key=lambda item: item[::-1])[0]

    def is_header(line: int) -> bool:
        known = sum(cell.strip().casefold() in STANDARD for cell in rows[line])
        unnamed_index = filled[line] > 1 and not rows[line][0].strip()
        comment = filled[line] > 0 and rows[line][0].startswith("# ")
        return known > 1 or (filled[line] + unnamed_index >= usual and not comment)

    start = next((line for line in range(len(filled)) if is_header(line)), 0)
    header, width = [name.strip() for name in rows[start]], len(rows[start])
    body = []
    for line, row in enumerate(rows[start + 1 :], start + 2):
        if len(row) > width and "".join(row[width:]).strip():
            raise ValueError(f"line {line} has {len(row)} cells, but the header has {width}")
        body.append(row if len(row) == width else (*row, *[""] * width)[:width])
    table = as_text(pd.DataFrame(body, columns=header, dtype=object))
    return table[(table != header).any(axis=1)]  # joined files repeat their header


def as_text(frame: pd.DataFrame) -> pd.DataFrame:
    """Every cell as text. Each named level of the index becomes a column."""
    named_levels = [level for level, name in enumerate(frame.index.names) if name is not None]
    if named_levels:
        frame = frame.reset_index(level=named_levels, allow_duplicates=True)
    cells = {place: _column_as_text(frame.iloc[:, place]) for place in range(frame.shape[1])}
    return pd.DataFrame(cells, dtype=object).set_axis([str(n) for n in frame.columns], axis=1)


def _column_as_text(values: pd.Series) -> list[str]:
    if pd.api.types.is_float_dtype(values):
        present = values.dropna().astype(float)
        if (present.abs() < 2**63).all() and (present % 1 == 0).all():
            values = values.astype("Int64")  # whole numbers that a gap turned into floats
    return [str(cell).strip() for cell in values.astype(object).where(values.notna(), "")]
