"""Blocks as GitHub's Markdown."""

import html
import re
from collections.abc import Iterable, Sequence

from aadcache.reporting.render import blocks
from aadcache.reporting.render.blocks import Best, Block, Table, printable

_MARKUP = re.compile(
    r"""
    [\\`*_|$~]      # emphasis, code, tables and formulas
    | (?<=\])[(:]   # what would turn [text] into a link
    | ^\#           # a heading
    """,
    re.VERBOSE,
)


def render(content: Iterable[Block]) -> str:
    return "\n\n".join(filter(None, map(_block, content)))


def _block(block: Block) -> str:
    match block:
        case blocks.Heading(text, level):
            return f"{'#' * level} {_escape(text)}"
        case blocks.Paragraph(text, kind):
            return f"> {_escape(text)}" if kind == "warning" else _escape(text)
        case blocks.Answer(question, verdict):
            return f"{_bold(f'{question} {verdict}')} {_escape(block.text)}".strip()
        case blocks.Items(title, items):
            return "\n".join([_bold(title), "", *(f"- {_escape(item)}" for item in items)])
        case blocks.Facts(lines_by_label):
            facts = lines_by_label.items()
            return "\n".join(f"- **{label}:** {_escape(' '.join(lines))}" for label, lines in facts)
        case blocks.Commands(commands):
            return "\n".join(f"    {printable(command)}" for command in commands)
        case Table():
            alignments = "|" + "---|" * block.labels + "--:|" * (len(block.header) - block.labels)
            grid = "\n".join([_row(block.header), alignments, *map(_row, block.rows)])
            paragraphs = [_bold(block.title), _escape(block.legend), grid, _escape(block.note)]
            return "\n\n".join(filter(None, paragraphs))
        case blocks.Opening(inner):
            return render(inner)
        case blocks.Details(title, inner):
            summary = html.escape(printable(title), quote=False)
            return f"<details><summary>{summary}</summary>\n\n{render(inner)}\n\n</details>"
    return ""  # a picture or a chart


def _row(cells: Sequence[str]) -> str:
    texts = [_bold(cell) if isinstance(cell, Best) else _escape(cell.strip()) for cell in cells]
    return "| " + " | ".join(texts) + " |"


def _bold(text: str) -> str:
    return f"**{_escape(text)}**"


def _escape(text: str) -> str:
    return html.escape(_MARKUP.sub(r"\\\g<0>", printable(text)), quote=False)
