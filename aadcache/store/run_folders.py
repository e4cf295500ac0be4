"""The folders in `runs/`: finding them, and adding or removing one in a single step."""

import os
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from aadcache.errors import AadcacheError, listing
from aadcache.store import files

CONFIG = "config.json"
MODEL = "model.safetensors"
PREDICTIONS = "predictions.csv"
SCORES = "scores.safetensors"
TRAINED_ON = "trained_on.safetensors"
PROBE = "probe.json"

_OWN_FILES = (CONFIG, MODEL, PREDICTIONS, SCORES, TRAINED_ON, PROBE)
_ID = re.compile(r"[0-9a-f]{12}")
_BACKUP_PREFIX = ".old-"  # a run has this prefix while `--force` replaces it
_SCRATCH = ".tmp"


def write_folder(path: Path, contents: Mapping[str, bytes]) -> None:
    """Write a run's files, by name, so that the folder appears whole or not at all."""
    with locked(path.parent) as scratch:
        for name, content in contents.items():
            (scratch / name).touch(0o600)
            (scratch / name).write_bytes(content)
            files.sync(scratch / name)
        if path.exists():
            path.rename(path.with_name(_BACKUP_PREFIX + path.name))
        scratch.rename(path)
        files.sync(path.parent)


def remove_run(data: Path, id_: str) -> None:
    with locked(data / "runs") as scratch, suppress(FileNotFoundError):  # removed meanwhile
        (data / "runs" / id_).rename(scratch / id_)


def foreign_files(path: Path) -> list[Path]:
    """What someone else put into a run's folder. Hidden files, such as .DS_Store, do not count."""
    return sorted(entry for entry in path.glob("[!.]*") if entry.name not in _OWN_FILES)


def run_folders(data: Path, prefix: str = "") -> dict[str, Path]:
    """Every run's folder by id, whole or damaged. Anything else in `runs` is not ours."""
    folder = data / "runs"
    names = sorted(entry.name for entry in os.scandir(folder)) if folder.is_dir() else []
    found = {}
    for name in names:  # a backup sorts first, so the run that replaced it wins
        id_ = name.removeprefix(_BACKUP_PREFIX)
        if id_.startswith(prefix) and _ID.fullmatch(id_) and _may_be_run(folder / name):
            found[id_] = folder / name
    return found


def _may_be_run(path: Path) -> bool:
    try:
        return any((path / name).exists() for name in _OWN_FILES)
    except PermissionError:  # loading the run will report this
        return True


def find_folder(data: Path, name: str | Path) -> Path:
    """The run with this unique prefix of an id, or in this folder."""
    if (Path(name) / CONFIG).is_file():
        return Path(name)
    found = list(run_folders(data, str(name)).values()) if name else []
    if len(found) > 1:
        raise AadcacheError(f"'{name}' starts several runs: {listing(p.name for p in found)}.")
    if not found:
        raise AadcacheError(f"There is no run '{name}' in {data / 'runs'}. See `aadcache runs`.")
    return found[0]


@contextmanager
def locked(folder: Path) -> Iterator[Path]:
    """Take the lock that guards every change to the runs, and yield an empty scratch folder.

    Any temporary file that is found under the lock was left by a writer that died.
    """
    from filelock import FileLock

    with FileLock(files.private_folder(folder) / ".lock", mode=0o600):
        _clean_up(folder)
        try:
            yield files.private_folder(folder / _SCRATCH)
        finally:
            _clean_up(folder)


def _clean_up(folder: Path) -> None:
    """Delete the scratch folder. Delete each backup, or restore it if nothing replaced it."""
    shutil.rmtree(folder / _SCRATCH, ignore_errors=True)
    for old in folder.glob(f"{_BACKUP_PREFIX}*"):
        path = folder / old.name.removeprefix(_BACKUP_PREFIX)
        if not _ID.fullmatch(path.name):
            continue
        if path.exists():
            for foreign in foreign_files(old):
                foreign.rename(path / foreign.name)
            shutil.rmtree(old)
        else:
            old.rename(path)
