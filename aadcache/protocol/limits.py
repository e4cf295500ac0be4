"""Sizes past which a request is refused at once, since it is a mistake or would never finish."""

from aadcache.errors import AadcacheError

MAX_CLASSES = 1000
MAX_GROUPS = 200
MAX_CELLS = 10_000
MAX_UNCUT_NUMBERS = 20
"""A numeric attribute with more distinct values than this needs a cut."""
MAX_RUNS = 10_000


def check_size(groups: int, classes: int) -> None:
    if groups > MAX_GROUPS or classes > MAX_CLASSES or groups * classes > MAX_CELLS:
        raise AadcacheError(
            f"There are {groups:,} groups and {classes:,} classes. The limits are {MAX_GROUPS} "
            f"groups, {MAX_CLASSES:,} classes and {MAX_CELLS:,} cells. Use --keep or --cut."
        )
