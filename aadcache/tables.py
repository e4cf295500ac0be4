"""The one reader of users' tables. Every cell comes back as text, and an empty one as ""."""

import csv
import io
import re
import unicodedata
import zipfile
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd

from aadcache.errors import AadcacheError, listing, needs_extra, one_of

LANDMARKS = ("left_eye_x", "left_eye_y", "right_eye_x", "right_eye_y", "mouth_x", "mouth_y")
IDENTIFIERS = ("file", "sha256", "subject")
"""Columns that are kept exactly as typed: `007` and `7` are two subjects."""
STRUCTURAL = (*IDENTIFIERS, "split", *LANDMARKS)
"""Columns of a manifest that are not labels."""
SUFFIXES = (".csv", ".tsv", ".xlsx", ".parquet")
MAX_BYTES = 4 << 30
NO_VALUE = frozenset(
    {"", "na", "n/a", "n.a.", "<na>", "nan", "-nan", "nat", "null", "\\n"}
    | {"#n/a", "#na", "#null!", "#num!", "#ref!", "#value!", "#div/0!"}
)
"""How R, pandas, databases and spreadsheets write a missing value, in lower case."""
NO_NUMBER = NO_VALUE | {"none", "?", ".", "-", "--"}
"""Where a number belongs, these are missing too."""

_STANDARD = (*STRUCTURAL, "gender", "ethnicity", "age")
_HEAD = 200  # lines searched for the delimiter and the header
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")

Table: TypeAlias = str | Path | pd.DataFrame


def read_table(
    source: Table,
    *,
    rename: Mapping[str, str | None] | None = None,
    verbatim: Iterable[str] = (),
) -> pd.DataFrame:
    """Read a CSV, TSV, xlsx or Parquet file, or tidy a DataFrame in the same way.

    `rename` maps a standard column to the user's name for it. Labels that differ only in case,
    spacing or a trailing `.0` become one; identifiers and `verbatim` columns are only trimmed.
    """
    if isinstance(source, pd.DataFrame):
        table, where = _as_text(source), "The table"
    else:
        table, where = _read(Path(source)), str(source)
    table = table[(table != "").any(axis=1)].reset_index(drop=True)
    if table.empty:
        raise AadcacheError(f"{where} has no rows below its header.")
    table = _name_columns(table, where)
    for standard, own in (rename or {}).items():
        if own is not None and (found := column(table, own)) != standard:
            table = table.rename(columns={standard: f"{standard}_original", found: standard})
    untouched = {name.casefold() for name in (*IDENTIFIERS, *verbatim)}
    for name in table:
        if name.casefold() not in untouched:
            table[name] = one_spelling(table[name], lower=name == "gender")
    return table


def column(table: pd.DataFrame, name: str) -> str:
    """The table's own spelling of a column's name."""
    return one_of("column", name.strip(), table.columns)


def numbers(values: pd.Series) -> np.ndarray:
    """A text column as floats, with NaN where it is missing. Decimal commas are understood."""
    codes, found = pd.factorize(values)
    texts = ["" if text.casefold() in NO_NUMBER else text for text in found.tolist()]
    filled = [text for text in texts if text]
    if bad := [text for text in filled if not _NUMBER.fullmatch(text)]:
        raise AadcacheError(f"Column '{values.name}' must hold numbers, but has {listing(bad, 3)}.")
    commas = [text for text in filled if "," in text]
    if commas and all(re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", text) for text in commas):
        raise AadcacheError(
            f"Column '{values.name}' has {commas[0]}, which may be a decimal or thousands. "
            "Save it with a decimal point and no thousands separator."
        )
    return np.array([float(text.replace(",", ".") or "nan") for text in texts])[codes]


def is_numeric(values: pd.Series) -> bool:
    """Whether every cell is a number or missing."""
    texts = values.unique().tolist()
    return all(text.casefold() in NO_NUMBER or _NUMBER.fullmatch(text) for text in texts)


def one_spelling(values: pd.Series, *, lower: bool = False) -> pd.Series:
    """Give each label its commonest spelling. Single letters keep their case: `a` is not `A`."""
    chosen: dict[str, str] = {}
    changes = {}
    counts = values.value_counts().to_dict()
    for text in sorted(counts, key=lambda text: (-counts[text], text.swapcase())):
        tidy = " ".join(unicodedata.normalize("NFC", text).replace("\0", " ").split())
        tidy = re.sub(r"^(-?\d+)[.,]0{1,2}$", r"\1", tidy)
        key = tidy.casefold() if len(tidy) > 1 else tidy
        if key in ("true", "false") or (lower and key in ("male", "female")):
            tidy = key
        if chosen.setdefault(key, tidy) != text:
            changes[text] = chosen[key]
    return values.map(lambda text: changes.get(text, text)) if changes else values


def _read(path: Path) -> pd.DataFrame:
    if not path.is_file():
        raise AadcacheError(f"There is no table at {path}.")
    if path.stat().st_size > MAX_BYTES:
        raise AadcacheError(f"{path} is over the limit of {MAX_BYTES >> 30} GiB for a table.")
    suffix = path.suffix.lower()
    try:
        if suffix == ".parquet":
            with needs_extra("parquet"):
                return _as_text(pd.read_parquet(path))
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
    return _as_text(next(iter((tables or sheets).values()))).to_numpy().tolist()


def _below_header(rows: list[Sequence[str]]) -> pd.DataFrame:
    """Pass over titles: the header is the first line that is about as full as the data."""
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows[:_HEAD]]
    if not any(filled):
        raise ValueError("it is empty")
    usual = max(Counter(n for n in filled if n).items(), key=lambda item: item[::-1])[0]

    def is_header(line: int) -> bool:
        known = sum(cell.strip().casefold() in _STANDARD for cell in rows[line])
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
    table = _as_text(pd.DataFrame(body, columns=header, dtype=object))
    return table[(table != header).any(axis=1)]  # joined files repeat their header


def _as_text(frame: pd.DataFrame) -> pd.DataFrame:
    def text(values: pd.Series) -> list[str]:
        if pd.api.types.is_float_dtype(values) and (values.dropna() % 1 == 0).all():
            values = values.astype("Int64")  # whole numbers that a gap turned into floats
        return [str(cell).strip() for cell in values.astype(object).where(values.notna(), "")]

    cells = {i: text(frame.iloc[:, i]) for i in range(frame.shape[1])}
    return pd.DataFrame(cells, dtype=object).set_axis([str(n) for n in frame.columns], axis=1)


def _name_columns(table: pd.DataFrame, where: str) -> pd.DataFrame:
    names = [" ".join(name.split()) for name in table.columns]
    names = [name.casefold() if name.casefold() in _STANDARD else name for name in names]
    if twice := [n for n, count in Counter(map(str.casefold, names)).items() if n and count > 1]:
        raise AadcacheError(f"{where} has more than one column named {listing(twice)}.")
    return table.set_axis(names, axis=1).loc[:, [bool(name) for name in names]].copy()
