"""Blocks as a LaTeX document with booktabs tables, which pdflatex compiles."""

import textwrap
import unicodedata
from collections.abc import Iterable, Iterator, Sequence

from aadcache.reporting.render import blocks
from aadcache.reporting.render.blocks import WIDEST_COLUMN, Best, Block, Table, printable

_PREAMBLE = r"""\documentclass{article}
\usepackage[margin=2cm]{geometry}
\usepackage{booktabs}
\setlength{\parindent}{0pt}\setlength{\parskip}{1ex}\setlength{\tabcolsep}{4pt}\raggedright
\begin{document}
"""
_ROWS_A_PAGE = 48
_ROOM = 114  # characters across our own page
_ROOM_IN_A_COLUMN = 56  # these two are for a paper of two columns
_ROOM_ACROSS_COLUMNS = 122
_FITTED_TO_THE_LINE = r"""\smallskip\footnotesize\setlength{\tabcolsep}{4pt}
\providecommand{\resizebox}[3]{#3}% Without graphicx, a table is not scaled to a narrow page.
\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"""
_SYMBOLS = {
    **{char: f"\\{char}" for char in "&%$#_{}"},
    **{char: f"${char}$" for char in "<>|"},
    # Bare, these would be taken for an argument of the line break before them, or join in a dash.
    **{char: f"{{{char}}}" for char in "[*-"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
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


def render(content: Iterable[Block]) -> str:
    texts = filter(None, map(_block, blocks.unfolded(content)))
    return _PREAMBLE + "\n\n".join(texts) + "\n\\end{document}"


def fragment(table: Table, section: str, label: str) -> str:
    """A captioned float to `\\input` into a paper that loads booktabs.

    A table that is too wide for one of two columns spans both, so that it need not shrink.
    """
    is_narrow = sum(width + 2 for width in table.widths) <= _ROOM_IN_A_COLUMN
    environment = "table" if is_narrow else "table*"
    caption = _command("caption", f"{section}. {table.title}.") + f"\n\\label{{tab:{label}}}"
    notes = [table.legend, table.note]
    if any(isinstance(cell, Best) for row in table.rows for cell in row):
        notes.append("Bold: the best figure of its column.")
    lines = [r"% Made by aadcache. It needs \usepackage{booktabs}."]
    for tabular in _tabulars(table, _ROOM_ACROSS_COLUMNS):
        lines += [rf"\begin{{{environment}}}[tp]", r"\centering", caption]
        lines += [_FITTED_TO_THE_LINE, tabular + "}"]
        if any(notes):
            lines.append(r"\par\smallskip\raggedright " + _escape(" ".join(filter(None, notes))))
        lines.append(rf"\end{{{environment}}}")
        caption, notes = _command("caption", f"{table.title} (continued)."), []
    return "\n".join(lines) + "\n"


def _block(block: Block) -> str:
    match block:
        case blocks.Heading(text, level):
            return _command("section*" if level == 2 else "subsection*", text)
        case blocks.Paragraph(text):
            return _escape(text)
        case blocks.Answer(question, verdict):
            return _command("textbf", f"{question} {verdict}") + " " + _escape(block.text)
        case blocks.Items(title, items):
            lines = [rf"\item {_escape(item)}" for item in items]
            return _command("textbf", title) + "\n" + _environment("itemize", lines)
        case blocks.Facts(lines_by_label):
            facts = lines_by_label.items()
            lines = [rf"\item[{label}] {_escape(' '.join(texts))}" for label, texts in facts]
            return _environment("description", lines)
        case blocks.Commands(commands):
            return "{\\ttfamily\\small\n" + "\\par\n".join(map(_escape, commands)) + "\\par}"
        case Table():
            return "\n".join(_table(block))
    return ""  # a picture or a chart


def _table(table: Table) -> Iterator[str]:
    """A minipage keeps each part on one page with its title."""
    for tabular in _tabulars(table, _ROOM):
        yield r"\medskip\begin{minipage}{\linewidth}"
        yield _command("textbf", table.title) + r"\par\smallskip"
        if table.legend:
            yield r"{\footnotesize " + _escape(table.legend) + r"\par}\smallskip"
        yield r"\small" + tabular + "\\end{minipage}\n"
    if table.note:
        yield r"{\footnotesize " + _escape(table.note) + r"\par}"


def _tabulars(table: Table, room: int) -> Iterator[str]:
    """A table that is too wide or too long for a page is split into several."""
    for part in table.parts(room):
        types, headings = "", []
        for column, (heading, width) in enumerate(zip(part.header, part.widths, strict=True)):
            side = "l" if column < part.labels else "r"
            types += "p{5cm}" if width == WIDEST_COLUMN else side
            headings.append(_heading(heading, width, side))
        top = [r"\toprule", " & ".join(headings) + r" \\", r"\midrule"]
        for start in range(0, len(part.rows), _ROWS_A_PAGE):
            rows = map(_row, part.rows[start : start + _ROWS_A_PAGE])
            yield _environment("tabular", [*top, *rows, r"\bottomrule"], f"{{{types}}}")


def _heading(text: str, width: int, side: str) -> str:
    lines = list(map(_escape, textwrap.wrap(printable(text), width)))
    return rf"\shortstack[{side}]{{" + r"\\".join(lines) + "}" if len(lines) > 1 else _escape(text)


def _row(cells: Sequence[str]) -> str:
    texts = [_command("textbf", one) if isinstance(one, Best) else _escape(one) for one in cells]
    return " & ".join(texts) + r" \\"


def _environment(name: str, lines: Iterable[str], arguments: str = "") -> str:
    return "\n".join([rf"\begin{{{name}}}{arguments}", *lines, rf"\end{{{name}}}"])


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
