"""What all charts share: their style, their canvas, and how they become files."""

import base64
import io
import warnings
from collections.abc import Sequence
from typing import Literal

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from aadcache.reporting.blocks import printable

ImageFormat = Literal["svg", "pdf", "png"]
PAGE_WIDTH = 9.6
"""In inches."""
MUTED = "#525c6b"

styled = matplotlib.rc_context(
    {
        "font.size": 9,
        "axes.titlesize": 10,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "legend.frameon": False,
        "text.parse_math": False,
        "svg.fonttype": "none",
        "svg.hashsalt": "aadcache",
        "pdf.fonttype": 42,  # publishers refuse the default, Type 3
    }
)
_WITHOUT_DATE: dict[ImageFormat, dict[str, None]] = {
    "svg": {"Date": None, "Creator": None},
    "pdf": {"CreationDate": None},
    "png": {},
}
"""Metadata to leave out, so that the same chart is always the same file."""


def row_of_panels(
    panels: int, *, height: float, sharey: bool = False
) -> tuple[Figure, Sequence[Axes]]:
    """A figure as wide as the page."""
    figure = Figure((PAGE_WIDTH, height), layout="constrained")
    grid = figure.subplots(1, panels, sharey=sharey, squeeze=False)
    return figure, list(grid[0])


def short(text: str, longest: int = 32) -> str:
    """A label that fits into a chart."""
    text = printable(text)
    if text.startswith("_"):  # matplotlib leaves such a label out of a legend
        text = " " + text
    return text if len(text) <= longest else text[: longest - 1] + "…"


@styled
def as_file(figure: Figure, format: ImageFormat) -> bytes:
    file = io.BytesIO()
    # matplotlib warns of each glyph that its font lacks. On the page, the browser sets the text.
    with warnings.catch_warnings(action="ignore"):
        figure.savefig(file, format=format, dpi=200, metadata=_WITHOUT_DATE[format])
    return file.getvalue()


def as_data_uri(figure: Figure) -> str:
    return "data:image/svg+xml;base64," + base64.b64encode(as_file(figure, "svg")).decode()
