"""The data folder, and writing files so that nothing half-written is ever read."""

import hashlib
import io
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
from aadcache.store.outputs import check_output, kind_of

CACHE_FORMAT = 1
RUN_FORMAT = 2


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
    """Wait until a file, or a folder's list of names, is on the disk."""
    if os.name == "posix" or path.is_file():
        descriptor = os.open(path, os.O_RDONLY if os.name == "posix" else os.O_RDWR)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextmanager
def replacing(
    path: Path, *, mode: int = 0o600, scratch: Path | None = None, durable: bool = True
) -> Iterator[Path]:
    """Yield a temporary file that takes the place of `path` once the block has succeeded."""
    temporary = (scratch or path.parent) / f".{path.name}.{secrets.token_hex(4)}.tmp"
    temporary.touch(mode, exist_ok=False)
    try:
        yield temporary
        if durable:
            sync(temporary)
        temporary.replace(path)
        if durable:
            sync(path.parent)
    finally:
        temporary.unlink(missing_ok=True)


def write_output(path: str | Path, content: str | bytes) -> None:
    """Write a file that the user named, unless `check_output` refuses it."""
    path = Path(path)
    content = content.encode() if isinstance(content, str) else content
    check_output(path, kind=kind_of(io.BytesIO(content)))
    if path.exists() and not path.is_file():  # a pipe or /dev/stdout
        path.write_bytes(content)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path.resolve(), mode=0o666) as temporary:
        temporary.write_bytes(content)
