"""Writing tables that people will open in a spreadsheet."""

import re
from typing import Any

import pandas as pd

from aadcache.tables.csv_text import LineFeedText

_FORMULA_STARTS = tuple("=+-@\t\r")
_SIGNED_NUMBER = re.compile(r"[-+]\d+(\.\d+)?")


def to_csv(table: pd.DataFrame) -> str:
    texts = table.select_dtypes(exclude="number")
    safe = table.assign(**{name: texts[name].map(spreadsheet_text) for name in texts})
    text = LineFeedText()
    safe.rename(columns=spreadsheet_text).to_csv(text, index=False, lineterminator="\r\n")
    return text.getvalue()


def spreadsheet_text(cell: Any) -> Any:
    """A spreadsheet would run text that starts like a formula, unless a quote precedes it."""
    is_formula = isinstance(cell, str) and cell.startswith(_FORMULA_STARTS)
    return f"'{cell}" if is_formula and not _SIGNED_NUMBER.fullmatch(cell) else cell
