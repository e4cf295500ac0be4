"""Blocks as one self-contained HTML page, without scripts."""

from collections.abc import Iterable

from jinja2 import Environment, PackageLoader

from aadcache import __version__
from aadcache.reporting.blocks import Block, Chart, Heading, Table

_ROOM = 132  # characters across the page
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
    environment.filters["drawn"] = _drawn
    sections = [block for block in blocks if isinstance(block, Heading) and block.level == 2]
    template = environment.get_template("page.html.jinja")
    return template.render(blocks=blocks, sections=sections, version=__version__)


def _drawn(chart: Chart) -> str | None:
    from aadcache.reporting.drawing import as_data_uri

    figure = chart.draw()
    return None if figure is None else as_data_uri(figure)


def _parts(table: Table) -> list[list[int]]:
    """A wide table is split, since columns that need scrolling go unread. Headings can wrap."""
    widths = []
    for index, heading in enumerate(table.header):
        texts = [*heading.split(), *table.column(index)]
        widths.append(max(map(len, texts), default=0) + _PADDING)
    return table.split(widths, _ROOM)
