"""What all charts share: their style, their size, and how they become files."""

import base64
import io
import math
import textwrap
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from aadcache.reporting.blocks import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

ImageFormat = Literal["svg", "pdf", "png"]
MUTED = "#525c6b"

_STYLE: dict[Any, Any] = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "aadcache",
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
}
_WITHOUT_DATE: dict[ImageFormat, dict[str, None]] = {
    "svg": {"Date": None, "Creator": None},
    "pdf": {"CreationDate": None},
    "png": {},
}
"""Metadata to leave out, so that the same chart is always the same file."""


@dataclass(frozen=True)
class Canvas:
    """Where a chart will stand. Its text has its real size there. Lengths are in inches."""

    width: float
    font_size: int
    panels_in_a_row: int
    letters_in_a_label: int

    def panels(
        self, count: int, *, height: float, sharey: bool = False, columns: int | None = None
    ) -> tuple["Figure", Sequence["Axes"]]:
        """`height` is that of one row of panels."""
        from matplotlib.figure import Figure

        columns = min(count, columns or self.panels_in_a_row)
        rows = math.ceil(count / columns)
        figure = Figure((self.width, rows * height), layout="constrained")
        grid = figure.subplots(rows, columns, sharey=sharey, squeeze=False).ravel()
        for spare in grid[count:]:
            spare.remove()
        return figure, list(grid[:count])

    def legend(self, axes: "Axes", title: str | None = None) -> None:
        """Below the panels, where it meets no title. The figure grows to make room for it."""
        handles, labels = axes.get_legend_handles_labels()
        width_of_entry = 0.6 + max(map(len, labels), default=0) * self.font_size / 125
        columns = max(int(self.width / width_of_entry), 1)
        figure: Any = axes.figure
        figure.legend(handles, labels, loc="outside lower center", ncols=columns, title=title)
        lines = math.ceil(len(labels) / columns) + bool(title)
        figure.set_figheight(figure.get_figheight() + lines * self.font_size / 48)

    def wrapped(self, label: str) -> str:
        """For the side of a panel, in at most two lines."""
        return textwrap.fill(
            printable(label), self.letters_in_a_label, max_lines=2, placeholder="…"
        )


PAGE = Canvas(width=9.6, font_size=9, panels_in_a_row=4, letters_in_a_label=48)
COLUMN = Canvas(width=3.3, font_size=8, panels_in_a_row=1, letters_in_a_label=20)
"""One column of a two-column paper."""

Draw = Callable[[Canvas], "Figure | None"]


def short(text: str, longest: int = 32) -> str:
    """A label that fits into a chart."""
    text = printable(text)
    if text.startswith("_"):  # matplotlib leaves such a label out of a legend
        text = " " + text
    return text if len(text) <= longest else text[: longest - 1] + "…"


def as_files(draw: Draw, canvas: Canvas, formats: Sequence[ImageFormat]) -> dict[str, bytes]:
    """The chart in each format. There are none if it has no data."""
    import matplotlib

    sizes: dict[Any, Any] = {"font.size": canvas.font_size, "axes.titlesize": canvas.font_size + 1}
    files: dict[str, bytes] = {}
    # matplotlib warns of each glyph that its font lacks. On the page, the browser sets the text.
    with matplotlib.rc_context(_STYLE | sizes), warnings.catch_warnings(action="ignore"):
        figure = draw(canvas)
        if figure is None:
            return files
        for format in formats:
            file = io.BytesIO()
            figure.savefig(file, format=format, dpi=300, metadata=_WITHOUT_DATE[format])
            files[format] = file.getvalue()
    return files


def as_data_uri(draw: Draw) -> str | None:
    svg = as_files(draw, PAGE, ["svg"]).get("svg")
    return f"data:image/svg+xml;base64,{base64.b64encode(svg).decode()}" if svg else None
