"""The data folder, and writing files so that nothing half-written is ever read."""

import errno
import hashlib
import json
import os
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from xxhash import xxh3_64_intdigest

from aadcache.errors import AadcacheError

CACHE_FORMAT = 1
RUN_FORMAT = 3

# A sync that fails with one of these has lost data. Others say that it is not offered here.
_FAILED_WRITES = (errno.EIO, errno.ENOSPC, errno.EDQUOT)


class NewerFormat(AadcacheError):
    """A later release wrote this cache or run."""


def data_folder(data: str | Path | None) -> Path:
    return Path(data or os.environ.get("AADCACHE_DATA") or "data").expanduser()


def check_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w.+-]{0,99}", name):
        raise AadcacheError(
            f"'{name}' cannot name a cache. Use up to 100 letters, digits, '_', '-' and '.', "
            "and start with a letter or digit."
        )
    return name


def check_version(version: int, newest: int, path: Path) -> None:
    if version > newest:
        raise NewerFormat(
            f"{path} has format {version}, and this aadcache reads up to {newest}. "
            "Upgrade aadcache."
        )


def digest(value: object) -> str:
    """SHA-256 of a JSON value, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def checksum(content: Any) -> int:
    """XXH3 of bytes or a contiguous array. It finds damage, at the speed of reading memory."""
    return xxh3_64_intdigest(content)


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def private_folder(path: Path) -> Path:
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    return path


def sync(path: Path) -> None:
    """Wait until a file, or a folder's list of names, is on the disk.

    Windows, and some SMB and WSL mounts, cannot do that for a folder. The work goes on there.
    """
    try:
        _fsync(path)
    except OSError as error:
        if error.errno in _FAILED_WRITES or not path.is_dir():
            raise


def _fsync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY if os.name == "posix" else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def replacing(path: Path, *, mode: int = 0o600) -> Iterator[Path]:
    """Yield a temporary file that takes the place of `path` once the block has succeeded."""
    temporary = path.with_name(f"{_temporary_prefix(path)}.{secrets.token_hex(4)}.tmp")
    temporary.touch(mode, exist_ok=False)
    try:
        yield temporary
        sync(temporary)
        move_into_place(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)


def remove_temporaries(path: Path) -> None:
    """Remove what `replacing` left beside this file in commands that were killed."""
    for temporary in path.parent.glob(f"{_temporary_prefix(path)}.*.tmp"):
        temporary.unlink(missing_ok=True)


def _temporary_prefix(path: Path) -> str:
    """The name itself may already be as long as the system allows."""
    return f".{checksum(os.fsencode(path.name)):016x}"


def move_into_place(finished: Path, path: Path) -> None:
    """Put a whole, synced file in the place of `path`, in a single step."""
    try:
        finished.replace(path)
    except PermissionError as error:
        raise AadcacheError(
            f"Cannot replace {path} ({error.strerror}). If a program has it open, close it there. "
            "Then run the same command again."
        ) from error
    sync(path.parent)
