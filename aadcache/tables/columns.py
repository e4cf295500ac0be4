"""The columns of a table: the standard ones, and finding any by its name."""

from collections import Counter

import pandas as pd

from aadcache.errors import AadcacheError, listing, one_of

LANDMARKS = ("left_eye_x", "left_eye_y", "right_eye_x", "right_eye_y", "mouth_x", "mouth_y")
IDENTIFIERS = ("file", "sha256", "subject")
"""Columns that are kept exactly as typed: `007` and `7` are two subjects."""
STRUCTURAL = (*IDENTIFIERS, "split", *LANDMARKS)
"""Columns of a manifest that are not labels."""
STANDARD = (*STRUCTURAL, "gender", "ethnicity", "age")


def column(table: pd.DataFrame, name: str) -> str:
    """The table's own spelling of a column's name."""
    return one_of("column", name.strip(), table.columns)


def name_columns(table: pd.DataFrame, where: str) -> pd.DataFrame:
    names = [" ".join(name.split()) for name in table.columns]
    names = [name.casefold() if name.casefold() in STANDARD else name for name in names]
    if twice := [n for n, count in Counter(map(str.casefold, names)).items() if n and count > 1]:
        raise AadcacheError(f"{where} has more than one column named {listing(twice)}.")
    return table.set_axis(names, axis=1).loc[:, [bool(name) for name in names]].copy()
