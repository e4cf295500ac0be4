"""One typed function for each command. This file has what they share in reading arguments."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

PathLike = str | Path


def as_list(value: Any) -> list[Any]:
    """None, one value or several, as a list without repeats."""
    if value is None:
        return []
    if isinstance(value, str) or not isinstance(value, Iterable):
        return [value]
    return list(dict.fromkeys(value))
