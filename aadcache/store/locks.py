"""Whether a folder of the store can be written, and the locks that keep its writers apart."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from aadcache.errors import AadcacheError
from aadcache.store.files import private_folder

_OTHER_FOLDER = "choose another data folder with --data or AADCACHE_DATA"


def check_writable(folder: Path) -> None:
    """Refuse a folder that cannot hold a new file with a lock on it. It need not exist yet.

    Only trying tells: permissions say nothing of quotas, network shares or missing locks.
    """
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
        _check_can_lock(trial)
    finally:
        trial.unlink(missing_ok=True)


def _check_can_lock(trial: Path) -> None:
    """Nobody else knows this file, so even a timeout means that locks do not work here."""
    from filelock import FileLock

    try:
        with FileLock(trial, timeout=0, mode=0o600):
            pass
    except (OSError, NotImplementedError) as error:
        raise AadcacheError(
            f"Cannot lock files in {trial.parent}, so two commands could damage each "
            "other's work. Mount it with locks (`flock` on Lustre, a lock service on NFS), "
            f"or {_OTHER_FOLDER}."
        ) from error


@contextmanager
def holding_lock(path: Path, timeout: float = -1) -> Iterator[None]:
    """Wait for the lock, by default without limit. Raises `filelock.Timeout` after `timeout`."""
    from filelock import FileLock

    check_writable(path.parent)
    private_folder(path.parent)
    with FileLock(path, timeout=timeout, mode=0o600):
        yield
