"""The names of a table's columns: finding the header, tidying it, and looking a name up."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

import pandas as pd

from aadcache.errors import AadcacheError, listing, one_of
from aadcache.tables.cells import is_file_name, is_number

LANDMARKS = ("left_eye_x", "left_eye_y", "right_eye_x", "right_eye_y", "mouth_x", "mouth_y")
IDENTIFIERS = ("file", "sha256", "subject")
"""Columns that are kept exactly as typed: `007` and `7` are two subjects."""
STRUCTURAL = (*IDENTIFIERS, "split", *LANDMARKS)
"""Columns of a manifest that are not labels."""
STANDARD = (*STRUCTURAL, "gender", "ethnicity", "age")
UNNAMED = "unnamed"
"""The name given to a first column that has none, unless it can be `file`."""
SEARCHED_LINES = 200
"""How many of the first lines are searched for the delimiter and the header."""

_MAX_EMPTY_CELLS = 20_000_000
_MAX_CELLS_PER_FILLED = 100
_DIGIT = re.compile(r"\d")

Rows = Sequence[Sequence[str]]


def column(table: pd.DataFrame, name: str) -> str:
    """The table's own spelling of a column's name."""
    name = name.strip()
    if not has_column(table, name) and has_column(table, f"{name} (2)"):
        raise AadcacheError(
            f"The table has more than one column named {name}, and they differ. "
            f"Say which you mean, as in '{name} (1)' or '{name} (2)'."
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

    Columns that share a name but differ are numbered. The error comes only if that name is used.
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
                columns[f"{name} ({number})"] = values
    return pd.DataFrame(columns, index=table.index)


def _name_of_index(table: pd.DataFrame) -> str:
    """A name for the index that pandas and R save. Row numbers get "", which drops them."""
    values = table.iloc[:, 0]
    is_row_number = values.str.fullmatch(r"|0|[1-9]\d*")
    if is_row_number.mean() > 0.5:
        return ""
    if values.map(is_file_name).mean() > 0.5 and not has_column(table, "file"):
        return "file"
    return UNNAMED


def split_header(rows: Rows) -> tuple[list[str], list[Sequence[str]]]:
    """The columns' names, and the rows below them, each with a cell for every column."""
    start = _header_line(rows)
    header = [name.strip() for name in rows[start]]
    body = _body(rows, start, len(header))
    if not _is_data(header, body[:SEARCHED_LINES]):
        return header, body

    names = _names_above(rows, start)
    if not names or _is_data(names, body[:SEARCHED_LINES]):
        raise ValueError(
            f"it has no header: its first full line ({listing(header, 5)}) holds values like the "
            "other lines. Add a line above it with a name for every column"
        )
    return names, [rows[start], *body]


def _body(rows: Rows, start: int, width: int) -> list[Sequence[str]]:
    """The rows below the line `start`, padded or trimmed to this width."""
    check_not_mostly_empty(sum(map(bool, rows)), width, sum(map(len, rows)))
    body = []
    for line, row in enumerate(rows[start + 1 :], start + 2):
        if len(row) > width and "".join(row[width:]).strip():
            raise ValueError(f"line {line} has {len(row)} cells, but the header has {width}")
        if 0 < len(row) < width:
            row = list(row) + [""] * (width - len(row))
        if row:
            body.append(row[:width])
    return body


def _names_above(rows: Rows, start: int) -> list[str]:
    """A header that was taken for a title, since it leaves out a name or begins as a comment."""
    if start == 0 or len(rows[start - 1]) != len(rows[start]):
        return []
    names = [name.strip() for name in rows[start - 1]]
    names[0] = names[0].removeprefix("# ")  # as numpy.savetxt writes a header
    is_title = sum(map(bool, names)) < 2
    return [] if is_title else names


def check_not_mostly_empty(rows: int, columns: int, filled_cells: int) -> None:
    """Padding many short rows to one very long one would take memory out of all proportion."""
    if rows * columns > max(_MAX_EMPTY_CELLS, _MAX_CELLS_PER_FILLED * filled_cells):
        raise ValueError(
            f"it has {rows:,} rows and {columns:,} columns, but nearly every cell is empty. "
            "Delete the columns that are not part of the table"
        )


def _header_line(rows: Rows) -> int:
    """Skip titles: the header is the first line that is about as full as the data."""
    filled_cells = [sum(bool(cell.strip()) for cell in row) for row in rows[:SEARCHED_LINES]]
    frequency = Counter(count for count in filled_cells if count)
    if not frequency:
        raise ValueError("it is empty")
    commonest_count = max(frequency, key=lambda count: (frequency[count], count))

    for line, filled in enumerate(filled_cells):
        row = rows[line]
        standard_names = sum(cell.strip().casefold() in STANDARD for cell in row)
        if standard_names > 1:
            return line
        if filled > 1 and not row[0].strip():  # pandas leaves the index's heading empty
            filled += 1
        if filled >= commonest_count and not row[0].startswith("# "):
            return line
    return 0


def _is_data(header: list[str], body: Rows) -> bool:
    """Whether the supposed header is a row of data. Its headings are weighed from the left:

    - a file name above a file name settles that it is data;
    - a plain name, such as `age` above numbers, settles that it is a header;
    - failing those, it is data if a heading recurs in its column, as `male` would, or if all are
      numbers above numbers. One number alone may be a name, such as a year.
    """
    numbers = [heading for heading in header if is_number(heading)]
    if len(numbers) > 1 and numbers == [str(number) for number in range(len(numbers))]:
        header = ["" if one in numbers else one for one in header]  # pandas names columns 0, 1, 2
    others = [row for row in body if [cell.strip() for cell in row] != header]

    has_a_value = False
    for place, heading in enumerate(header):
        cells = [row[place].strip() for row in others]
        if not heading or not cells:
            continue
        if is_file_name(heading) and is_file_name(cells[0]):
            return True
        if heading in cells:
            has_a_value = True
        elif is_number(heading):
            has_a_value |= all(map(is_number, cells)) and len(numbers) == len(header)
        elif _is_plainly_a_name(heading, cells):
            return False
    return has_a_value


def _is_plainly_a_name(heading: str, cells: list[str]) -> bool:
    """Whether a heading that its column never holds is unlike the cells below it."""
    if heading.casefold() in STANDARD:
        return True
    if all(map(is_number, cells)) or all(map(is_file_name, cells)):
        return True
    if not _DIGIT.search(heading) and all(map(_DIGIT.search, cells)):  # image_id above ISIC_0027419
        return True
    return len(set(cells)) <= len(cells) / 2  # where values repeat, a value would have recurred
