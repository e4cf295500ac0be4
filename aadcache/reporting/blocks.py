"""The pieces of a report, free of any format. Their text is plain; each renderer escapes it."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Self


@dataclass(frozen=True)
class Heading:
    text: str
    level: int = 2


@dataclass(frozen=True)
class Paragraph:
    text: str
    kind: Literal["plain", "finding", "warning", "note"] = "plain"


@dataclass(frozen=True)
class Items:
    title: str
    lines: Sequence[str]


@dataclass(frozen=True)
class Commands:
    lines: Sequence[str]


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    labels: int = 1
    """How many columns on the left hold words. They are repeated when a wide table is split."""
    note: str = ""
    legend: str = ""
    """What the headings mean. It stands above them."""
    name: str = ""
    """What its files are called among the assets. By default its title."""
    bold: frozenset[tuple[int, int]] = frozenset()
    """The (row, column) of each cell that holds the best figure of its column."""

    @classmethod
    def of_columns(cls, title: str, columns: Mapping[str, Sequence[str]], **more: Any) -> Self:
        return cls(title, list(columns), list(zip(*columns.values(), strict=True)), **more)

    def split(self, widths: Sequence[int], room: int) -> list[list[int]]:
        """Split the columns, which have these widths, into parts that each fit into `room`."""
        label_columns = list(range(min(self.labels, len(widths))))
        parts: list[list[int]] = []
        used = 0
        for column in range(self.labels, len(widths)):
            if not parts or used + widths[column] > room:
                parts.append(list(label_columns))
                used = sum(widths[: self.labels])
            parts[-1].append(column)
            used += widths[column]
        return parts or [label_columns]

    def column(self, index: int) -> list[str]:
        """One column's cells, without its heading."""
        return [row[index] for row in self.rows]


class Image(NamedTuple):
    data_uri: str
    text: str = ""
    """What stands under a photo."""


@dataclass(frozen=True)
class Picture:
    """Photos. They are shown on the HTML page only, so they are read only then."""

    caption: str
    draw: Callable[[], Sequence[Image]]


@dataclass(frozen=True)
class Chart:
    """Drawn only for the HTML page and the assets. `draw` is a `charts.canvas.Draw`."""

    name: str
    caption: str
    draw: Callable[[Any], Any]


@dataclass(frozen=True)
class Details:
    """Folded away on the HTML page."""

    title: str
    blocks: Sequence["Block"]
    is_section: bool = False
    """Whether its blocks are about other test rows than the blocks around it."""

    def unfolded(self) -> Sequence["Block"]:
        """For a format that cannot fold. A table has a title of its own, and needs no heading."""
        if isinstance(self.blocks[0], Table):
            return self.blocks
        return [Heading(self.title, 3), *self.blocks]


class Fact(NamedTuple):
    label: str
    lines: Sequence[str]


@dataclass(frozen=True)
class Facts:
    facts: Sequence[Fact]


Tone = Literal["plain", "good", "bad", "open"]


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


@dataclass(frozen=True, kw_only=True)
class Opening:
    """A section's first screen. On the HTML page, the chart stands beside the answers."""

    summary: str
    answers: Sequence[Answer]
    warnings: Sequence[str]
    chart: Chart

    def unfolded(self) -> Sequence["Block"]:
        """For a format with one column and no charts."""
        warnings = [Paragraph(warning, "warning") for warning in self.warnings]
        return [Paragraph(self.summary, "finding"), *self.answers, *warnings]


Block = (
    Heading
    | Paragraph
    | Items
    | Facts
    | Commands
    | Table
    | Picture
    | Chart
    | Details
    | Answer
    | Opening
)


def printable(text: str) -> str:
    """Spell out control characters, so that a label cannot drive the terminal or break a line."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda match: repr(match[0]).strip("'"), text)
