"""Blocks as a LaTeX document with booktabs tables, which pdflatex compiles."""

import unicodedata
from collections.abc import Iterable, Iterator, Sequence

from aadcache.reporting.blocks import (
    Block,
    Commands,
    Details,
    Heading,
    Items,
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
_ROOM = 126  # characters across the page
_LONGEST_LABEL = 34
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
        case Details():
            return _blocks(block.unfolded())
    return ""  # a picture


def _table(table: Table) -> Iterator[str]:
    """A table that is too wide or too long for a page is split into several."""
    widths = [
        max(map(len, [heading, *table.column(index)])) for index, heading in enumerate(table.header)
    ]
    padded_widths = [min(width, _LONGEST_LABEL) + 2 for width in widths]
    for columns in table.split(padded_widths, _ROOM):
        types = "".join(_column_type(table, column, widths[column]) for column in columns)
        for start in range(0, len(table.rows), _ROWS_A_PAGE):
            yield r"\medskip\begin{minipage}{\linewidth}"
            yield _command("textbf", table.title) + r"\par\smallskip"
            yield r"\small\begin{tabular}{" + types + "}"
            yield r"\toprule"
            yield _row(table.header, columns)
            yield r"\midrule"
            for row in table.rows[start : start + _ROWS_A_PAGE]:
                yield _row(row, columns)
            yield r"\bottomrule"
            yield r"\end{tabular}\end{minipage}"
            yield ""
    if table.note:
        yield r"{\footnotesize " + _escape(table.note) + r"\par}"


def _column_type(table: Table, column: int, width: int) -> str:
    """Long text wraps, other words are set to the left, and figures to the right."""
    if width > _LONGEST_LABEL:
        return "p{5cm}"
    return "l" if column < table.labels else "r"


def _row(cells: Sequence[str], columns: Sequence[int]) -> str:
    return " & ".join(_escape(cells[column]) for column in columns) + r" \\"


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
