"""The folders in `runs/`: finding them, and adding or removing one in a single step."""

import os
import re
import shutil
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from aadcache.errors import AadcacheError, listing
from aadcache.store import files
from aadcache.store.locks import holding_lock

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
    with _changing(path) as scratch:
        new = files.private_folder(scratch / path.name)
        for name, content in contents.items():
            (new / name).touch(0o600)
            (new / name).write_bytes(content)
            files.sync(new / name)
        files.sync(new)
        if path.exists():
            path.rename(_backup_of(path))
        new.rename(path)
        files.sync(path.parent)


def remove_run(data: Path, id_: str) -> None:
    path = data / "runs" / id_
    with _changing(path) as scratch, suppress(FileNotFoundError):  # removed meanwhile
        path.rename(scratch / id_)


def foreign_files(path: Path) -> list[Path]:
    """What someone else put into a run's folder. Hidden files, such as .DS_Store, do not count."""
    return sorted(entry for entry in path.glob("[!.]*") if entry.name not in _OWN_FILES)


def run_folders(data: Path) -> dict[str, Path]:
    """Every run's folder by id, whole or damaged. Anything else in `runs` is not ours."""
    return {id_: path for id_, path in _named_like_runs(data).items() if _may_be_run(path)}


def _named_like_runs(data: Path) -> dict[str, Path]:
    folder = data / "runs"
    names = sorted(entry.name for entry in os.scandir(folder)) if folder.is_dir() else []
    found = {}
    for name in names:  # a backup sorts first, so the run that replaced it wins
        id_ = name.removeprefix(_BACKUP_PREFIX)
        if _ID.fullmatch(id_):
            found[id_] = folder / name
    return found


def _may_be_run(path: Path) -> bool:
    try:
        return any((path / name).exists() for name in _OWN_FILES)
    except PermissionError:  # loading the run will report this
        return True


def find_folder(data: Path, name: str | Path) -> Path:
    """The run with this unique prefix of an id, or in this folder."""
    return find_folders(data, [name])[0]


def find_folders(data: Path, names: Iterable[str | Path]) -> list[Path]:
    """As `find_folder` for each name. However many they are, `runs` is listed once."""
    folders = _named_like_runs(data)
    ids = sorted(folders)
    found = []
    for name in names:
        if (Path(name) / CONFIG).is_file():
            found.append(Path(name))
            continue
        candidates = [folders[id_] for id_ in _starting_with(str(name), ids)]
        matches = [path for path in candidates if _may_be_run(path)]
        if len(matches) > 1:
            several = listing(path.name for path in matches)
            raise AadcacheError(f"'{name}' starts several runs: {several}.")
        if not matches:
            raise AadcacheError(
                f"There is no run '{name}' in {data / 'runs'}. See `aadcache runs`."
            )
        found.append(matches[0])
    return found


def _starting_with(prefix: str, sorted_ids: list[str]) -> list[str]:
    if not prefix:
        return []
    first = bisect_left(sorted_ids, prefix)
    end = bisect_left(sorted_ids, prefix + "g")  # "g" sorts after every hexadecimal digit
    return sorted_ids[first:end]


@contextmanager
def _changing(path: Path) -> Iterator[Path]:
    """Take the lock that guards every change to the runs, and yield an empty scratch folder.

    The scratch folder is deleted last. So if it is there already, a writer died, and only then
    need all of `runs` be searched for that writer's backup.
    """
    scratch = path.with_name(_SCRATCH)
    with holding_lock(path.with_name(".lock")):
        if scratch.exists():
            _clean_up_after_dead_writer(scratch)
        _settle_backup(path)
        try:
            yield files.private_folder(scratch)
        finally:
            _settle_backup(path)
            shutil.rmtree(scratch, ignore_errors=True)


def _clean_up_after_dead_writer(scratch: Path) -> None:
    for backup in scratch.parent.glob(f"{_BACKUP_PREFIX}*"):
        id_ = backup.name.removeprefix(_BACKUP_PREFIX)
        if _ID.fullmatch(id_):
            _settle_backup(backup.with_name(id_))
    shutil.rmtree(scratch, ignore_errors=True)


def _settle_backup(path: Path) -> None:
    """Delete this run's backup, or restore it if nothing replaced it."""
    backup = _backup_of(path)
    if not backup.exists():
        return
    if not path.exists():
        backup.rename(path)
        return
    for foreign in foreign_files(backup):
        foreign.rename(path / foreign.name)
    shutil.rmtree(backup)


def _backup_of(path: Path) -> Path:
    return path.with_name(_BACKUP_PREFIX + path.name)
