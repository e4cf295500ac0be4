"""The data folder, and writing there safely: checksums, locks, and files that appear whole."""

import errno
import hashlib
import json
import os
import secrets
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

from xxhash import xxh3_64_intdigest

from aadcache.errors import AadcacheError

# A sync that fails with one of these has lost data. Other errors may mean only "unsupported".
_FAILED_WRITES = (errno.EIO, errno.ENOSPC, errno.EDQUOT)
_OTHER_FOLDER = "choose another data folder with --data or AADCACHE_DATA"


def data_folder(data: str | Path | None) -> Path:
    return Path(data or os.environ.get("AADCACHE_DATA") or "data").expanduser()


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


def check_writable(folder: Path) -> None:
    """Refuse a folder that cannot hold a new file with a lock on it. It need not exist yet.

    Only trying tells: permissions say nothing of quotas, network shares or missing locks.
    """
    from filelock import FileLock

    folder = folder.absolute()
    nearest = next((path for path in (folder, *folder.parents) if os.path.lexists(path)), folder)
    trial = nearest / f".{secrets.token_hex(8)}.lock"
    try:
        trial.touch(0o600)
    except OSError as error:
        raise AadcacheError(
            f"Cannot write to {folder} ({error.strerror}). "
            f"Make it a writable folder, or {_OTHER_FOLDER}."
        ) from error
    try:
        with FileLock(trial, timeout=0, mode=0o600):
            pass
    except (OSError, NotImplementedError) as error:  # even a timeout: nobody else knows this file
        raise AadcacheError(
            f"Cannot lock files in {nearest}, so two commands could damage each other's work. "
            f"Mount it with locks (`flock` on Lustre, a lock service on NFS), or {_OTHER_FOLDER}."
        ) from error
    finally:
        trial.unlink(missing_ok=True)


def acquire_lock(path: Path, timeout: float = -1) -> AbstractContextManager:
    """Wait for the lock, by default without limit. Raises TimeoutError after `timeout` seconds."""
    from filelock import FileLock

    check_writable(path.parent)
    private_folder(path.parent)
    return FileLock(path, mode=0o600).acquire(timeout)


def sync(path: Path) -> None:
    """Wait until a file, or a folder's list of names, is on the disk.

    Windows, and some SMB and WSL mounts, cannot do that for a folder. The work goes on there.
    """
    try:
        descriptor = os.open(path, os.O_RDONLY if os.name == "posix" else os.O_RDWR)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno in _FAILED_WRITES or not path.is_dir():
            raise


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
    """A hash of the name, since the name itself may already be as long as the system allows."""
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
