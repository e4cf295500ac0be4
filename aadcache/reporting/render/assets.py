"""A report's tables and charts as files of their own, for a paper."""

import re
from collections.abc import Container, Iterable, Iterator
from pathlib import Path

import pandas as pd

from aadcache.reporting.render import latex
from aadcache.reporting.render.blocks import Block, Chart, Details, Heading, Opening, Table
from aadcache.reporting.render.canvas import Canvas
from aadcache.store.outputs import check_output, is_unedited_output, write_output
from aadcache.tables.writing import to_csv

_LONGEST_PART_OF_NAME = 60


def save(blocks: Iterable[Block], folder: Path, overwrite: bool) -> list[Path]:
    """Write all of the files, or none if one of them is refused."""
    contents = _contents(blocks)
    for name in contents:
        check_output(folder / name, kind="asset", overwrite=overwrite)
    for name, content in contents.items():
        write_output(folder / name, content, kind="asset", overwrite=overwrite)
    # An earlier report on the same sections may have had tables and charts that this one lacks.
    for section in {name.partition("--")[0] for name in contents}:
        for path in folder.glob(f"{section}--*"):
            is_leftover = path.name not in contents and not path.is_symlink()
            if is_leftover and is_unedited_output(path, "asset"):
                path.unlink()
    return [folder / name for name in contents]


def _contents(blocks: Iterable[Block]) -> dict[str, bytes]:
    """Each file's content, by its name."""
    canvas = Canvas(width=3.3, font_size=8, panels_in_a_row=1)  # for a two-column paper
    contents: dict[str, bytes] = {}
    for section, block in _with_sections(blocks):
        if isinstance(block, Table):
            stem = _free_stem(section, block.name or block.title, ".tex", contents)
            table = pd.DataFrame(block.rows, columns=_distinct(block.header))
            contents[f"{stem}.tex"] = latex.fragment(block, section, stem).encode()
            contents[f"{stem}.csv"] = to_csv(table).encode()
        elif isinstance(block, Chart):
            stem = _free_stem(section, block.name, ".pdf", contents)
            for format, content in canvas.files(block, "pdf", "png").items():
                contents[f"{stem}.{format}"] = content
    return contents


def _with_sections(blocks: Iterable[Block], section: str = "") -> Iterator[tuple[str, Block]]:
    """Every block, also the nested ones, with the title of the section that it is in."""
    for block in blocks:
        if isinstance(block, Heading) and block.level == 2:
            section = block.text
        elif isinstance(block, Details):
            yield from _with_sections(block.blocks, block.title if block.is_section else section)
        elif isinstance(block, Opening):
            yield from _with_sections(block.blocks, section)
        else:
            yield section, block


def _distinct(header: Iterable[str]) -> list[str]:
    """A table may repeat a heading, but a CSV should not."""
    names: list[str] = []
    for name in header:
        while name in names:
            name += " (again)"
        names.append(name)
    return names


def _free_stem(section: str, name: str, suffix: str, taken: Container[str]) -> str:
    """A file's name without its suffix. It is numbered if another asset has it already."""
    first_choice = f"{_slug(section)}--{_slug(name)}"
    stem, number = first_choice, 1
    while stem + suffix in taken:
        number += 1
        stem = f"{first_choice}-{number}"
    return stem


def _slug(text: str) -> str:
    """Only lower-case letters, digits and hyphens, which every file system and LaTeX accept."""
    words = re.findall("[a-z0-9]+", text.lower())
    return "-".join(words)[:_LONGEST_PART_OF_NAME].strip("-") or "x"
