"""Blocks as text that fits 100 columns."""

import textwrap
from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest

from rich.cells import cell_len, chop_cells

from aadcache.reporting.blocks import (
    Answer,
    Block,
    Commands,
    Details,
    Fact,
    Facts,
    Heading,
    Items,
    Opening,
    Paragraph,
    Table,
    printable,
)

WIDTH = 100
_GAP = 2
_MARGIN_OF_FACTS = 17
_NARROWEST_LABELS = 12
_WIDEST_HEADING = 20
"""Above narrower figures, a longer heading wraps."""
_WIDEST_FIGURES = 40


def render(blocks: Iterable[Block]) -> str:
    texts = [_block(block) for block in blocks]
    return "\n\n".join(text for text in texts if text)


def _block(block: Block) -> str:
    match block:
        case Heading(text, level):
            lines = _wrap(text)
            underline = "=" if level <= 2 else "-"
            return "\n".join([*lines, underline * max(map(cell_len, lines))])
        case Paragraph(text, "warning"):
            return "\n".join(_wrap(f"Note: {text}"))
        case Paragraph(text, _):
            return "\n".join(_wrap(text))
        case Items(title, items):
            bullets = ["- " + "\n  ".join(_wrap(item, WIDTH - 2)) for item in items]
            return "\n".join([title, *bullets])
        case Commands(commands):
            return "\n".join(map(_command, commands))
        case Table():
            return "\n".join(_table(block))
        case Answer(question, verdict):
            return "\n".join([*_wrap(f"{question} {verdict}"), *_indented(block.text)])
        case Facts(facts):
            return "\n".join(line for fact in facts for line in _fact(fact))
        case Details() | Opening():
            return render(block.unfolded())
    return ""  # a picture


def _wrap(text: str, width: int = WIDTH) -> list[str]:
    """Widths are in terminal cells, of which some characters take two."""
    text = printable(text)
    if cell_len(text) <= width:
        return [text]
    lines = textwrap.wrap(text, width, break_on_hyphens=False)
    return [piece for line in lines for piece in chop_cells(line, width)]


def _indented(text: str, indent: int = 2) -> list[str]:
    return [" " * indent + line for line in _wrap(text, WIDTH - indent) if line]


def _fact(fact: Fact) -> list[str]:
    """The label stands in the margin, beside the first line."""
    first, *rest = (line for text in fact.lines for line in _indented(text, _MARGIN_OF_FACTS))
    return [fact.label.ljust(_MARGIN_OF_FACTS) + first.lstrip(), *rest]


def _command(command: str) -> str:
    """A long command is broken before flags, so that it still runs when pasted."""
    if command.startswith("#"):
        comment = command.removeprefix("# ")
        return "\n".join(f"  # {line}" for line in _wrap(comment, WIDTH - 4))
    first, *flags = printable(command).split(" --")
    lines = [f"  {first}"]
    for flag in flags:
        if cell_len(f"{lines[-1]} --{flag} \\") > WIDTH:
            lines[-1] += " \\"
            lines.append("   ")
        lines[-1] += f" --{flag}"
    return "\n".join(lines)


def _table(table: Table) -> Iterator[str]:
    """A table that is too wide is printed in parts, one below the other."""
    yield from _wrap(table.title)
    yield from _indented(table.legend)
    widths = _column_widths(table, _WIDEST_HEADING)
    with_wrapped_headings = _column_widths(table, 0)
    if not _fits(widths) and _fits(with_wrapped_headings):
        widths = with_wrapped_headings
    parts = table.split([width + _GAP for width in widths], WIDTH + _GAP)
    for index, columns in enumerate(parts):
        if index > 0:
            yield ""
        rule = ["-" * width for width in widths]
        for row in (table.header, rule, *table.rows):
            yield from _row(row, columns, widths, table.labels)
    if table.note:
        yield from _wrap(table.note)


def _fits(widths: Sequence[int]) -> bool:
    return sum(widths) + _GAP * (len(widths) - 1) <= WIDTH


def _column_widths(table: Table, widest_heading: int) -> list[int]:
    """A heading that is wider than this, and than its figures, wraps between its words."""
    label_widths, figure_widths = [], []
    for index, heading in enumerate(table.header):
        heading_width = cell_len(printable(heading))
        cell_width = max((cell_len(printable(cell)) for cell in table.column(index)), default=0)
        if index < table.labels:
            label_widths.append(max(heading_width, cell_width))
        else:
            longest_word = max(map(cell_len, printable(heading).split()), default=0)
            least = min(longest_word, _WIDEST_HEADING)
            width = max(min(heading_width, widest_heading), least, cell_width)
            figure_widths.append(min(width, _WIDEST_FIGURES))

    # Narrow the widest labels, until any one column of figures fits beside them.
    room = WIDTH - max(figure_widths, default=0) - _GAP * table.labels
    while sum(label_widths) > room and max(label_widths) > _NARROWEST_LABELS:
        widest = label_widths.index(max(label_widths))
        label_widths[widest] -= 1
    return label_widths + figure_widths


def _row(
    cells: Sequence[str], columns: Sequence[int], widths: Sequence[int], labels: int
) -> Iterator[str]:
    """The lines of one row: several, if a cell wraps. Labels are set left, and figures right."""
    wrapped = [_wrap(cells[column], widths[column]) for column in columns]
    for texts in zip_longest(*wrapped, fillvalue=""):
        padded = []
        for column, text in zip(columns, texts, strict=True):
            space = " " * (widths[column] - cell_len(text))
            padded.append(text + space if column < labels else space + text)
        yield (" " * _GAP).join(padded).rstrip()
