"""Writing a cache: under a lock, to a temporary file, which is renamed when it is whole.

A caller takes `claim`, checks the `existing` cache, then appends and finishes within `writing`.
"""

import errno
import json
import math
import os
import shutil
from collections import defaultdict
from collections.abc import Iterator, Mapping
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
from xxhash import xxh3_64

from aadcache.errors import AadcacheError, listing
from aadcache.store.cache import Cache, DamagedCache
from aadcache.store.columns import write_array, write_column, write_text
from aadcache.store.files import acquire_lock, move_into_place, private_folder, replacing, sync
from aadcache.store.records import (
    CacheRecord,
    ColumnChecksums,
    LayerRecord,
    Origin,
    RecipeRecord,
    content_digest,
)
from aadcache.store.upgrade import CACHE_FORMAT

_BLOCK_BYTES = 1 << 20
_BYTES_BETWEEN_SYNCS = 64 << 20
_MAX_BLOCK_ROWS = 256
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_FINISHED = "finished.tmp"
_SECONDS_TO_WAIT = 6  # a killed writer's forked decoders hold its lock for up to 5 seconds


@contextmanager
def claim(path: Path) -> Iterator[Path]:
    """Become the only writer of a cache, and yield its folder for unfinished work.

    The folder outlives a failure, so that the next attempt can resume from it. What `writing`
    made takes the cache's place only after the block, since Windows cannot replace the old file
    while the block still reads it.
    """
    try:
        lock = acquire_lock(path.with_name(f".{path.stem}.lock"), _SECONDS_TO_WAIT)
    except TimeoutError:
        raise AadcacheError(
            f"Another process is writing the cache '{path.stem}'. Wait, or use another --name."
        ) from None
    with lock:
        work = private_folder(path.parent / f".{path.stem}.work")
        for leftover in work.rglob("*.tmp"):
            leftover.unlink()
        finished = work / _FINISHED
        try:
            yield work
            if finished.exists():
                move_into_place(finished, path)
        except BaseException:
            with suppress(OSError):
                finished.unlink(missing_ok=True)
                work.rmdir()  # only if there is nothing to resume from
            raise
        shutil.rmtree(work, ignore_errors=True)


def existing(path: Path, replace: bool) -> Cache | None:
    """The cache that a write would replace. One too damaged to identify needs `replace`."""
    if not path.exists():
        return None
    try:
        with ExitStack() as on_failure:
            cache = on_failure.enter_context(Cache(path))
            _ = cache.labels, cache.skipped, cache.landmarks  # reading them checks them
            on_failure.pop_all()
    except DamagedCache as error:
        if replace:
            return None
        raise AadcacheError(f"{error} That needs --replace.") from error
    return cache


def check_same_features(old: Cache, dataset: str, recipe: RecipeRecord) -> None:
    before = old.recipe.to_json() | {"data set": old.dataset}
    now = recipe.to_json() | {"data set": dataset}
    differing = [key for key in now if before.get(key) != now[key]]
    if differing == ["computation"]:
        raise AadcacheError(
            f"The cache '{old.name}' may hold other features. This module has the same weights, "
            "but its code, its arguments or PyTorch have changed, or an earlier aadcache made "
            "the cache. Use another name=, or overwrite it with replace=True."
        )
    if differing:
        changes = [f"{key} {before.get(key)!s:.40}, not {now[key]!s:.40}" for key in differing]
        raise AadcacheError(
            f"The cache '{old.name}' holds other features ({'; '.join(changes[:2])}). "
            "Use another --name, or overwrite it with --replace."
        )


def check_nothing_dropped(old: Cache, rows: pd.DataFrame) -> None:
    """Refuse to lose an old row. It is kept if its file name or its bytes are in `rows`."""
    stays = old.labels["file"].isin(rows["file"])
    if "sha256" in old.labels and "sha256" in rows:
        stays |= old.labels["sha256"].isin(set(rows["sha256"]) - {""})
    if not stays.all():
        raise AadcacheError(
            f"This would drop {(~stays).sum():,} of the {old.rows:,} rows in the cache "
            f"'{old.name}' ({listing(old.labels['file'][~stays], 3)}). Check that all the "
            "files are there, or go ahead with --replace."
        )


class CacheWriter:
    """Takes features in row order, then the labels."""

    def __init__(self, file: h5py.File, widths: Mapping[str, int], disk: Executor) -> None:
        self._file = file
        self._layers = {name: _Layer(file, name, width) for name, width in widths.items()}
        self._disk = disk
        self._unsynced_bytes = 0
        self._last_sync = disk.submit(lambda: None)  # a stand-in, until the first real sync

    def append(self, features: Mapping[str, np.ndarray]) -> None:
        for name, layer in self._layers.items():
            layer.append(features[name])
            self._unsynced_bytes += features[name].nbytes
        # Flush to the disk while writing goes on, so that the final sync has little left to do.
        if self._unsynced_bytes > _BYTES_BETWEEN_SYNCS and self._last_sync.done():
            self._last_sync.result()  # raises its error, which a disk reports only once
            self._last_sync = self._disk.submit(sync, Path(self._file.filename))
            self._unsynced_bytes = 0

    def finish(
        self,
        labels: pd.DataFrame,
        *,
        skipped: pd.DataFrame,
        landmarks: np.ndarray,
        dataset: str,
        recipe: RecipeRecord,
        origin: Origin,
    ) -> None:
        """`recipe` holds everything that affects a feature; `origin`, where things came from."""
        self._last_sync.result()
        record = CacheRecord(
            dataset=dataset,
            recipe=recipe,
            origin=origin,
            rows=len(labels),
            layers={name: layer.finish(len(labels)) for name, layer in self._layers.items()},
            labels=self._store_table("labels", labels),
            skipped=self._store_table("skipped", skipped),
            landmarks=write_array(self._file, "landmarks", landmarks.astype(np.float32)),
        )
        stored = record.to_json()
        record_checksum = write_text(self._file, "record", [json.dumps(stored)])
        self._file["record"].attrs["checksum"] = np.uint64(record_checksum)
        self._file.attrs["format_version"] = CACHE_FORMAT
        self._file.attrs["digest"] = np.bytes_(content_digest(stored))

    def _store_table(self, group: str, table: pd.DataFrame) -> ColumnChecksums:
        stored = self._file.create_group(group)
        return [(name, write_column(stored, name, table[name].tolist())) for name in table]


@contextmanager
def writing(path: Path, work: Path, widths: Mapping[str, int]) -> Iterator[CacheWriter]:
    """Yield a writer to a file in `work`, which replaces `path` at the end of `claim`."""
    with (
        _naming_failure(path),
        replacing(work / _FINISHED) as temporary,
        ThreadPoolExecutor(1) as disk,
    ):
        file = _create_hdf5(temporary)
        try:
            yield CacheWriter(file, widths, disk)
        except BaseException:
            with suppress(OSError, RuntimeError):  # on a full disk, closing fails as well
                file.close()
            raise
        try:
            file.close()
        except RuntimeError as error:
            raise OSError(f"Could not finish {path}: {error}") from error


@contextmanager
def _naming_failure(path: Path) -> Iterator[None]:
    """Say in plain words that the disk is full. HDF5 would list its buffers and offsets."""
    try:
        yield
    except OSError as error:
        if error.errno not in _NO_ROOM:
            raise
        raise OSError(
            error.errno,
            f"There is no room for {path} ({os.strerror(error.errno)}). "
            "Free some space, and run the same command again.",
        ) from error


def _create_hdf5(path: Path) -> h5py.File:
    """A new file without HDF5's write buffers, which `h5py.File` has no way to turn off.

    A buffer is written when its array is closed. If that fails, HDF5 crashes the process.
    """
    access = h5py.h5p.create(h5py.h5p.FILE_ACCESS)
    access.set_sieve_buf_size(0)
    access.set_cache(0, 0, 0, 0)
    access.set_file_locking(False, False)  # `claim` holds the only lock that is needed
    # From format 1.10 on, HDF5 checksums its own structures, and ours cover the contents.
    access.set_libver_bounds(h5py.h5f.LIBVER_V110, h5py.h5f.LIBVER_V110)
    return h5py.File(h5py.h5f.create(os.fsencode(path), h5py.h5f.ACC_TRUNC, fapl=access))


class _Layer:
    """One layer's rows in the file, with a checksum for each block of them."""

    def __init__(self, file: h5py.File, name: str, width: int) -> None:
        self._file = file
        self._name = name
        row_bytes = width * np.dtype("<f4").itemsize
        self._block_rows = int(np.clip(_BLOCK_BYTES // row_bytes, 1, _MAX_BLOCK_ROWS))
        self._stored = file.create_dataset(
            f"features/{name}",
            (0, width),
            "<f4",
            maxshape=(None, width),
            chunks=(self._block_rows, width),
            fill_time="never",
        )
        self._hashes: dict[int, xxh3_64] = defaultdict(xxh3_64)

    def append(self, rows: np.ndarray) -> None:
        rows = np.ascontiguousarray(rows, "<f4")
        start, end = len(self._stored), len(self._stored) + len(rows)
        self._stored.resize(end, axis=0)
        self._stored[start:] = rows

        size = self._block_rows
        for block in range(start // size, math.ceil(end / size)):
            first = block * size - start  # negative if earlier rows began this block
            self._hashes[block].update(rows[max(first, 0) : first + size].data)

    def finish(self, rows: int) -> LayerRecord:
        assert rows == len(self._stored)
        checksums = np.array([block.intdigest() for block in self._hashes.values()], "<u8")
        total = write_array(self._file, f"checksums/{self._name}", checksums)
        return LayerRecord(width=self._stored.shape[1], block_rows=self._block_rows, checksum=total)
