"""Blocks as plain text that fits 100 columns."""

import textwrap
from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest

from rich.cells import cell_len, chop_cells

from aadcache.reporting.render import blocks
from aadcache.reporting.render.blocks import Block, Table, printable

WIDTH = 100
_MARGIN_OF_FACTS = 17
_GAP = "  "


def render(content: Iterable[Block]) -> str:
    texts = ("\n".join(_lines(block)) for block in blocks.unfolded(content))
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
            yield "\n\n".join(map(_grid, block.parts(WIDTH, len(_GAP))))
            yield from _wrap(block.note)


def _wrap(text: str, margin: str = "", room: int = WIDTH) -> list[str]:
    """The margin stands before the first line, and the other lines are indented as far."""
    text, width = printable(text), room - len(margin)
    if cell_len(text) <= width:
        return [margin + text] if text else []
    lines = textwrap.wrap(text, width, break_on_hyphens=False)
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
    """Figures keep their width, and labels wrap into the room that is left.

    rich's tables would do this too, but take ten times as long over a list of runs.
    """
    widths, labels = list(table.widths), range(table.labels)
    for column in labels:
        texts = [row[column] for row in (table.header, *table.rows)]
        widths[column] = max(cell_len(printable(text)) for text in texts)
    while sum(widths) + len(_GAP) * (len(widths) - 1) > WIDTH:
        widths[max(labels, key=lambda column: widths[column])] -= 1

    rows = (table.header, ["-" * width for width in widths], *table.rows)
    return "\n".join(line for row in rows for line in _row(row, widths, table.labels))


def _row(cells: Sequence[str], widths: Sequence[int], labels: int) -> Iterator[str]:
    """Several lines, if a cell wraps. Labels are set left, and figures right."""
    wrapped = [_wrap(cell, room=width) for cell, width in zip(cells, widths, strict=True)]
    for texts in zip_longest(*wrapped, fillvalue=""):
        padded = []
        for column, text in enumerate(texts):
            space = " " * (widths[column] - cell_len(text))
            padded.append(text + space if column < labels else space + text)
        yield _GAP.join(padded).rstrip()
