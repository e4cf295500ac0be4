"""The pieces of a report, free of any format. Their text is plain; each renderer escapes it."""

import re
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self

from rich.cells import cell_len

WIDEST_COLUMN = 34
"""In characters. Longer cells may wrap."""
_WIDEST_HEADING = 13
"""Above narrower cells, a longer heading wraps."""

Tone = Literal["plain", "good", "bad", "open"]


@dataclass(frozen=True)
class Heading:
    text: str
    level: int = 3
    """Level 2 starts a section."""


@dataclass(frozen=True)
class Paragraph:
    text: str
    kind: Literal["plain", "finding", "warning", "note"] = "plain"


@dataclass(frozen=True)
class Answer:
    question: str
    verdict: str
    """The answer in a few words."""
    sentences: Sequence[str]
    tone: Tone = "plain"

    @property
    def text(self) -> str:
        return " ".join(self.sentences)


@dataclass(frozen=True)
class Items:
    title: str
    lines: Sequence[str]


@dataclass(frozen=True)
class Facts:
    lines_by_label: Mapping[str, Sequence[str]]


@dataclass(frozen=True)
class Commands:
    lines: Sequence[str]


class Best(str):
    """A cell that holds the best figure of its column."""


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    labels: int = 1
    """How many columns on the left hold words. The others hold figures."""
    note: str = ""
    legend: str = ""
    """What the headings mean. It stands above them."""
    name: str = ""
    """What its files are called among the assets. By default its title."""

    @classmethod
    def of_columns(cls, title: str, columns: Mapping[str, Sequence[str]], **more: Any) -> Self:
        return cls(title, list(columns), list(zip(*columns.values(), strict=True)), **more)

    @cached_property
    def widths(self) -> list[int]:
        """The characters that each column needs."""
        widths = []
        for heading, *cells in zip(self.header, *self.rows, strict=True):
            of_cells = max((cell_len(printable(cell)) for cell in cells), default=0)
            room = max(of_cells, _WIDEST_HEADING, len(heading) // 2)
            lines = textwrap.wrap(printable(heading), room, break_long_words=False)
            widths.append(min(max(of_cells, *map(cell_len, lines), 1), WIDEST_COLUMN))
        return widths

    def parts(self, room: int, gap: int = 2) -> Iterator[Self]:
        """Split the columns into tables that are at most `room` wide. Each repeats the labels."""
        labels = list(range(self.labels))
        parts = [labels]
        for column in range(self.labels, len(self.header)):
            used = sum(self.widths[one] + gap for one in parts[-1])
            if used + self.widths[column] > room and parts[-1] != labels:
                parts.append(labels)
            parts[-1] = [*parts[-1], column]
        for part in parts:
            header, *rows = ([row[one] for one in part] for row in (self.header, *self.rows))
            yield replace(self, header=header, rows=rows)


@dataclass(frozen=True)
class Picture:
    """Photos. They are shown on the HTML page only, so they are read only then."""

    caption: str
    read: Callable[[], Sequence[tuple[str, str]]]
    """Gives each photo's data URI, and what stands under it."""


@dataclass(frozen=True)
class Chart:
    """Drawn only for the HTML page and the assets."""

    name: str
    caption: str
    draw: Callable[[Any], Any]
    """Given an empty `Canvas`, it draws on that."""
    heading: str = ""
    """For a chart that has a part of the page to itself."""


@dataclass(frozen=True)
class Opening:
    """A section's first screen. On the HTML page, the other blocks stand beside the answers."""

    blocks: Sequence["Block"]


@dataclass(frozen=True)
class Details:
    """Folded away on the HTML page."""

    title: str
    blocks: Sequence["Block"]
    is_section: bool = False
    """Whether its blocks are about other test rows than the blocks around it."""


_Words = Heading | Paragraph | Answer | Items | Facts | Commands
Block = _Words | Table | Picture | Chart | Opening | Details


def unfolded(blocks: Iterable[Block]) -> Iterator[Block]:
    """The blocks one after another, for a format that can neither fold nor set side by side."""
    for block in blocks:
        if isinstance(block, Details) and not isinstance(block.blocks[0], Table):
            yield Heading(block.title)  # a table has a title of its own
        yield from unfolded(block.blocks) if isinstance(block, Details | Opening) else [block]


def printable(text: str) -> str:
    """Spell out control characters, so that a label cannot drive the terminal or break a line."""
    if text.isprintable():  # nearly all text is, and this is quicker to tell
        return text
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda match: repr(match[0]).strip("'"), text)
