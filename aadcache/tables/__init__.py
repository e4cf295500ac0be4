"""The one reader of users' tables. Every cell comes back as text, and an empty one as ""."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TypeAlias

import pandas as pd

from aadcache.errors import AadcacheError
from aadcache.tables.cells import (
    NO_NUMBER,
    NO_VALUE,
    is_numeric,
    label_key,
    numbers,
    one_spelling,
    plain_number,
    restore_bins,
    without_float_suffix,
)
from aadcache.tables.columns import (
    IDENTIFIERS,
    LANDMARKS,
    STRUCTURAL,
    UNNAMED,
    column,
    has_column,
    means_none,
    name_columns,
)
from aadcache.tables.files import SUFFIXES, as_text, read_file, read_text

__all__ = [
    "IDENTIFIERS",
    "LANDMARKS",
    "NO_NUMBER",
    "NO_VALUE",
    "STRUCTURAL",
    "SUFFIXES",
    "Table",
    "column",
    "has_column",
    "is_numeric",
    "label_key",
    "means_none",
    "numbers",
    "plain_number",
    "read_table",
    "read_text",
]

Table: TypeAlias = str | Path | pd.DataFrame


def read_table(
    source: Table,
    *,
    rename: Mapping[str, str | None] | None = None,
    verbatim: Iterable[str] = (),
) -> pd.DataFrame:
    """Read a CSV, TSV, xlsx, Parquet or JSON file, or tidy a DataFrame in the same way.

    `rename` maps a standard column to the user's name for it. Labels that differ only in case,
    spacing or a trailing `.0` become one; identifiers and `verbatim` columns are only trimmed,
    but lose a `.0` if all of them are whole numbers.
    """
    if isinstance(source, pd.DataFrame):
        table, where = as_text(source), "The table"
    else:
        table, where = read_file(Path(source)), str(source)
    table = table[(table != "").any(axis=1)].reset_index(drop=True)
    if table.empty:
        raise AadcacheError(f"{where} has no rows below its header.")
    table = name_columns(table, where)
    if table.empty:
        raise AadcacheError(f"{where} has no column with a name.")
    for standard, users_name in (rename or {}).items():
        if users_name is None or (standard == "subject" and means_none(users_name, table)):
            continue
        actual_name = column(table, users_name)
        if actual_name != standard:
            table = table.rename(columns={standard: f"{standard}_original", actual_name: standard})
    untouched = {name.casefold() for name in (*IDENTIFIERS, UNNAMED, *verbatim)}
    for name in table:
        if name.casefold() in untouched:
            table[name] = without_float_suffix(table[name])
        else:
            table[name] = one_spelling(restore_bins(table[name]), lower=name == "gender")
    return table
