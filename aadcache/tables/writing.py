"""Writing CSV, in which no cell can end its line or run as a spreadsheet's formula."""

import csv
import io
import re
from collections.abc import Iterable
from typing import Any

import pandas as pd

_FORMULA_STARTS = tuple("=+-@\t\r")
_SIGNED_NUMBER = re.compile(r"[-+]\d+(\.\d+)?")


def to_csv(table: pd.DataFrame) -> str:
    """A table that people will open in a spreadsheet."""
    texts = table.select_dtypes(exclude="number")
    safe = table.assign(**{name: texts[name].map(_defused) for name in texts})
    text = _LineFeedText()
    safe.rename(columns=_defused).to_csv(text, index=False, lineterminator="\r\n")
    return text.getvalue()


def csv_text(header: Iterable[object], rows: Iterable[Iterable[object]]) -> str:
    """Rows whose cells stay exactly as they are, for aadcache to read back."""
    text = _LineFeedText()
    writer = csv.writer(text, lineterminator="\r\n")
    writer.writerow(header)
    writer.writerows(rows)
    return text.getvalue()


def _defused(cell: Any) -> Any:
    """A spreadsheet would run text that starts like a formula, unless a quote precedes it."""
    is_formula = isinstance(cell, str) and cell.startswith(_FORMULA_STARTS)
    return f"'{cell}" if is_formula and not _SIGNED_NUMBER.fullmatch(cell) else cell


class _LineFeedText(io.StringIO):
    """Takes a CSV writer's rows, which end in CR LF, and ends them in a line feed alone.

    Before Python 3.13, the csv module quotes only the characters of its own line ending. So it
    must be given both, or a carriage return in a cell would start a new row.
    """

    def write(self, row: str) -> int:
        return super().write(row.removesuffix("\r\n") + "\n")
