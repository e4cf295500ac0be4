"""Reading a cache. Everything that is read is checked against its stored checksum.

HDF5's own fletcher32 would not do: it passes a chunk that was never written, which reads as zeros.
"""

import json
import math
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Literal, Self

import h5py
import msgspec
import numpy as np
import pandas as pd

from aadcache.errors import AadcacheError, listing, one_of
from aadcache.store.columns import read_column
from aadcache.store.files import checksum
from aadcache.store.records import CacheRecord, ColumnChecksums, content_digest
from aadcache.store.upgrade import CACHE_FORMAT, check_version

CacheState = Literal["current", "older", "missing", "unreadable"]
STALE = ("older", "missing")
"""The states in which a run's cache is known to have changed or gone."""

_UNREADABLE = ""  # stands in for the digest of a cache that cannot be read
_FAILURES_TO_READ = (OSError, KeyError, ValueError, RuntimeError, TypeError, msgspec.DecodeError)


class DamagedCache(AadcacheError):
    """The file cannot be read, or does not match its checksums."""


def cache_path(data: Path, name: str) -> Path:
    if not re.fullmatch(r"\w[\w.+-]{0,99}", name):
        raise AadcacheError(
            f"'{name}' cannot name a cache. Use up to 100 letters, digits, '_', '-' and '.', "
            "and start with a letter or digit."
        )
    return data / "cache" / f"{name}.h5"


def cache_names(data: Path) -> list[str]:
    return sorted(path.stem for path in (data / "cache").glob("[!.]*.h5"))


def open_cache(data: Path, name: str | None = None) -> "Cache":
    """The cache with this name, else the one in AADCACHE_CACHE, else the only one."""
    names = cache_names(data)
    name = name or os.environ.get("AADCACHE_CACHE")
    if not names:
        raise AadcacheError(
            f"There is no cache in {data / 'cache'}. Make one with `aadcache extract` or `import`."
        )
    if name is None and len(names) > 1:
        raise AadcacheError(f"There are several caches: {listing(names)}. Choose with --cache.")
    return Cache(cache_path(data, one_of("cache", name or names[0], names)))


def open_unchanged(data: Path, name: str, digest: str) -> "Cache":
    """The cache as it was when a run was trained on it, or a refusal that says what happened."""
    path = cache_path(data, name)
    if not path.exists():
        raise AadcacheError(f"The cache {path} is gone. Extract or import it again.")
    cache = Cache(path)
    if cache.digest != digest:
        cache.close()
        raise AadcacheError(f"The cache '{name}' has changed since these runs. Fit them again.")
    return cache


def current_digest(data: Path, name: str) -> str | None:
    """The cache's digest. It is None if the cache is gone, and empty if it cannot be read."""
    path = cache_path(data, name)
    try:
        if not path.exists() and not path.is_symlink():  # a link's disk may just be unmounted
            return None
        with Cache(path) as cache:
            return cache.digest
    except (AadcacheError, OSError):  # damaged, of a newer format, or not ours to read
        return _UNREADABLE


def cache_state(run_digest: str, current_digest: str | None) -> CacheState:
    """Compare the digest that a run recorded with the one that its cache has now."""
    if current_digest is None:
        return "missing"
    if current_digest == _UNREADABLE:
        return "unreadable"
    return "current" if run_digest == current_digest else "older"


def _open_hdf5(path: Path) -> h5py.File:
    """A finished cache never changes in place, so HDF5's lock would only be in the way.

    But if this process has the file open already, HDF5 insists on the same choice of locking.
    It does not say which that was, so each choice is tried in turn.
    """
    for locking in (False, None, True):
        try:
            return h5py.File(path, "r", locking=locking, rdcc_nbytes=0)
        except OSError as error:
            if "locking" not in str(error):
                raise
    return h5py.File(path, "r", locking="best-effort", rdcc_nbytes=0)


class Cache:
    """An open cache. It goes on reading the same file even if a writer replaces it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.name = path.stem
        # On Windows, a damaged file that stayed open could not be replaced.
        with self._reading(), ExitStack() as closing_on_failure:
            self._file = closing_on_failure.enter_context(_open_hdf5(path))
            check_version(int(self._file.attrs["format_version"]), CACHE_FORMAT, path)
            record = self._file["record"]
            (text,) = self._checked(record, record.attrs["checksum"])
            stored = json.loads(text)
            self.digest = content_digest(stored)
            self.record = msgspec.convert(stored, CacheRecord)
            closing_on_failure.pop_all()
        self.recipe = self.record.recipe
        self.origin = self.record.origin
        self.dataset = self.record.dataset
        self.rows = self.record.rows
        self.widths = {name: layer.width for name, layer in self.record.layers.items()}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._file.close()

    @cached_property
    def labels(self) -> pd.DataFrame:
        """The manifest as text, in the order of the feature rows."""
        return self._table("labels", self.record.labels)

    @cached_property
    def skipped(self) -> pd.DataFrame:
        """The rows that have no features, each with its `_reason`."""
        return self._table("skipped", self.record.skipped)

    @cached_property
    def landmarks(self) -> np.ndarray:
        """The eye and mouth positions that each image was aligned by; NaN if it was not."""
        with self._reading():
            return self._checked(self._file["landmarks"], self.record.landmarks)

    def block_rows(self, layer: str) -> int:
        return self.record.layers[layer].block_rows

    def features(self, layer: str, rows: np.ndarray | None = None) -> np.ndarray:
        """The given rows of a layer, in the order given. Only their blocks are read."""
        layer = one_of("layer", layer, self.widths)
        rows = np.arange(self.rows) if rows is None else np.asarray(rows)
        result = np.empty((len(rows), self.widths[layer]), np.float32)
        size = self.block_rows(layer)
        # Group the wanted rows by block, so that each block is read once.
        order = np.argsort(rows, kind="stable")
        blocks, starts = np.unique(rows[order] // size, return_index=True)
        for block, places in zip(blocks, np.split(order, starts[1:]), strict=False):
            rows_in_block = rows[places] - block * size
            result[places] = self._block(layer, block)[rows_in_block]
        return result

    def verify(self) -> None:
        """Read everything once, and refuse the cache if anything fails its checksum."""
        _ = self.labels, self.skipped, self.landmarks  # reading them checks them
        for layer in self.widths:
            for block in self._blocks(layer):
                self._block(layer, block)

    def intact_rows(self) -> np.ndarray:
        """Which rows are undamaged in every layer."""
        intact = np.ones(self.rows, bool)
        for layer in self.widths:
            size = self.block_rows(layer)
            for block in self._blocks(layer):
                try:
                    self._block(layer, block)
                except DamagedCache:
                    intact[block * size : (block + 1) * size] = False
        return intact

    def _blocks(self, layer: str) -> range:
        return range(math.ceil(self.rows / self.block_rows(layer)))

    @cached_property
    def _layers(self) -> dict[str, tuple[h5py.Dataset, np.ndarray]]:
        """Each layer's array, and the checksums of its blocks."""
        layers = {}
        for name, layer in self.record.layers.items():
            checksums = self._checked(self._file[f"checksums/{name}"], layer.checksum)
            layers[name] = self._file[f"features/{name}"], checksums
        return layers

    def _block(self, layer: str, block: int) -> np.ndarray:
        size = self.block_rows(layer)
        with self._reading():
            stored, checksums = self._layers[layer]
            return self._checked(stored, checksums[block], slice(block * size, (block + 1) * size))

    def _table(self, group: str, checksums: ColumnChecksums) -> pd.DataFrame:
        with self._reading():
            stored = self._file[group]
            columns = {name: read_column(stored, name, expected) for name, expected in checksums}
        return pd.DataFrame(columns, dtype=object)

    @staticmethod
    def _checked(stored: h5py.Dataset, expected: int, rows: slice = slice(None)) -> np.ndarray:
        values = stored[rows]
        if checksum(values.view(np.uint8)) != int(expected):
            where = "" if rows.start is None else f" from row {rows.start:,}"
            raise ValueError(f"{stored.name}{where} does not match its checksum")
        return values

    @contextmanager
    def _reading(self) -> Iterator[None]:
        """Report any failure to read the file as damage."""
        try:
            yield
        except (AadcacheError, PermissionError):
            raise
        except _FAILURES_TO_READ as error:
            raise DamagedCache(
                f"The cache {self.path} is damaged: {error}. Extract or import it again."
            ) from error
