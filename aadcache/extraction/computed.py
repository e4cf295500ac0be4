"""The images that need no forward pass, because an earlier cache or a shard has their result."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from aadcache.errors import AadcacheError
from aadcache.images.loader import items_of
from aadcache.store.cache import Cache
from aadcache.store.shards import Shard, intact_shards, load_shard
from aadcache.tables import LANDMARKS


class _Location(NamedTuple):
    file: Path
    """The earlier cache, or a shard."""
    row: int


class ComputedFeatures:
    """An index of results by image key. The features stay on disk until they are asked for."""

    def __init__(self, old: Cache | None, shard_folder: Path) -> None:
        self.shard_folder = shard_folder
        self.old_is_intact = False
        self._old = old
        self._locations: dict[str, _Location] = {}
        self._skip_reasons: dict[str, str] = {}
        if old is not None:
            self._index_cache(old)
        self.index_shards()

    def __bool__(self) -> bool:
        return bool(self._locations or self._skip_reasons)

    def __contains__(self, key: str) -> bool:
        if key == "":  # the file could not be read, or has not been hashed
            return False
        return key in self._locations or key in self._skip_reasons

    def reason(self, key: str) -> str:
        """Why a known image was skipped, or "" if it has features."""
        return "" if key in self._locations else self._skip_reasons[key]

    def forget_skip(self, key: str) -> None:
        self._skip_reasons.pop(key, None)

    def index_shards(self) -> None:
        for path, shard in intact_shards(self.shard_folder):
            for row, key in enumerate(shard.keys):
                if shard.reasons[row]:
                    self._skip_reasons[key] = shard.reasons[row]
                else:
                    self._locations.setdefault(key, _Location(path, row))

    def merge(self, keys: Sequence[str], fresh: Shard | None, widths: dict[str, int]) -> Shard:
        """The results for `keys`. `fresh` holds those that are not in this index, in order."""
        if fresh and len(fresh.keys) == len(keys):
            return fresh
        merged = _blank_shard(keys, widths)

        new_rows = []
        rows_by_file = defaultdict(list)
        for row, key in enumerate(keys):
            if key in self._locations:
                rows_by_file[self._locations[key].file].append(row)
            elif key in self:
                merged.reasons[row] = self.reason(key)
            else:
                new_rows.append(row)

        if fresh:
            for row, key, reason in zip(new_rows, fresh.keys, fresh.reasons, strict=True):
                merged.keys[row] = key
                merged.reasons[row] = reason
            _fill(merged, new_rows, fresh.features, fresh.landmarks)
        for file, rows in rows_by_file.items():
            stored_rows = np.array([self._locations[keys[row]].row for row in rows])
            features, landmarks = self._read(file, stored_rows)
            _fill(merged, rows, features, landmarks)
        return merged

    def _index_cache(self, old: Cache) -> None:
        intact = old.intact_rows()
        self.old_is_intact = bool(intact.all())
        for row, key in enumerate(_keys_of(old, old.labels)):
            if intact[row]:
                self._locations[key] = _Location(old.path, row)
        skipped_keys = _keys_of(old, old.skipped)
        self._skip_reasons = dict(zip(skipped_keys, old.skipped["_reason"], strict=True))

    def _read(self, file: Path, rows: np.ndarray) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """The features and the landmarks of these rows."""
        if self._old and file == self._old.path:
            features = {layer: self._old.features(layer, rows) for layer in self._old.widths}
            return features, self._old.landmarks[rows]
        shard = load_shard(file)
        if shard is None:
            raise AadcacheError(f"{file} was damaged while in use. Run the same command again.")
        features = {layer: values[rows] for layer, values in shard.features.items()}
        return features, shard.landmarks[rows]


def _keys_of(cache: Cache, rows: pd.DataFrame) -> list[str]:
    """The image keys of a cache's rows; "" for a file that could not be read."""
    items = items_of(rows, Path(), cache.recipe.align)
    hashes = rows["sha256"]
    return [item.key(sha256) if sha256 else "" for item, sha256 in zip(items, hashes, strict=True)]


def _blank_shard(keys: Sequence[str], widths: dict[str, int]) -> Shard:
    rows = len(keys)
    return Shard(
        keys=list(keys),
        reasons=[""] * rows,
        features={layer: np.empty((rows, width), np.float32) for layer, width in widths.items()},
        landmarks=np.empty((rows, len(LANDMARKS)), np.float32),
    )


def _fill(
    shard: Shard, rows: list[int], features: dict[str, np.ndarray], landmarks: np.ndarray
) -> None:
    for layer, values in features.items():
        shard.features[layer][rows] = values
    shard.landmarks[rows] = landmarks
