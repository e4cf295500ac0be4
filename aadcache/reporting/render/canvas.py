"""What all charts share: their style, size and colours, and how they become files.

matplotlib loads slowly, so it is imported only when a chart is drawn.
"""

import base64
import io
import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from aadcache.analysis.comparison import Entry
from aadcache.reporting.render.blocks import Chart, printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MUTED = "#525c6b"
# Okabe and Ito's colours, which colour-blind readers can tell apart, and then Paul Tol's.
_COLOURS = (
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"),
    *("#332288", "#999933", "#882255", "#44aa99", "#117733", "#aa4499"),
)
_PLAIN_TRAINING = "#6b7480"
_LEGEND_MARKER_INCHES = 0.6  # with the space around it
_LETTERS_PER_INCH, _LINES_PER_INCH = 125, 48  # roughly, for a font of one point
_STYLE: dict[Any, Any] = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "aadcache",
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
}
_WITHOUT_DATE = {"svg": {"Date": None, "Creator": None}, "pdf": {"CreationDate": None}}
"""Metadata to leave out, so that the same chart is always the same file."""


@dataclass(kw_only=True)
class Canvas:
    """Where one document's charts are drawn, one after another. Lengths are in inches."""

    width: float
    font_size: int
    panels_in_a_row: int
    figure: "Figure" = field(init=False)
    _colours: dict[str, str] = field(default_factory=dict, init=False)

    def files(self, chart: Chart, *formats: str) -> dict[str, bytes]:
        """The chart in each format. There are none if it has nothing to draw."""
        import matplotlib.figure

        sizes: dict[Any, Any] = {"font.size": self.font_size, "axes.titlesize": self.font_size + 1}
        files = {}
        # matplotlib warns of each glyph that its font lacks. On the page, the browser sets text.
        with matplotlib.rc_context(_STYLE | sizes), warnings.catch_warnings(action="ignore"):
            self.figure = matplotlib.figure.Figure(layout="constrained")
            chart.draw(self)
            for format in formats if self.figure.axes else []:
                file = io.BytesIO()
                metadata = _WITHOUT_DATE.get(format)
                self.figure.savefig(file, format=format, dpi=300, metadata=metadata)
                files[format] = file.getvalue()
        return files

    def data_uri(self, chart: Chart) -> str | None:
        svg = self.files(chart, "svg").get("svg")
        return f"data:image/svg+xml;base64,{base64.b64encode(svg).decode()}" if svg else None

    def panels(
        self, count: int, *, height: float, sharey: bool = False, columns: int | None = None
    ) -> Sequence["Axes"]:
        """`height` is that of one row of panels."""
        columns = min(count, columns or self.panels_in_a_row)
        rows = math.ceil(count / columns)
        self.figure.set_size_inches(self.width, rows * height)
        grid = self.figure.subplots(rows, columns, sharey=sharey, squeeze=False).ravel()
        for spare in grid[count:]:
            spare.remove()
        return list(grid[:count])

    def legend(self, axes: "Axes", title: str | None = None) -> None:
        """Below the panels, where it meets no title. The figure grows to make room for it."""
        handles, labels = axes.get_legend_handles_labels()
        letters = max(map(len, labels), default=0)
        width_of_entry = _LEGEND_MARKER_INCHES + letters * self.font_size / _LETTERS_PER_INCH
        columns = max(int(self.figure.get_figwidth() / width_of_entry), 1)
        self.figure.legend(handles, labels, loc="outside lower center", ncols=columns, title=title)
        lines = math.ceil(len(labels) / columns) + bool(title)
        legend_height = lines * self.font_size / _LINES_PER_INCH
        self.figure.set_figheight(self.figure.get_figheight() + legend_height)

    def colour(self, entry: Entry) -> str:
        """One colour for each series, in every chart. The first of plain training is grey."""
        name = series_name(entry)
        if name not in self._colours:
            is_grey = entry.is_plain_training and _PLAIN_TRAINING not in self._colours.values()
            in_use = sum(colour != _PLAIN_TRAINING for colour in self._colours.values())
            self._colours[name] = _PLAIN_TRAINING if is_grey else _COLOURS[in_use % len(_COLOURS)]
        return self._colours[name]


def series_name(entry: Entry) -> str:
    """A model's label without `skew=` and `labelled=`, so that such variants form one series."""
    words = entry.label.split()
    return " ".join(word for word in words if not word.startswith(("skew=", "labelled=")))


def short(label: str, longest: int = 32) -> str:
    """A label that fits into a chart."""
    label = printable(label)
    if label.startswith("_"):  # matplotlib leaves such a label out of a legend
        label = " " + label
    return label if len(label) <= longest else label[: longest - 1] + "…"
