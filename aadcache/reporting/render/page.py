"""Blocks as one self-contained HTML page, without scripts."""

from collections.abc import Iterable

from jinja2 import Environment, PackageLoader

from aadcache import __version__
from aadcache.reporting.blocks import Block, Heading
from aadcache.reporting.charts.canvas import as_data_uri


def render(content: Iterable[Block]) -> str:
    blocks = list(content)
    loader = PackageLoader("aadcache.reporting.render", "")
    environment = Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters["kind"] = lambda block: type(block).__name__
    environment.filters["drawn"] = as_data_uri
    sections = [block for block in blocks if isinstance(block, Heading) and block.level == 2]
    template = environment.get_template("page.html.jinja")
    return template.render(blocks=blocks, sections=sections, version=__version__)
