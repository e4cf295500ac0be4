"""Listing the images that `predict` is given."""

import os
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from aadcache import tables
from aadcache.datasets import manifest
from aadcache.datasets.files import walk
from aadcache.errors import AadcacheError
from aadcache.images.loader import Item, items_of
from aadcache.protocol.framing import Alignment

_SYSTEM_FILES = ("thumbs.db", "desktop.ini")


def list_images(inputs: Sequence[Path], alignment: Alignment) -> tuple[list[str], list[Item]]:
    """The name to show for each image, and the item to load.

    An input is an image, a folder of them, or a table whose paths start at its own folder.
    """
    files: list[str] = []
    items: list[Item] = []
    for path in inputs:
        if not os.path.lexists(path):  # a dangling link is an unreadable image, and keeps its row
            raise AadcacheError(f"There is no file or folder {path}.")
        if _is_table(path) and not path.is_dir():
            # Who is shown, and on which side of a split, makes no difference to a prediction.
            listed = tables.read_table(path).drop(columns=["subject", "split"], errors="ignore")
            rows, root = manifest("table", path.parent, listed), path.parent
        elif alignment == "landmarks":
            raise AadcacheError(
                f"Aligning by landmarks needs a table with them, and {path} is not one. Give such "
                "a table, or --align detect to have them found."
            )
        else:
            paths = _files_below(path) if path.is_dir() else [str(path)]
            rows, root = pd.DataFrame({"file": paths}, dtype=object), Path()
        if rows.empty:
            raise AadcacheError(f"There is no image in {path}.")
        files += map(_as_utf8, rows["file"])
        items += items_of(rows, root, alignment)
    return files, items


def _files_below(folder: Path) -> list[str]:
    """Any file but a table may be a photo. One that we cannot read must still get its row."""
    paths = [folder / name for name in walk(folder)]
    return [
        str(path)
        for path in paths
        if not _is_table(path) and path.name.lower() not in _SYSTEM_FILES
    ]


def _is_table(path: Path) -> bool:
    return path.suffix.lower() in tables.SUFFIXES


def _as_utf8(name: str) -> str:
    """Bytes of a file's name that are not UTF-8 are written as escapes."""
    return os.fsencode(name).decode(errors="backslashreplace")
