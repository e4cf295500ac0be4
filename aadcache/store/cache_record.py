"""What a cache's `/record` holds, as typed objects."""

from typing import Any

import msgspec

from aadcache.store.files import digest
from aadcache.store.recipe_record import Origin, RecipeRecord

ColumnChecksums = list[tuple[str, int]]
"""The name and checksum of each column of a table, in order."""


class LayerRecord(msgspec.Struct, frozen=True, kw_only=True):
    width: int
    block_rows: int
    """How many rows share one checksum."""
    checksum: int
    """The checksum of the array that holds the blocks' checksums."""


class CacheRecord(msgspec.Struct, frozen=True, kw_only=True):
    """How a cache was made, and the checksum of every other array in its file."""

    dataset: str
    recipe: RecipeRecord
    origin: Origin
    rows: int
    layers: dict[str, LayerRecord]
    labels: ColumnChecksums
    skipped: ColumnChecksums
    landmarks: int
    """The checksum of the landmarks."""

    def to_json(self) -> dict[str, Any]:
        stored = msgspec.to_builtins(self)
        stored["recipe"] = self.recipe.to_json()
        stored["origin"] = self.origin.to_json()
        return stored


def content_digest(stored: dict[str, Any]) -> str:
    """What a run depends on: features, labels and recipe, but not where the images lie.

    It is taken from the JSON as it is stored, so that no change to the classes above can alter it.
    """
    return digest({key: value for key, value in stored.items() if key != "origin"})
