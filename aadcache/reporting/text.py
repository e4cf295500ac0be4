"""Blocks as text that fits 100 columns."""

import textwrap
from collections.abc import Iterable, Iterator
from itertools import zip_longest

from rich.cells import cell_len, chop_cells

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

WIDTH = 100
_GAP = 2
_NARROWEST = 12


def render(blocks: Iterable[Block]) -> str:
    return "\n\n".join(filter(None, map(_block, blocks)))


def _block(block: Block) -> str:
    match block:
        case Heading(text, level):
            lines = _wrap(text)
            return "\n".join([*lines, "=-"[level > 2] * max(map(cell_len, lines))])
        case Paragraph(text, kind):
            return "\n".join(_wrap("Note: " * (kind == "warning") + text))
        case Items(title, items):
            return "\n".join(
                [title, *("- " + "\n  ".join(_wrap(item, WIDTH - 2)) for item in items)]
            )
        case Commands(commands):
            return "\n".join(map(_command, commands))
        case Table():
            return "\n".join(
                [*_wrap(block.title), *_table(block), *filter(None, _wrap(block.note))]
            )
        case Details(title, inner):
            return render(inner if isinstance(inner[0], Table) else [Heading(title, 3), *inner])
    return ""


def _wrap(text: str, width: int = WIDTH) -> list[str]:
    if cell_len(text := printable(text)) <= width:
        return [text]
    lines = textwrap.wrap(text, width, break_on_hyphens=False)
    return [piece for line in lines for piece in chop_cells(line, width)]


def _command(command: str) -> str:
    """Broken before flags, so that it still runs when pasted."""
    if command.startswith("#"):
        return "\n".join(f"  # {line}" for line in _wrap(command[2:], WIDTH - 4))
    first, *flags = printable(command).split(" --")
    lines = [f"  {first}"]
    for flag in flags:
        if cell_len(f"{lines[-1]} --{flag} \\") > WIDTH:
            lines[-1] += " \\"
            lines.append("   ")
        lines[-1] += f" --{flag}"
    return "\n".join(lines)


def _table(table: Table) -> Iterator[str]:
    lines = [[printable(cell) for cell in line] for line in (table.header, *table.rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for i in range(table.labels, len(widths)):  # a long heading wraps above its figures
        widths[i] = min(widths[i], max(20, *(cell_len(line[i]) for line in lines[1:]), 0), 40)
    room = WIDTH - max(widths[table.labels :], default=0) - _GAP * table.labels
    while sum(widths[: table.labels]) > room and max(widths[: table.labels]) > _NARROWEST:
        widths[widths.index(max(widths[: table.labels]))] -= 1

    def pad(text: str, column: int) -> str:
        space = " " * (widths[column] - cell_len(text))
        return text + space if column < table.labels else space + text

    gap = " " * _GAP
    for number, part in enumerate(table.split([w + _GAP for w in widths], WIDTH + _GAP)):
        yield from [""] * bool(number)
        for index, line in enumerate(lines):
            for pieces in zip_longest(*(_wrap(line[i], widths[i]) for i in part), fillvalue=""):
                yield gap.join(map(pad, pieces, part)).rstrip()
            if index == 0:
                yield gap.join("-" * widths[i] for i in part)
