"""The images that need no forward pass, because an earlier cache or a shard has their result."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from aadcache.errors import AadcacheError
from aadcache.images.loader import items_of
from aadcache.store.cache import Cache
from aadcache.store.shards import Shard, intact_shards, load_shard


class Finished:
    """An index of results by key. The features stay on disk until they are asked for."""

    def __init__(self, old: Cache | None, folder: Path) -> None:
        self._old, self._folder = old, folder
        self._places: dict[str, tuple[Path | None, int]] = {}
        self._reasons: dict[str, str] = {}
        self.old_is_intact = False
        if old is not None:
            intact = old.intact_rows()
            self.old_is_intact = bool(intact.all())
            keys = self._keys(old.labels)
            self._places = {keys[row]: (None, row) for row in np.flatnonzero(intact).tolist()}
            self._reasons = dict(zip(self._keys(old.skipped), old.skipped["_reason"], strict=True))
        self.scan_shards()

    def __bool__(self) -> bool:
        return bool(self._places or self._reasons)

    def __contains__(self, key: str) -> bool:
        return bool(key) and (key in self._places or key in self._reasons)

    def reason(self, key: str) -> str:
        return "" if key in self._places else self._reasons[key]

    def scan_shards(self) -> None:
        for path, shard in intact_shards(self._folder):
            for row, (key, reason) in enumerate(zip(shard.keys, shard.reasons, strict=True)):
                if reason:
                    self._reasons[key] = reason
                else:
                    self._places.setdefault(key, (path, row))

    def merge(self, keys: Sequence[str], fresh: Shard | None, widths: dict[str, int]) -> Shard:
        """Results for `keys`. Those that are not finished are the rows of `fresh`, in order."""
        if fresh and len(fresh.keys) == len(keys):
            return fresh
        shapes = {**widths, "landmarks": 6}
        arrays = {name: np.empty((len(keys), width), np.float32) for name, width in shapes.items()}
        merged = Shard(list(keys), [self.reason(k) if k in self else "" for k in keys], arrays)
        if fresh:
            new = [row for row, key in enumerate(keys) if key not in self]
            for row, key, reason in zip(new, fresh.keys, fresh.reasons, strict=True):
                merged.keys[row], merged.reasons[row] = key, reason
            for name in arrays:
                arrays[name][new] = fresh.arrays[name]
        by_source = defaultdict(list)
        for row, key in enumerate(keys):
            if place := self._places.get(key):
                by_source[place[0]].append((row, place[1]))
        for source, pairs in by_source.items():
            rows, stored = np.array(pairs).T
            for name, values in self._read(source, stored).items():
                arrays[name][rows] = values
        return merged

    def _read(self, source: Path | None, rows: np.ndarray) -> dict[str, np.ndarray]:
        if source is None:
            assert self._old is not None
            features = {layer: self._old.features(layer, rows) for layer in self._old.widths}
            return {**features, "landmarks": self._old.landmarks[rows]}
        if (shard := load_shard(source)) is None:
            raise AadcacheError(f"{source} was damaged while in use. Run the same command again.")
        return {name: values[rows] for name, values in shard.arrays.items()}

    def _keys(self, rows: pd.DataFrame) -> list[str]:
        assert self._old is not None
        items = items_of(rows, Path(), self._old.recipe["align"])
        return [sha and item.key(sha) for item, sha in zip(items, rows["sha256"], strict=True)]
