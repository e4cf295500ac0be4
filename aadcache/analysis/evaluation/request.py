"""What an evaluation is asked for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Request:
    """Columns are named as the cache spells them."""

    attrs: Sequence[str] | None
    """None stands for those of the runs or of the data set."""
    by: str | None
    keep: Mapping[str, str]
    cuts: Mapping[str, tuple[float, ...]]
    renames: Sequence[str]
    """The rules of --map, such as `Man=male`."""
    unrelated: bool
    """Whether equal names of files and subjects are a coincidence."""
