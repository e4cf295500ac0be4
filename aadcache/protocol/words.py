"""An attribute in words: reading --describe, and what is known of a text model without PyTorch."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from aadcache.errors import AadcacheError, listing

Descriptions = str | Sequence[str] | Mapping[str, str] | None
"""`"male=a man"`, a list of such texts, or a mapping such as `{"male": "a man"}`."""

CLIP = "clip:"
"""What the name of a backbone with a text tower starts with."""


class TextSpace(NamedTuple):
    """Where a CLIP model puts the groups' words, and how features get into the same space."""

    texts: np.ndarray
    """(group, dimension) unit vectors, in the order of the descriptions."""
    any_image: np.ndarray
    """The embedding of one image of noise."""
    projection: np.ndarray | None
    """The image tower's last matrix, for features that were taken before it."""
    weights_digest: str


def clip_name(name: str) -> str:
    """The model as a backbone's name. A `local-dir:` must mean the same folder from anywhere."""
    name = name.removeprefix(CLIP)
    source, _, place = name.partition(":")
    return CLIP + (f"{source}:{Path(place).absolute()}" if source == "local-dir" else name)


def parse_descriptions(given: Descriptions) -> dict[str, str]:
    """The words for each group, in the order of the groups' names."""
    if isinstance(given, Mapping):
        given = [f"{group}={words}" for group, words in given.items()]
    parsed: dict[str, str] = {}
    for rule in [given] if isinstance(given, str) else given or ():
        group, _, words = (part.strip() for part in str(rule).partition("="))
        if not group or not words:
            raise AadcacheError(f"--describe takes GROUP=WORDS, as in 'male=a man'; not '{rule}'.")
        if group.casefold() in map(str.casefold, parsed):
            raise AadcacheError(f"--describe names '{group}' twice. Give each group one text.")
        parsed[group] = words
    if len(parsed) == 1:
        raise AadcacheError("Give --describe once for each group. There must be at least two.")
    return dict(sorted(parsed.items()))


def matched_to(values: Sequence[str], descriptions: Mapping[str, str], attr: str) -> dict[str, str]:
    """The descriptions under the attribute's own spelling. Each value needs exactly one."""
    spelling = {value.casefold(): value for value in values}
    if unknown := [group for group in descriptions if group.casefold() not in spelling]:
        raise AadcacheError(
            f"--describe names {listing(unknown)}, but in the rows in use {attr} has only the "
            f"values {listing(values, 50)}. Use those names, or change them with --recode or --cut."
        )
    matched = {spelling[group.casefold()]: words for group, words in descriptions.items()}
    if lacking := [value for value in values if value not in matched]:
        raise AadcacheError(
            f"No words describe {attr} = {listing(lacking)}. Add a --describe for each, or leave "
            "those rows out with --keep, or merge the groups with --recode or --cut."
        )
    return dict(sorted(matched.items()))
