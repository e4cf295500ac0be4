"""Writing a cache: under a lock, to a temporary file, which is renamed when it is whole."""

import json
import re
import shutil
from collections.abc import Iterator, Mapping
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd
from filelock import FileLock, Timeout
from xxhash import xxh3_64

from aadcache.errors import AadcacheError
from aadcache.store.cache import Cache, DamagedCache, content_digest, dataset_name
from aadcache.store.files import FORMAT_VERSION, checksum, private_folder, replacing, sync
from aadcache.tables import IDENTIFIERS

_BLOCK_BYTES = 1 << 20
_BYTES_BETWEEN_SYNCS = 64 << 20
_MAX_BLOCK_ROWS = 256
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")


@contextmanager
def claim(path: Path) -> Iterator[Path]:
    """Become the only writer of a cache, and yield its folder for unfinished work.

    The folder outlives a failure, so that the next attempt can resume from it.
    """
    lock = FileLock(private_folder(path.parent) / f".{path.stem}.lock", mode=0o600)
    try:
        lock.acquire(timeout=6)  # a killed writer's forked decoders hold it for up to 5 seconds
    except Timeout:
        raise AadcacheError(
            f"Another process is writing the cache '{path.stem}'. Wait, or use another --name."
        ) from None
    try:
        work = private_folder(path.parent / f".{path.stem}.work")
        for leftover in work.rglob("*.tmp"):
            leftover.unlink()
        try:
            yield work
        except BaseException:
            with suppress(OSError):
                work.rmdir()  # only if there is nothing to resume from
            raise
        shutil.rmtree(work, ignore_errors=True)
    finally:
        lock.release()


def existing(path: Path, replace: bool) -> Cache | None:
    """The cache that a write would replace. One too damaged to identify needs `replace`."""
    if not path.exists():
        return None
    try:
        cache = Cache(path)
        _ = cache.labels, cache.skipped, cache.landmarks
    except DamagedCache as error:
        if replace:
            return None
        raise AadcacheError(f"{error} That needs --replace.") from error
    return cache


class CacheWriter:
    """Takes features in row order, then the labels."""

    def __init__(self, file: h5py.File, widths: Mapping[str, int], disk: Executor) -> None:
        self._file = file
        self._layers = {name: _Layer(file, name, width) for name, width in widths.items()}
        self._disk, self._unsynced = disk, 0
        self._syncing = disk.submit(sync, Path(file.filename))

    def append(self, features: Mapping[str, np.ndarray]) -> None:
        for name, layer in self._layers.items():
            layer.append(features[name])
            self._unsynced += features[name].nbytes
        # The disk works alongside, so that the last sync does not wait for the whole file.
        if self._unsynced > _BYTES_BETWEEN_SYNCS and self._syncing.done():
            self._syncing.result()
            self._syncing, self._unsynced = self._disk.submit(sync, Path(self._file.filename)), 0

    def finish(
        self,
        labels: pd.DataFrame,
        *,
        skipped: pd.DataFrame,
        landmarks: np.ndarray,
        dataset: str,
        recipe: Mapping[str, Any],
        origin: Mapping[str, Any],
    ) -> None:
        """`recipe` holds everything that affects a feature; `origin`, where things came from."""
        self._syncing.result()  # a disk reports a failed write only once
        record = {
            "dataset": dataset,
            "recipe": recipe,
            "origin": origin,
            "rows": len(labels),
            "layers": {name: layer.finish(len(labels)) for name, layer in self._layers.items()},
            "labels": self._table("labels", labels),
            "skipped": self._table("skipped", skipped),
            "landmarks": _store(self._file, "landmarks", landmarks.astype(np.float32)),
        }
        stored = _store(self._file, "record", _text([json.dumps(record)]))
        self._file["record"].attrs["checksum"] = np.uint64(stored)
        self._file.attrs["format_version"] = FORMAT_VERSION
        self._file.attrs["digest"] = np.bytes_(content_digest(record))

    def _table(self, group: str, table: pd.DataFrame) -> list[tuple[str, int]]:
        self._file.create_group(group)
        stored = []
        for name in table:
            cells = table[name].tolist()
            whole = name not in IDENTIFIERS and cells and all(map(_INTEGER.fullmatch, set(cells)))
            values = np.array(cells, np.int64) if whole else _text(cells)
            stored.append((name, _store(self._file, f"{group}/{dataset_name(name)}", values)))
        return stored


@contextmanager
def writing(path: Path, work: Path, widths: Mapping[str, int]) -> Iterator[CacheWriter]:
    with replacing(path, scratch=work) as temporary, ThreadPoolExecutor(1) as disk:
        # From format 1.10 on, HDF5 checksums its own structures, and ours cover the contents.
        file = h5py.File(temporary, "w", libver=("v110", "v110"), locking=False, rdcc_nbytes=0)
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


class _Layer:
    def __init__(self, file: h5py.File, name: str, width: int) -> None:
        self._file, self._name = file, name
        self._size = int(np.clip(_BLOCK_BYTES // (4 * width), 1, _MAX_BLOCK_ROWS))
        self._stored = file.create_dataset(
            f"features/{name}",
            (0, width),
            "<f4",
            maxshape=(None, width),
            chunks=(self._size, width),
            fill_time="never",
        )
        self._checksums: list[int] = []
        self._open_block = xxh3_64()

    def append(self, rows: np.ndarray) -> None:
        rows, start = np.ascontiguousarray(rows, "<f4"), len(self._stored)
        self._stored.resize(start + len(rows), axis=0)
        self._stored[start:] = rows
        *closing, rest = np.split(
            rows, range(self._size - start % self._size, len(rows) + 1, self._size)
        )
        for part in closing:
            self._open_block.update(part.data)
            self._checksums.append(self._open_block.intdigest())
            self._open_block.reset()
        self._open_block.update(rest.data)

    def finish(self, rows: int) -> dict[str, int]:
        assert rows == len(self._stored)
        checksums = self._checksums + [self._open_block.intdigest()] * bool(rows % self._size)
        total = _store(self._file, f"checksums/{self._name}", np.array(checksums, "<u8"))
        return {"width": self._stored.shape[1], "block_rows": self._size, "checksum": total}


def _text(cells: list[str]) -> np.ndarray:
    """Strings as wide as the longest, so that none is cut and the bytes can be checksummed."""
    encoded = [cell.encode(errors="backslashreplace") for cell in cells]
    return np.array(encoded, h5py.string_dtype("utf-8", max(map(len, encoded), default=1) or 1))


def _store(file: h5py.File, name: str, values: np.ndarray) -> int:
    file.create_dataset(name, data=values)
    return checksum(values.view(np.uint8))
