"""A report's tables and charts as files of their own, for a paper.

The folder's index holds the SHA-256 of each file that aadcache wrote there. Only such a file is
ever replaced or removed, so the user's own files are safe, and so is an edited fragment.
"""

import hashlib
import json
import re
from collections.abc import Collection, Container, Iterable, Iterator
from pathlib import Path

import msgspec
import pandas as pd

from aadcache.errors import AadcacheError, listing
from aadcache.reporting import latex
from aadcache.reporting.blocks import Block, Chart, Details, Heading, Opening, Table
from aadcache.reporting.charts.canvas import COLUMN, as_files
from aadcache.store.files import file_sha256, replacing
from aadcache.store.outputs import check_output
from aadcache.tables.writing import to_csv

INDEX = ".aadcache-assets.json"
_LONGEST_PART_OF_NAME = 60

Index = dict[str, list[str]]
"""For each file's name, the hashes of the contents that may be replaced."""


def check_folder(folder: Path) -> None:
    """Refuse a folder that cannot be written, or that is part of aadcache's own storage."""
    if (folder / INDEX).is_file():  # it passed this check before
        return
    try:
        check_output(folder / INDEX)
    except AadcacheError as refusal:
        raise AadcacheError(str(refusal).replace("--output", "--assets")) from None


def save(blocks: Iterable[Block], folder: Path) -> list[Path]:
    """Write all of the files, or none if one of them would replace a file of the user's."""
    check_folder(folder)
    contents = _contents(blocks)
    index = _read_index(folder)
    foreign = [name for name in contents if _is_foreign(folder / name, index.get(name, []))]
    if foreign:
        raise AadcacheError(
            f"{folder} holds {listing(foreign, 4)}, which aadcache did not write, or which has "
            "been edited since. Nothing was written. Move that, or choose another --assets."
        )

    folder.mkdir(parents=True, exist_ok=True)
    hashes = {name: [hashlib.sha256(content).hexdigest()] for name, content in contents.items()}
    # While the files are being replaced, both versions are ours, in case the command is killed.
    both_versions = {name: index.get(name, []) + hashes[name] for name in hashes}
    _write_index(folder, index | both_versions)
    for name, content in contents.items():
        _write(folder / name, content)
    for leftover in _leftovers(folder, index, contents):
        leftover.unlink()
        del index[leftover.name]
    _write_index(folder, index | hashes)
    return [folder / name for name in contents]


def _leftovers(folder: Path, index: Index, written: Collection[str]) -> list[Path]:
    """Unedited files from an earlier report on the same sections, which this one lacks."""
    sections = {_section_of(name) for name in written}
    return [
        path
        for path in folder.iterdir()
        if path.name in index
        and path.name not in written
        and _section_of(path.name) in sections
        and not _is_foreign(path, index[path.name])
    ]


def _section_of(name: str) -> str:
    return name.partition("--")[0]


def _contents(blocks: Iterable[Block]) -> dict[str, bytes]:
    """Each file's content, by its name."""
    contents: dict[str, bytes] = {}
    for section, block in _with_sections(blocks):
        if isinstance(block, Table):
            stem = _free_stem(section, block.name or block.title, ".tex", contents)
            table = pd.DataFrame(block.rows, columns=_distinct(block.header))
            contents[f"{stem}.tex"] = latex.fragment(block, section, stem).encode()
            contents[f"{stem}.csv"] = to_csv(table).encode()
        elif isinstance(block, Chart):
            stem = _free_stem(section, block.name, ".pdf", contents)
            for format, content in as_files(block.draw, COLUMN, ["pdf", "png"]).items():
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
            yield section, block.chart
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


def _is_foreign(path: Path, our_hashes: list[str]) -> bool:
    if path.is_symlink() or path.is_dir():
        return True
    return path.exists() and (not path.is_file() or file_sha256(path) not in our_hashes)


def _read_index(folder: Path) -> Index:
    try:
        return msgspec.json.decode((folder / INDEX).read_bytes(), type=Index)
    except FileNotFoundError:
        return {}
    except msgspec.DecodeError:
        raise AadcacheError(
            f"{folder / INDEX} is damaged. Delete it and the earlier assets, "
            "or choose another --assets."
        ) from None


def _write_index(folder: Path, index: Index) -> None:
    _write(folder / INDEX, json.dumps(index, indent=1).encode())


def _write(path: Path, content: bytes) -> None:
    with replacing(path, mode=0o666) as temporary:
        temporary.write_bytes(content)
