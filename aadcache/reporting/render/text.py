"""Blocks as plain text that fits 100 columns."""

import textwrap
from collections.abc import Iterable, Iterator

import rich.table
from rich.box import Box
from rich.cells import cell_len, chop_cells
from rich.console import Console

from aadcache.reporting.render import blocks
from aadcache.reporting.render.blocks import Block, Table, printable

WIDTH = 100
_MARGIN_OF_FACTS = 17
_RULE_UNDER_HEADINGS = Box("    \n    \n -- \n    \n    \n    \n    \n    \n", ascii=True)


def render(content: Iterable[Block]) -> str:
    texts = ("\n".join(_lines(block)) for block in content)
    return "\n\n".join(filter(None, texts))


def _lines(block: Block) -> Iterator[str]:
    """Pictures and charts have none."""
    match block:
        case blocks.Heading(text, level):
            lines = _wrap(text)
            yield from lines
            yield ("=" if level == 2 else "-") * max(map(cell_len, lines))
        case blocks.Paragraph(text, kind):
            yield from _wrap(f"Note: {text}" if kind == "warning" else text)
        case blocks.Answer(question, verdict):
            yield from _wrap(f"{question} {verdict}")
            yield from _wrap(block.text, "  ")
        case blocks.Items(title, items):
            yield from _wrap(title)
            for item in items:
                yield from _wrap(item, "- ")
        case blocks.Facts(lines_by_label):
            for label, texts in lines_by_label.items():
                for place, text in enumerate(texts):
                    yield from _wrap(text, ("" if place else label).ljust(_MARGIN_OF_FACTS))
        case blocks.Commands(commands):
            yield from map(_command, commands)
        case Table():
            yield from _wrap(block.title)
            yield from _wrap(block.legend, "  ")
            yield "\n\n".join(map(_grid, block.parts(WIDTH)))
            yield from _wrap(block.note)
        case blocks.Opening(inner):
            yield render(inner)
        case blocks.Details():
            yield render(block.unfolded())


def _wrap(text: str, margin: str = "") -> list[str]:
    """The margin stands before the first line, and the other lines are indented as far."""
    width = WIDTH - len(margin)
    lines = textwrap.wrap(printable(text), width, break_on_hyphens=False)
    # Some characters take two of the terminal's columns.
    lines = [piece for line in lines for piece in chop_cells(line, width)]
    return [(" " * len(margin) if place else margin) + line for place, line in enumerate(lines)]


def _command(command: str) -> str:
    """A long command is broken before flags, so that it still runs when pasted."""
    if command.startswith("#"):
        comment = _wrap(command.removeprefix("# "), "    ")
        return "\n".join(f"  # {line.lstrip()}" for line in comment)
    first, *flags = printable(command).split(" --")
    lines = [f"  {first}"]
    for flag in flags:
        if cell_len(f"{lines[-1]} --{flag} \\") > WIDTH:
            lines[-1] += " \\"
            lines.append("   ")
        lines[-1] += f" --{flag}"
    return "\n".join(lines)


def _grid(table: Table) -> str:
    """Figures keep their width, and labels wrap into the room that is left."""
    grid = rich.table.Table(
        box=_RULE_UNDER_HEADINGS, show_edge=False, padding=(0, 0, 0, 1), pad_edge=False
    )
    for column, heading in enumerate(map(printable, table.header)):
        if column < table.labels:
            grid.add_column(heading, overflow="fold")
        else:
            grid.add_column(heading, overflow="fold", justify="right", width=table.widths[column])
    for row in table.rows:
        grid.add_row(*map(printable, row))
    # A label such as [red] or :smile: is text. The height keeps rich from asking the terminal.
    console = Console(width=WIDTH, height=1, markup=False, emoji=False, legacy_windows=False)
    lines = "".join(segment.text for segment in console.render(grid)).splitlines()
    return "\n".join(line.rstrip() for line in lines)
