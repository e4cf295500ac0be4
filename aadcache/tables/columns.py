"""The columns of a table: the standard ones, and finding any by its name."""

from collections import defaultdict

import pandas as pd

from aadcache.errors import AadcacheError, one_of
from aadcache.tables.cells import is_file_name

LANDMARKS = ("left_eye_x", "left_eye_y", "right_eye_x", "right_eye_y", "mouth_x", "mouth_y")
IDENTIFIERS = ("file", "sha256", "subject")
"""Columns that are kept exactly as typed: `007` and `7` are two subjects."""
STRUCTURAL = (*IDENTIFIERS, "split", *LANDMARKS)
"""Columns of a manifest that are not labels."""
STANDARD = (*STRUCTURAL, "gender", "ethnicity", "age")
UNNAMED = "unnamed"
"""The name given to a first column that has none, unless it can be `file`."""


def column(table: pd.DataFrame, name: str) -> str:
    """The table's own spelling of a column's name."""
    name = name.strip()
    if not has_column(table, name) and has_column(table, _copy_name(name, 2)):
        raise AadcacheError(
            f"The table has more than one column named {name}, and they differ. "
            f"Say which you mean, as in '{_copy_name(name, 1)}' or '{_copy_name(name, 2)}'."
        )
    return one_of("column", name, table.columns)


def has_column(table: pd.DataFrame, name: str) -> bool:
    """Whether the table has this column, in any case."""
    return any(own.casefold() == name.casefold() for own in table.columns)


def means_none(name: str | None, table: pd.DataFrame) -> bool:
    """Whether a flag that takes a column was given `none`, and no column has that name."""
    return (name or "").strip().casefold() == "none" and not has_column(table, "none")


def name_columns(table: pd.DataFrame, where: str) -> pd.DataFrame:
    """Tidy the names, drop the columns that get none, and keep one of any identical copies.

    Columns that share a name but differ are numbered, so that only using one is an error.
    """
    copies: dict[str, list[pd.Series]] = defaultdict(list)
    for place, written in enumerate(table.columns):
        name = " ".join(written.split())
        if place == 0 and name in ("", "Unnamed: 0"):
            name = _name_of_index(table) or name
        key = name.casefold()
        values = table.iloc[:, place].rename(key if key in STANDARD else name)
        if name and not any(values.equals(earlier) for earlier in copies[key]):
            copies[key].append(values)

    columns = {}
    for key, versions in copies.items():
        name = versions[0].name
        if len(versions) == 1:
            columns[name] = versions[0]
        elif key in STRUCTURAL:  # these are used without being named
            raise AadcacheError(
                f"{where} has more than one column named {name}, and they differ. Keep one."
            )
        else:
            for number, values in enumerate(versions, start=1):
                columns[_copy_name(name, number)] = values
    return pd.DataFrame(columns, index=table.index)


def _name_of_index(table: pd.DataFrame) -> str:
    """pandas and R save their index under no name. Row numbers get none here either."""
    values = table.iloc[:, 0]
    is_row_number = values.str.fullmatch(r"|0|[1-9]\d*")
    if is_row_number.mean() > 0.5:
        return ""
    if values.map(is_file_name).mean() > 0.5 and not has_column(table, "file"):
        return "file"
    return UNNAMED


def _copy_name(name: str, number: int) -> str:
    return f"{name} ({number})"
