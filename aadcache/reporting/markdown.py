"""Blocks as GitHub's Markdown."""

import re
from collections.abc import Iterable, Sequence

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


def render(blocks: Iterable[Block]) -> str:
    return "\n\n".join(filter(None, map(_block, blocks)))


def _block(block: Block) -> str:
    match block:
        case Heading(text, level):
            return f"{'#' * level} {_escape(text)}"
        case Paragraph(text, kind):
            return "> " * (kind == "warning") + _escape(text)
        case Items(title, items):
            return "\n".join([f"**{_escape(title)}**\n", *(f"- {_escape(item)}" for item in items)])
        case Commands(commands):
            return "\n".join(f"    {printable(command)}" for command in commands)
        case Table(title, header, rows, labels, note):
            rule = "|" + "---|" * labels + "--:|" * (len(header) - labels)
            lines = [f"**{_escape(title)}**\n", _row(header), rule, *map(_row, rows)]
            return "\n".join(lines + [f"\n{_escape(note.strip())}"] * bool(note))
        case Details(title, inner):
            summary = printable(title).replace("&", "&amp;").replace("<", "&lt;")
            return f"<details><summary>{summary}</summary>\n\n{render(inner)}\n\n</details>"
    return ""


def _row(cells: Sequence[str]) -> str:
    return "| " + " | ".join(_escape(cell.strip()) for cell in cells) + " |"


def _escape(text: str) -> str:
    text = re.sub(r"[\\`*_|$~]|(?<=\])[(:]|^#", lambda match: "\\" + match[0], printable(text))
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
