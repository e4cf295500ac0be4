"""Reading an xlsx workbook, at a cost that follows its filled cells and not how far they lie."""

import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from aadcache.errors import listing
from aadcache.tables.archives import check_zip
from aadcache.tables.header import SEARCHED_LINES, check_not_mostly_empty, split_header


class _Cell(NamedTuple):
    sheet: str
    row: int
    column: int
    value: Any
    kind: str
    """The file's type of cell: `f` is a formula, `e` an error, and `str` a formula's text."""

    @property
    def place(self) -> tuple[str, int, int]:
        return self.sheet, self.row, self.column


def read_sheet(path: Path) -> tuple[list[str], list[Sequence[str]]]:
    """The header and the filled rows of the one sheet that holds a table."""
    check_zip(path)
    cells = _table_cells(_read_cells(path, formulas=True))
    if any(cell.kind == "f" for cell in cells):
        cells = _with_results(cells, path)

    rows: dict[int, dict[int, str]] = {}
    for cell in cells:
        rows.setdefault(cell.row, {})[cell.column] = _as_text(cell)
    # A column that is empty in all the lines where the header may be has no name.
    first_rows = list(rows.values())[:SEARCHED_LINES]
    columns = sorted({column for row in first_rows for column in row})
    check_not_mostly_empty(len(rows), len(columns), len(cells))
    lines = [[row.get(column, "") for column in columns] for row in rows.values()]

    header, body = split_header(lines)
    named = [place for place, name in enumerate(header) if name]
    # A stray cell under no heading does not make a row.
    return header, [line for line in body if any(line[place] for place in named)]


def _read_cells(path: Path, *, formulas: bool) -> list[_Cell]:
    """With `formulas` false, each formula gives its stored result."""
    try:
        with warnings.catch_warnings(action="ignore"):  # about styles and drop-down lists
            return list(_filled_cells(path, formulas))
    except Exception as error:  # openpyxl raises a dozen kinds for broken XML or a missing part
        raise ValueError(
            f"it is damaged, or not an xlsx workbook ({error}). Save it again, or as CSV"
        ) from error


def _filled_cells(path: Path, formulas: bool) -> Iterator[_Cell]:
    from openpyxl import load_workbook

    with path.open("rb") as file:
        workbook = load_workbook(file, read_only=True, data_only=not formulas, keep_links=False)
        for sheet in workbook.worksheets:
            sheet.reset_dimensions()  # or every row is padded out to the furthest cell
            for row in sheet.iter_rows():
                for cell in row:
                    if cell.value is not None or cell.data_type == "str":
                        yield _Cell(sheet.title, cell.row, cell.column, cell.value, cell.data_type)


def _table_cells(cells: list[_Cell]) -> list[_Cell]:
    """Those of the sheet with the table. A sheet of one row or one column is only a note."""
    sheets: dict[str, list[_Cell]] = {}
    for cell in cells:
        sheets.setdefault(cell.sheet, []).append(cell)
    tables = {name: filled for name, filled in sheets.items() if _is_a_table(filled)}
    if len(tables) > 1:
        raise ValueError(f"it has several sheets ({listing(tables)}); keep only the one you mean")
    return next(iter((tables or sheets).values()), [])


def _is_a_table(cells: list[_Cell]) -> bool:
    return len({cell.row for cell in cells}) > 1 and len({cell.column for cell in cells}) > 1


def _with_results(cells: list[_Cell], path: Path) -> list[_Cell]:
    """Replace each formula by its result. Libraries that write formulas store none, or else 0."""
    from openpyxl.utils import get_column_letter

    stored = {cell.place: cell for cell in _read_cells(path, formulas=False)}
    formulas = [cell for cell in cells if cell.kind == "f"]
    uncomputed = [cell for cell in formulas if cell.place not in stored]
    if not uncomputed and len(formulas) > 1:
        results = [stored[cell.place] for cell in formulas]
        if all(result.kind == "n" and result.value == 0 for result in results):
            uncomputed = formulas
    if uncomputed:
        names = [f"{get_column_letter(cell.column)}{cell.row}" for cell in uncomputed]
        raise ValueError(
            f"its formulas have no stored values, or only 0 ({listing(names, 3)}). Open it in a "
            "spreadsheet program, let it calculate, and save it again, or as CSV"
        )
    return [stored.get(cell.place, cell) for cell in cells]


def _as_text(cell: _Cell) -> str:
    if cell.value is None or cell.kind == "e":
        return ""
    if isinstance(cell.value, float) and cell.value.is_integer():
        return str(int(cell.value))
    return str(cell.value)
