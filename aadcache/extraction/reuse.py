"""What need not be done again: features in an earlier cache or a shard, and faces in any cache."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd

from aadcache.errors import AadcacheError
from aadcache.images.decode import NO_FACE
from aadcache.images.loader import KnownFaces, items_of
from aadcache.store.cache import Cache, cache_names, cache_path
from aadcache.store.records import RecipeRecord
from aadcache.store.shards import Shard, intact_shards, load_shard
from aadcache.tables import LANDMARKS


class Computed:
    """Results by image key (a file's hash, and any given landmarks). Features stay on disk."""

    def __init__(self, old: Cache | None, shard_folder: Path) -> None:
        self.shard_folder = shard_folder
        self.old_is_intact = False
        self._reasons: dict[str, str] = {}
        """For each image with a result, why it was skipped, or "" if it has features."""
        self._locations: dict[str, tuple[Path, int]] = {}  # the file and the row of the features
        self._old = old
        if old:
            intact = old.intact_rows()
            self.old_is_intact = bool(intact.all())
            for key, reason in zip(_keys(old, old.skipped), old.skipped["_reason"], strict=True):
                self._add(key, reason, old.path, row=-1)  # a skipped image has no row
            keys = _keys(old, old.labels)
            for row in np.flatnonzero(intact).tolist():
                self._add(keys[row], "", old.path, row)
        self.add_shards()

    def __contains__(self, key: str) -> bool:
        return key in self._reasons

    @property
    def is_empty(self) -> bool:
        return not self._reasons

    def reason(self, key: str) -> str:
        """Why the image was skipped, or "" if it has features or no result yet."""
        return self._reasons.get(key, "")

    def forget_skip(self, key: str) -> None:
        del self._reasons[key]

    def add_shards(self) -> None:
        for path, shard in intact_shards(self.shard_folder):
            for row, key in enumerate(shard.keys):
                self._add(key, shard.reasons[row], path, row)

    def _add(self, key: str, reason: str, file: Path, row: int) -> None:
        """A file that could not be read has no key. Features, once known, are never displaced."""
        if key and key not in self._locations:
            self._reasons[key] = reason
            if not reason:
                self._locations[key] = file, row

    def merge(self, keys: Sequence[str], fresh: Shard | None, widths: dict[str, int]) -> Shard:
        """The results for `keys`. `fresh` holds those that are not in this index, in order."""
        if fresh and len(fresh.keys) == len(keys):
            return fresh
        merged = Shard(
            keys=list(keys),
            reasons=[self.reason(key) for key in keys],
            features={layer: np.empty((len(keys), widths[layer]), np.float32) for layer in widths},
            landmarks=np.empty((len(keys), len(LANDMARKS)), np.float32),
        )

        def fill(rows: list[int], features: dict[str, np.ndarray], landmarks: np.ndarray) -> None:
            for layer, values in features.items():
                merged.features[layer][rows] = values
            merged.landmarks[rows] = landmarks

        if fresh:
            rows = [row for row, key in enumerate(keys) if key not in self]
            for row, key, reason in zip(rows, fresh.keys, fresh.reasons, strict=True):
                merged.keys[row], merged.reasons[row] = key, reason
            fill(rows, fresh.features, fresh.landmarks)
        by_file: dict[Path, dict[int, int]] = defaultdict(dict)
        for row, key in enumerate(keys):
            if key in self._locations:
                file, stored_row = self._locations[key]
                by_file[file][row] = stored_row
        for file, stored_rows in by_file.items():
            fill(list(stored_rows), *self._read(file, np.array(list(stored_rows.values()))))
        return merged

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


def _keys(cache: Cache, rows: pd.DataFrame) -> list[str]:
    """The image keys of a cache's rows; "" for a file that could not be read."""
    items = items_of(rows, Path(), cache.recipe.align)
    hashes = rows["sha256"]
    return [item.key(sha256) if sha256 else "" for item, sha256 in zip(items, hashes, strict=True)]


def stored_faces(data: Path, recipe: RecipeRecord) -> KnownFaces:
    """From every cache whose faces were found as `recipe` would."""
    if recipe.align != "detect":
        return {}
    found: dict[str, Sequence[float]] = {}
    for name in cache_names(data):
        # A cache that is damaged, private or of a newer format only means more faces to find.
        with suppress(AadcacheError, OSError), Cache(cache_path(data, name)) as cache:
            if _what_decides_landmarks(cache.recipe) == _what_decides_landmarks(recipe):
                found.update(zip(cache.labels["sha256"], cache.landmarks.tolist(), strict=True))
                faceless = cache.skipped["_reason"] == NO_FACE
                found.update(dict.fromkeys(cache.skipped["sha256"][faceless], ()))
    return found


def _what_decides_landmarks(recipe: RecipeRecord) -> tuple[object, ...]:
    return recipe.align, recipe.detector_sha256, recipe.quick_pass, recipe.revision
