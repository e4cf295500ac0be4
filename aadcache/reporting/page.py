"""Blocks as one self-contained HTML page, without scripts."""

import re
from collections.abc import Iterable

from jinja2 import Environment, PackageLoader

from aadcache import __version__
from aadcache.reporting.blocks import Block, Heading, Table
from aadcache.reporting.charts.canvas import as_data_uri

_ROOM = 128  # characters across the page, on paper too
_PADDING = 3


def render(blocks: Iterable[Block]) -> str:
    blocks = list(blocks)
    environment = Environment(
        loader=PackageLoader("aadcache.reporting", ""),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["kind"] = lambda block: type(block).__name__
    environment.filters["parts"] = _parts
    environment.filters["pieces"] = _pieces
    environment.filters["drawn"] = as_data_uri
    sections = [block for block in blocks if isinstance(block, Heading) and block.level == 2]
    template = environment.get_template("page.html.jinja")
    return template.render(blocks=blocks, sections=sections, version=__version__)


def _pieces(figure: str) -> list[str]:
    """A figure may wrap before its interval, and after it."""
    return re.split(r" (?=\[)|(?<=\],) ", figure)


def _parts(table: Table) -> list[list[int]]:
    """A table is split only if it is too wide even with all that can wrap wrapped."""
    widths = []
    for index, heading in enumerate(table.header):
        pieces = heading.split()
        for cell in table.column(index):
            pieces += cell.split() if index < table.labels else _pieces(cell)
        widths.append(max(map(len, pieces), default=0) + _PADDING)
    return table.split(widths, _ROOM)
