"""What `fit` was last asked for, whether it then trained a run, found it stored, or failed.

These notes have no checksum. A read-only folder goes without them, and still answers a fit.
"""

from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from aadcache.store.files import private_folder
from aadcache.store.run_record import now
from aadcache.store.runs import Run

_REQUESTED = ".requested"
_LAST_FIT = ".last-fit"  # a folder, with a file for each cache


class Request(NamedTuple):
    time: str
    """It sorts as text."""
    positive: str = ""
    """The class that the command called positive, if any."""


def note_request(runs: Iterable[Run], positive: str | None = None) -> None:
    """The runs of one command get one time. Without `positive`, each keeps the one that it has."""
    time = now()
    for run in runs:
        named = request_of(run).positive if positive is None else positive
        _write(run.path / _REQUESTED, [time, named])


def request_of(run: Run) -> Request:
    return Request(*_read(run.path / _REQUESTED)[:2] or [run.record.created])


def note_last_fit(data: Path, cache: str, ids: Iterable[str]) -> None:
    """Say which runs a fit is to leave, so that older ones are never taken for its result."""
    with suppress(OSError):
        _write(private_folder(data / _LAST_FIT) / cache, [now(), *ids])


def forget_runs(data: Path, ids: Collection[str]) -> None:
    """For runs that the user has removed, and so does not miss."""
    for path in (data / _LAST_FIT).glob("*"):
        _write(path, [line for line in _read(path) if line not in ids])


def missing_from_last_fit(data: Path, runs: Sequence[Run], cache: str | None) -> list[str]:
    """The ids that a fit was to leave, and that are not among these runs.

    That is the last fit on each of their caches, and unless `cache` chose them, the last of all.
    """
    notes = {path.name: _read(path) for path in (data / _LAST_FIT).glob("*")}
    caches = {run.cache.name for run in runs}
    if notes and cache is None:
        caches.add(max(notes, key=notes.__getitem__))  # each starts with its time
    expected = {id_ for name in caches for id_ in notes.get(name, [])[1:]}
    return sorted(expected - {run.id for run in runs})


def _write(path: Path, lines: Sequence[str]) -> None:
    with suppress(OSError):
        path.touch(0o600)
        path.write_text("\n".join(lines), encoding="utf-8")


def _read(path: Path) -> list[str]:
    try:
        return path.read_text(encoding="utf-8", errors="replace").splitlines()
    except OSError:
        return []
