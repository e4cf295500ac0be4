"""Blocks as one self-contained HTML page, without scripts. The template has the markup."""

import base64
from collections.abc import Iterable

from jinja2 import Environment, PackageLoader

from aadcache import __version__
from aadcache.reporting.render.blocks import Block, Chart, Heading
from aadcache.reporting.render.canvas import Canvas


def render(content: Iterable[Block]) -> str:
    canvas = Canvas(width=9.6, font_size=9, panels_in_a_row=4)

    def drawn(chart: Chart) -> str | None:
        svg = canvas.files(chart, "svg").get("svg")
        return f"data:image/svg+xml;base64,{base64.b64encode(svg).decode()}" if svg else None

    loader = PackageLoader("aadcache.reporting.render", "")
    environment = Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"kind": lambda block: type(block).__name__, "drawn": drawn}
    blocks = list(content)
    sections = [block for block in blocks if isinstance(block, Heading) and block.level == 2]
    template = environment.get_template("page.html.jinja")
    return template.render(blocks=blocks, sections=sections, version=__version__)
