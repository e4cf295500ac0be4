"""Telling a data set's editions apart by the size of its pictures."""

from pathlib import Path

import pandas as pd

_SAMPLED_FILES = 20


def sampled_sizes(root: Path, manifest: pd.DataFrame) -> dict[str, tuple[int, int]]:
    """The size of each of a few pictures, evenly spread over the manifest."""
    usable = manifest["file"][manifest["_reason"] == ""]
    sizes = {}
    for file in usable[:: len(usable) // _SAMPLED_FILES + 1]:
        if size := picture_size(root / file):
            sizes[file] = size
    return sizes


def most(answers: list[bool]) -> bool:
    return sum(answers) > len(answers) / 2


def picture_size(path: Path) -> tuple[int, int] | None:
    """Width and height from a file's header, or None if it is not a picture."""
    from PIL import Image

    try:
        if not path.is_file():  # opening a named pipe would wait for ever
            return None
        with Image.open(path) as image:
            return image.size
    except Exception:  # whatever is wrong with the file, the loader will give the reason
        return None
