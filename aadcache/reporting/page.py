"""Blocks as one self-contained HTML page, without scripts."""

from collections.abc import Iterable

from jinja2 import Environment, PackageLoader

from aadcache import __version__
from aadcache.reporting.blocks import Block, Heading


def render(blocks: Iterable[Block]) -> str:
    blocks = list(blocks)
    environment = Environment(
        loader=PackageLoader("aadcache.reporting", ""),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["kind"] = lambda block: type(block).__name__
    sections = [block for block in blocks if isinstance(block, Heading) and block.level == 2]
    template = environment.get_template("page.html.jinja")
    return template.render(blocks=blocks, sections=sections, version=__version__)
