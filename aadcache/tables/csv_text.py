"""Rows as CSV text, in which no cell can end its line."""

import csv
import io
from collections.abc import Iterable


class LineFeedText(io.StringIO):
    """Takes a CSV writer's rows, which end in CR LF, and ends them in a line feed alone.

    Before Python 3.13, the csv module quotes only the characters of its own line ending. So it
    must be given both, or a carriage return in a cell would start a new row.
    """

    def write(self, row: str) -> int:
        return super().write(row.removesuffix("\r\n") + "\n")


def csv_text(header: Iterable[object], rows: Iterable[Iterable[object]]) -> str:
    text = LineFeedText()
    writer = csv.writer(text, lineterminator="\r\n")
    writer.writerow(header)
    writer.writerows(rows)
    return text.getvalue()
