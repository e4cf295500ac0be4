"""Blocks as a LaTeX document with booktabs tables, which pdflatex compiles."""

import textwrap
import unicodedata
from collections.abc import Iterable, Iterator, Sequence

from aadcache.reporting.blocks import (
    Answer,
    Block,
    Commands,
    Details,
    Facts,
    Heading,
    Items,
    Opening,
    Paragraph,
    Table,
    printable,
)

_PREAMBLE = r"""\documentclass{article}
\usepackage[margin=2cm]{geometry}
\usepackage{booktabs}
\setlength{\parindent}{0pt}\setlength{\parskip}{1ex}\setlength{\tabcolsep}{4pt}\raggedright
\begin{document}
"""
_ROWS_A_PAGE = 48
_ROOM = 116  # characters across the page
_ROOM_IN_A_COLUMN = 56
_ROOM_ACROSS_COLUMNS = 124
_LONGEST_LABEL = 34
_LONGEST_LINE_OF_A_HEADING = 12
_FITTED_TO_THE_LINE = r"""\smallskip\footnotesize\setlength{\tabcolsep}{4pt}
\providecommand{\resizebox}[3]{#3}% Without graphicx, a table is not scaled to a narrow page.
\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"""
_SYMBOLS = {
    "&": r"\&",
    "%": r"\%",
    "$": r"\$",
    "#": r"\#",
    "_": r"\_",
    "{": r"\{",
    "}": r"\}",
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": "$<$",
    ">": "$>$",
    "|": "$|$",
    "[": "{[}",
    "*": "{*}",
    "-": "{-}",
    "λ": r"$\lambda$",
    "×": r"$\times$",
    "±": r"$\pm$",
    "ß": r"\ss{}",
    "ø": r"\o{}",
}
_ACCENTS = {
    "\N{COMBINING GRAVE ACCENT}": "`",
    "\N{COMBINING ACUTE ACCENT}": "'",
    "\N{COMBINING CIRCUMFLEX ACCENT}": "^",
    "\N{COMBINING TILDE}": "~",
    "\N{COMBINING DIAERESIS}": '"',
    "\N{COMBINING RING ABOVE}": "r",
    "\N{COMBINING CARON}": "v",
    "\N{COMBINING CEDILLA}": "c",
}


def render(blocks: Iterable[Block]) -> str:
    return _PREAMBLE + _blocks(blocks) + "\n\\end{document}"


def fragment(table: Table, section: str, label: str) -> str:
    """A captioned float to `\\input` into a paper that loads booktabs.

    A table that is too wide for one of two columns spans both, so that it need not shrink.
    """
    is_narrow = sum(_padded_widths(table)) <= _ROOM_IN_A_COLUMN
    environment = "table" if is_narrow else "table*"
    notes = [table.legend, table.note, "Bold: the best figure of its column." if table.bold else ""]
    lines = [r"% Made by aadcache. It needs \usepackage{booktabs}."]
    for index, tabular in enumerate(_tabulars(table, _ROOM_ACROSS_COLUMNS)):
        lines += [rf"\begin{{{environment}}}[tp]", r"\centering"]
        if index == 0:
            lines += [_command("caption", f"{section}. {table.title}."), rf"\label{{tab:{label}}}"]
        else:
            lines.append(_command("caption", f"{table.title} (continued)."))
        lines += [_FITTED_TO_THE_LINE, tabular + "}"]
        if index == 0 and any(notes):
            lines.append(r"\par\smallskip\raggedright " + _escape(" ".join(filter(None, notes))))
        lines.append(rf"\end{{{environment}}}")
    return "\n".join(lines) + "\n"


def _blocks(blocks: Iterable[Block]) -> str:
    texts = [_block(block) for block in blocks]
    return "\n\n".join(text for text in texts if text)


def _block(block: Block) -> str:
    match block:
        case Heading(text, level):
            return _command("section*" if level <= 2 else "subsection*", text)
        case Paragraph(text, _):
            return _escape(text)
        case Items(title, items):
            lines = [_command("textbf", title), r"\begin{itemize}"]
            lines += [rf"\item {_escape(item)}" for item in items]
            return "\n".join([*lines, r"\end{itemize}"])
        case Commands(commands):
            return "{\\ttfamily\\small\n" + "\\par\n".join(map(_escape, commands)) + "\\par}"
        case Table():
            return "\n".join(_table(block))
        case Answer(question, verdict):
            return _command("textbf", f"{question} {verdict}") + " " + _escape(block.text)
        case Facts(facts):
            lines = [rf"\item[{label}] {_escape(' '.join(texts))}" for label, texts in facts]
            return "\n".join([r"\begin{description}", *lines, r"\end{description}"])
        case Details() | Opening():
            return _blocks(block.unfolded())
    return ""  # a picture


def _table(table: Table) -> Iterator[str]:
    for tabular in _tabulars(table, _ROOM):
        yield r"\medskip\begin{minipage}{\linewidth}"
        yield _command("textbf", table.title) + r"\par\smallskip"
        if table.legend:
            yield r"{\footnotesize " + _escape(table.legend) + r"\par}\smallskip"
        yield r"\small" + tabular + r"\end{minipage}"
        yield ""
    if table.note:
        yield r"{\footnotesize " + _escape(table.note) + r"\par}"


def _tabulars(table: Table, room: int) -> Iterator[str]:
    """A table that is too wide or too long for a page is split into several."""
    widths = _widths(table)
    for columns in table.split(_padded_widths(table), room):
        types = "".join(_column_type(table, column, widths[column]) for column in columns)
        header = _row([_heading(table, column) for column in columns])
        rows = [
            _row([_cell(table, row, column) for column in columns])
            for row in range(len(table.rows))
        ]
        for start in range(0, len(rows), _ROWS_A_PAGE):
            lines = [r"\begin{tabular}{" + types + "}", r"\toprule", header, r"\midrule"]
            lines += rows[start : start + _ROWS_A_PAGE]
            yield "\n".join([*lines, r"\bottomrule", r"\end{tabular}"])


def _lines_of_heading(table: Table, column: int) -> list[str]:
    """A heading wraps where it is wider than its column's cells."""
    width = max(_LONGEST_LINE_OF_A_HEADING, *map(len, table.column(column)), 0)
    return textwrap.wrap(table.header[column], min(width, _LONGEST_LABEL), break_long_words=False)


def _widths(table: Table) -> list[int]:
    return [
        max(map(len, [*_lines_of_heading(table, column), *table.column(column)]), default=0)
        for column in range(len(table.header))
    ]


def _padded_widths(table: Table) -> list[int]:
    return [min(width, _LONGEST_LABEL) + 2 for width in _widths(table)]


def _heading(table: Table, column: int) -> str:
    lines = list(map(_escape, _lines_of_heading(table, column)))
    if len(lines) < 2:
        return "".join(lines)
    side = "l" if column < table.labels else "r"
    return rf"\shortstack[{side}]{{" + r"\\".join(lines) + "}"


def _column_type(table: Table, column: int, width: int) -> str:
    """Long text wraps, other words are set to the left, and figures to the right."""
    if width > _LONGEST_LABEL:
        return "p{5cm}"
    return "l" if column < table.labels else "r"


def _cell(table: Table, row: int, column: int) -> str:
    text = table.rows[row][column]
    return _command("textbf", text) if (row, column) in table.bold else _escape(text)


def _row(cells: Sequence[str]) -> str:
    return " & ".join(cells) + r" \\"


def _command(name: str, text: str) -> str:
    return "\\" + name + "{" + _escape(text) + "}"


def _escape(text: str) -> str:
    return "".join(map(_character, printable(text)))


def _character(char: str) -> str:
    """pdflatex has no glyph for most of Unicode, so such a character appears as its code point."""
    if char in _SYMBOLS or char.isascii():
        return _SYMBOLS.get(char, char)
    base, *marks = list(unicodedata.normalize("NFD", char))
    if base.isascii() and len(marks) == 1 and marks[0] in _ACCENTS:
        return rf"\{_ACCENTS[marks[0]]}{{{base}}}"
    return f"(U+{ord(char):04X})"
