"""Rows as CSV text, in which no cell can end its line."""

import csv
from collections.abc import Iterable


class _Lines(list[str]):
    """Stands in for a file. The csv module writes to it once for each row."""

    def write(self, line: str) -> None:
        self.append(line.removesuffix("\r\n") + "\n")


def csv_text(header: Iterable[object], rows: Iterable[Iterable[object]]) -> str:
    """Lines end in a line feed, and a cell with a carriage return or a line feed is quoted.

    Before Python 3.13, the csv module quotes only the characters of its own line ending. So it is
    given both, and the endings are changed afterwards.
    """
    lines = _Lines()
    writer = csv.writer(lines, lineterminator="\r\n")
    writer.writerow(header)
    writer.writerows(rows)
    return "".join(lines)
