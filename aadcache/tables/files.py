"""Turning a CSV, TSV, xlsx, Parquet or JSON file, or a DataFrame, into cells of text."""

import csv
import io
import json
import re
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pandas as pd

from aadcache.errors import AadcacheError, listing
from aadcache.tables import archives
from aadcache.tables.columns import SEARCHED_LINES, check_not_mostly_empty, split_header

SUFFIXES = (".csv", ".tsv", ".xlsx", ".parquet", ".json", ".jsonl")
MAX_BYTES = 4 << 30

_NOT_SPACE = re.compile(r"\S")


def read_file(path: Path) -> pd.DataFrame:
    suffix = path.suffix.lower()
    with _refusing_unreadable(path):
        if suffix == ".parquet":
            return as_text(archives.read_parquet(path))
        if suffix in (".xls", ".ods", ".numbers"):
            raise ValueError("save it as .xlsx or CSV")
        if {".tar", ".tgz"} & set(map(str.lower, path.suffixes[-2:])):
            raise ValueError("it is a tar archive; unpack it, and name the table")
        uncompressed = Path(path.stem) if suffix in archives.COMPRESSED_SUFFIXES else path
        if uncompressed.suffix.lower() in (".json", ".jsonl"):
            return as_text(_read_json(path))
        header, body = _read_xlsx(path) if suffix == ".xlsx" else _read_csv(path)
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
    except json.JSONDecodeError as error:
        raise AadcacheError(f"{path} is not valid JSON. {error}.") from error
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


def _read_json(path: Path) -> pd.DataFrame:
    """An object for each row, in a list or one after another. Nested keys become `face.age`."""
    text = read_text(path)
    decoder = json.JSONDecoder(parse_int=str, parse_float=str)  # so a long id keeps every digit
    rows, end = [], 0
    while start := _NOT_SPACE.search(text, end):
        value, end = decoder.raw_decode(text, start.start())
        rows += value if isinstance(value, list) else [value]
    # The keys of a lone object could be the columns, or the rows.
    is_lone = len(rows) == 1 and text.lstrip().startswith("{") and ".jsonl" not in path.name.lower()
    if is_lone or not all(isinstance(row, dict) for row in rows):
        raise ValueError(
            'it must have an object for each row, as in [{"file": "a.jpg", "label": "cat"}]. '
            'pandas writes that with `to_json(orient="records")`'
        )
    check_not_mostly_empty(len(rows), len(set(chain.from_iterable(rows))), sum(map(len, rows)))
    return pd.json_normalize(rows)


def _read_csv(path: Path) -> tuple[list[str], list[Sequence[str]]]:
    text = read_text(path)
    delimiter = _find_delimiter(text)
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    rows = [tuple(row) for row in reader]
    if reader.line_num > len(rows):  # a cell spans lines: make sure that its quote is closed
        for _ in csv.reader(io.StringIO(text), delimiter=delimiter, strict=True):
            pass
    return split_header(rows)


def _find_delimiter(text: str) -> str:
    """The delimiter that cuts the most of the first lines into equally many cells."""
    head = list(islice(io.StringIO(text[:1_000_000]), SEARCHED_LINES))
    regular_lines = {}
    for delimiter in ";\t|,":  # the comma loses a tie, since it also occurs in decimals
        widths = [len(row) for row in csv.reader(head, delimiter=delimiter) if len(row) > 1]
        regular_lines[delimiter] = max(Counter(widths).values(), default=0)
    best = max(regular_lines, key=lambda delimiter: regular_lines[delimiter])
    return best if regular_lines[best] else ","


def _read_xlsx(path: Path) -> tuple[list[str], list[Sequence[str]]]:
    """The header and rows of the one table. Only filled cells are read, however far apart."""
    archives.check_zip(path)
    sheets = _filled_cells(path, formulas=True)
    tables = [name for name, cells in sheets.items() if _is_a_table(cells)]
    if len(tables) > 1:
        raise ValueError(f"it has several sheets ({listing(tables)}); keep only the one you mean")
    if not sheets:
        raise ValueError("it is empty")
    sheet = (tables or list(sheets))[0]

    rows: dict[int, dict[int, str]] = {}
    for cell in _with_results(sheets[sheet], path, sheet):
        rows.setdefault(cell.row, {})[cell.column] = _cell_as_text(cell)
    # Columns are taken from the first lines, so that a stray cell far below adds none.
    columns = sorted({column for row in islice(rows.values(), SEARCHED_LINES) for column in row})
    check_not_mostly_empty(len(rows), len(columns), len(sheets[sheet]))
    lines = [[row.get(column, "") for column in columns] for row in rows.values()]

    header, body = split_header(lines)
    named = [place for place, name in enumerate(header) if name]
    # A cell under no heading does not make a row.
    return header, [line for line in body if any(line[place] for place in named)]


def _filled_cells(path: Path, *, formulas: bool) -> dict[str, list[Any]]:
    """openpyxl's cells, by sheet. With `formulas` false, each formula gives its stored result."""
    from openpyxl import load_workbook

    sheets: dict[str, list[Any]] = {}
    try:
        # The warnings are about styles and drop-down lists.
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            workbook = load_workbook(file, read_only=True, data_only=not formulas, keep_links=False)
            for sheet in workbook.worksheets:
                sheet.reset_dimensions()  # or every row is padded out to the furthest cell
                for cell in chain.from_iterable(sheet.iter_rows()):
                    if cell.value is not None or cell.data_type == "str":  # a formula may give ""
                        sheets.setdefault(sheet.title, []).append(cell)
    except Exception as error:  # openpyxl raises a dozen kinds for broken XML or a missing part
        raise ValueError(
            f"it is damaged, or not an xlsx workbook ({error}). Save it again, or as CSV"
        ) from error
    return sheets


def _is_a_table(cells: list[Any]) -> bool:
    """A sheet of one row or one column is only a note."""
    return len({cell.row for cell in cells}) > 1 and len({cell.column for cell in cells}) > 1


def _with_results(cells: list[Any], path: Path, sheet: str) -> list[Any]:
    """Replace each formula by its result. Libraries that write formulas store none, or a 0."""
    formulas = [cell.coordinate for cell in cells if cell.data_type == "f"]
    if not formulas:
        return cells
    computed = _filled_cells(path, formulas=False).get(sheet, [])
    results = {cell.coordinate: (cell.data_type, cell.value) for cell in computed}
    uncomputed = [place for place in formulas if place not in results]
    all_zero = all(results.get(place) == ("n", 0) for place in formulas)  # "n" is a number
    if uncomputed or (len(formulas) > 1 and all_zero):
        raise ValueError(
            f"its formulas have no stored values, or only 0 ({listing(uncomputed or formulas, 3)})."
            " Open it in a spreadsheet program, let it calculate, and save it again, or as CSV"
        )
    return computed


def _cell_as_text(cell: Any) -> str:
    if cell.value is None or cell.data_type == "e":  # an error, such as #DIV/0!
        return ""
    if isinstance(cell.value, float) and cell.value.is_integer():
        return str(int(cell.value))
    return str(cell.value)


def as_text(frame: pd.DataFrame) -> pd.DataFrame:
    """Every cell as text. An index becomes a column if it has a name, or holds text."""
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
