"""Blocks as GitHub's Markdown."""

import re
from collections.abc import Iterable, Sequence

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

_MARKUP = re.compile(
    r"""
    [\\`*_|$~]      # emphasis, code, tables and formulas
    | (?<=\])[(:]   # what would turn [text] into a link
    | ^\#           # a heading
    """,
    re.VERBOSE,
)


def render(blocks: Iterable[Block]) -> str:
    texts = [_block(block) for block in blocks]
    return "\n\n".join(text for text in texts if text)


def _block(block: Block) -> str:
    match block:
        case Heading(text, level):
            return f"{'#' * level} {_escape(text)}"
        case Paragraph(text, "warning"):
            return f"> {_escape(text)}"
        case Paragraph(text, _):
            return _escape(text)
        case Items(title, items):
            bullets = [f"- {_escape(item)}" for item in items]
            return "\n".join([f"**{_escape(title)}**", "", *bullets])
        case Commands(commands):
            return "\n".join(f"    {printable(command)}" for command in commands)
        case Table():
            return _table(block)
        case Answer(question, verdict):
            return f"**{_escape(question)} {_escape(verdict)}** {_escape(block.text)}".strip()
        case Facts(facts):
            return "\n".join(f"- **{label}:** {_escape(' '.join(lines))}" for label, lines in facts)
        case Opening():
            return render(block.unfolded())
        case Details(title, inner):
            summary = printable(title).replace("&", "&amp;").replace("<", "&lt;")
            return f"<details><summary>{summary}</summary>\n\n{render(inner)}\n\n</details>"
    return ""  # a picture


def _table(table: Table) -> str:
    figure_columns = len(table.header) - table.labels
    alignments = "|" + "---|" * table.labels + "--:|" * figure_columns
    lines = [f"**{_escape(table.title)}**", ""]
    if table.legend:
        lines += [_escape(table.legend), ""]
    lines += [_row(table.header), alignments]
    for index, row in enumerate(table.rows):
        lines.append(_row(row, bold={column for place, column in table.bold if place == index}))
    if table.note:
        lines += ["", _escape(table.note.strip())]
    return "\n".join(lines)


def _row(cells: Sequence[str], bold: Iterable[int] = ()) -> str:
    texts = [_escape(cell.strip()) for cell in cells]
    for column in bold:
        texts[column] = f"**{texts[column]}**"
    return "| " + " | ".join(texts) + " |"


def _escape(text: str) -> str:
    text = _MARKUP.sub(lambda match: "\\" + match[0], printable(text))
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
