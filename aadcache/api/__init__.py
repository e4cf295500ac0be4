"""One typed function for each command. `data` is the data folder everywhere: by default the one
in AADCACHE_DATA, else `./data`."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

PathLike = str | Path


def as_list(value: Any) -> list[Any]:
    """None, one value or several, as a list without repeats."""
    several = isinstance(value, Iterable) and not isinstance(value, str)
    return list(dict.fromkeys(value if several else [] if value is None else [value]))
