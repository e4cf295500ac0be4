"""Whether a folder of the store can be written, and the locks that keep its writers apart."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from aadcache.errors import AadcacheError
from aadcache.store.files import private_folder

_OTHER_FOLDER = "choose another data folder with --data or AADCACHE_DATA"


def check_writable(folder: Path) -> None:
    """Make the folder, or refuse it if it cannot hold a new file with a lock on it.

    Only trying tells: permissions say nothing of quotas, network shares or missing locks.
    """
    trial = folder / f".{secrets.token_hex(8)}.lock"
    try:
        private_folder(folder)
        trial.touch(0o600)
    except OSError as error:
        raise AadcacheError(
            f"Cannot write to {folder.absolute()} ({error.strerror}). "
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
            f"Cannot lock files in {trial.parent.absolute()}, so two commands could damage each "
            "other's work. Mount it with locks (`flock` on Lustre, a lock service on NFS), "
            f"or {_OTHER_FOLDER}."
        ) from error


@contextmanager
def holding_lock(path: Path, timeout: float = -1) -> Iterator[None]:
    """Wait for the lock, by default without limit. Raises `filelock.Timeout` after `timeout`."""
    from filelock import FileLock

    check_writable(path.parent)
    with FileLock(path, timeout=timeout, mode=0o600):
        yield
