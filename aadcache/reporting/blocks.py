"""The pieces of a report, free of any format. Their text is plain; each renderer escapes it."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Heading:
    text: str
    level: int = 2


@dataclass(frozen=True)
class Paragraph:
    text: str
    kind: str = "plain"
    """`plain`, `finding`, `warning` or `note`."""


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

    def split(self, widths: Sequence[int], room: int) -> list[list[int]]:
        """The columns of each part, when they have these widths and a part has this much room."""
        parts: list[list[int]] = []
        fixed = list(range(min(self.labels, len(widths))))
        for column in range(self.labels, len(widths)):
            if not parts or sum(widths[i] for i in parts[-1]) + widths[column] > room:
                parts.append(list(fixed))
            parts[-1].append(column)
        return parts or [fixed]


@dataclass(frozen=True)
class Picture:
    """Shown on the HTML page only, so it is drawn only then."""

    caption: str
    draw: Callable[[], Sequence[tuple[str, str]]]
    """Gives the data URI and the text of each image."""


@dataclass(frozen=True)
class Details:
    """Folded away on the HTML page."""

    title: str
    blocks: Sequence["Block"]


Block = Heading | Paragraph | Items | Commands | Table | Picture | Details
UNDEFINED = "n/a"
_ROUNDING_ERROR = 1e-7
_NARROW = 1.0


def number(value: float | None, digits: int = 1, sign: str = "") -> str:
    """With `digits` decimals, or more for a percentage so near 0 or 100 that they would hide it."""
    if value is None or math.isnan(value):
        return UNDEFINED
    return f"{value:{sign}z.{max(digits, _digits_to_show(value))}f}"


def ranged(value: float, low: float, high: float, sign: str = "") -> str:
    """A value with its interval. The bounds get more decimals if it does, or if they are close."""
    if math.isnan(low + high):
        return number(value, 1, sign)
    if high - low < _NARROW:
        digits = max(1, _digits_to_show(value), _digits_to_show(high - low))
        return f"{value:{sign}z.{digits}f} [{low:z.{digits}f}, {high:z.{digits}f}]"
    if _digits_to_show(value):
        return f"{number(value, 1, sign)} [{number(low)}, {number(high)}]"
    return f"{number(value, 1, sign)} [{low:z.1f}, {high:z.1f}]"


def _digits_to_show(percent: float) -> int:
    """The decimals for two significant digits of its distance from 0 or 100, if that is under 1."""
    distance = min(abs(percent), abs(100 - percent))
    if _ROUNDING_ERROR < distance < 1:
        return 1 - math.floor(math.log10(distance))
    return 0


def printable(text: str) -> str:
    """Spell out control characters, so that a label cannot drive the terminal or break a line."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)
