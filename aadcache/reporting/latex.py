"""Blocks as a LaTeX document with booktabs tables, which pdflatex compiles."""

import unicodedata
from collections.abc import Iterable, Iterator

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
    **{char: "\\" + char for char in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": "$<$", ">": "$>$", "|": "$|$", "[": "{[}", "*": "{*}", "-": "{-}"},
    **{"λ": r"$\lambda$", "×": r"$\times$", "±": r"$\pm$", "ß": r"\ss{}", "ø": r"\o{}"},
}
_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327", "`'^~\"rvc", strict=True))


def render(blocks: Iterable[Block]) -> str:
    return _PREAMBLE + "\n\n".join(filter(None, map(_block, blocks))) + "\n\\end{document}"


def _block(block: Block) -> str:
    match block:
        case Heading(text, level):
            return rf"\{'sub' * (level > 2)}section*{{{_escape(text)}}}"
        case Paragraph(text, _):
            return _escape(text)
        case Items(title, items):
            lines = "".join(f"\\item {_escape(item)}\n" for item in items)
            return f"\\textbf{{{_escape(title)}}}\n\\begin{{itemize}}\n{lines}\\end{{itemize}}"
        case Commands(commands):
            return "{\\ttfamily\\small\n" + "\\par\n".join(map(_escape, commands)) + "\\par}"
        case Table():
            return "\n".join(_table(block))
        case Details(title, inner):
            heading = [] if isinstance(inner[0], Table) else [Heading(title, 3)]
            return "\n\n".join(filter(None, map(_block, [*heading, *inner])))
    return ""


def _table(table: Table) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(table.header, *table.rows, strict=True)]
    for part in table.split([min(width, _LONGEST_LABEL) + 2 for width in widths], _ROOM):
        kinds = ["p{5cm}" if widths[i] > _LONGEST_LABEL else "lr"[i >= table.labels] for i in part]
        header, *rows = (
            " & ".join(_escape(r[i]) for i in part) + r" \\" for r in (table.header, *table.rows)
        )
        for start in range(0, len(rows), _ROWS_A_PAGE):
            yield r"\medskip\begin{minipage}{\linewidth}"
            yield rf"\textbf{{{_escape(table.title)}}}\par\smallskip"
            yield from (
                rf"\small\begin{{tabular}}{{{''.join(kinds)}}}",
                r"\toprule",
                header,
                r"\midrule",
            )
            yield from rows[start : start + _ROWS_A_PAGE]
            yield from (r"\bottomrule", r"\end{tabular}\end{minipage}", "")
    if table.note:
        yield rf"{{\footnotesize {_escape(table.note)}\par}}"


def _escape(text: str) -> str:
    return "".join(map(_character, printable(text)))


def _character(char: str) -> str:
    """pdflatex has no glyph for most of Unicode, so the rest appears as its code point."""
    if char in _SYMBOLS or char.isascii():
        return _SYMBOLS.get(char, char)
    base, *marks = list(unicodedata.normalize("NFD", char))
    if base.isascii() and len(marks) == 1 and marks[0] in _ACCENTS:
        return rf"\{_ACCENTS[marks[0]]}{{{base}}}"
    return f"(U+{ord(char):04X})"
