"""Which stored runs a command works on. One damaged run never blocks the others.

`fit` leaves two kinds of note, so that an older run is never taken for its result:

- `.requested`, in a run's folder, holds the lines of a `FitRequest`;
- `.last-fit/CACHE` holds the time of that cache's last fit, then the ids that it should have made.

Notes have no checksum. Where one cannot be written, the command goes on without it.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from aadcache.errors import AadcacheError, listing, one_of
from aadcache.progress import log
from aadcache.store.files import private_folder
from aadcache.store.records import now
from aadcache.store.runs import Run, find_folders, run_folders

LAST_FIT_IS_MISSING = (
    "The last fit failed or is unfinished, or one of its runs is damaged or gone. "
    "Fit again, or name the run that you mean."
)

_REQUESTED = ".requested"
_LAST_FIT = ".last-fit"  # a folder, with a file for each cache


class FitRequest(NamedTuple):
    time: str
    """When a fit last asked for the run, in ISO format, which sorts as text."""
    positive: str = ""
    """The class that the command called positive, if any."""


def select_runs(
    data: Path,
    names: Sequence[str | Path],
    cache: str | None = None,
    *,
    with_model: bool = False,
) -> list[Run]:
    """The runs that are named, which must all be intact, or else all intact ones of `cache`."""

    def load(path: Path) -> Run:
        run = Run.load(path, data)
        if names or _is_of_cache(run, cache):  # damage to any other run does not matter here
            run.verify(model=with_model)
        return run

    if not names:
        runs = readable_runs(data, load)
        if not runs:
            raise AadcacheError(f"There are no runs in {data / 'runs'}. Start with `aadcache fit`.")
        return runs_of_cache(runs, cache)
    named = {run.id: run for run in map(load, find_folders(data, names))}
    for run in named.values():
        if not _is_of_cache(run, cache):
            raise AadcacheError(
                f"Run {run.id} is of the cache '{cache_of(run)}', not '{cache}'. "
                "Leave out that run, or --cache."
            )
    return list(named.values())


def absent_runs(data: Path, runs: Sequence[Run], cache: str | None) -> list[str]:
    """Sentences on the runs that are damaged or missing. `runs` are all intact ones of `cache`."""
    present, sentences = {run.id for run in runs}, []
    damaged = [
        id_
        for id_, path in run_folders(data).items()
        if id_ not in present and not _is_irrelevant(path, cache)
    ]
    if damaged:
        sentences.append(
            f"Run {listing(damaged, 3)} is damaged, and may be the one that you mean. Fit it "
            f"again, or drop it with `aadcache remove {damaged[0]}`."
        )
    if set(missing_from_last_fit(data, runs, cache)) - set(damaged):
        sentences.append(LAST_FIT_IS_MISSING)
    return sentences


def readable_runs(data: Path, load: Callable[[Path], Run] = Run.load) -> list[Run]:
    """Every run that can be loaded, with a warning for each other one. An error if none can."""
    runs, problems = [], []
    for id_, path in run_folders(data).items():
        try:
            run = load(path)
        except (AadcacheError, OSError) as problem:
            if path.exists():  # otherwise it was removed a moment ago
                problems.append(f"Run {id_} is left out. {problem}")
            continue
        if run.id == id_:  # otherwise it is someone's copy of another run
            runs.append(run)
    if problems and not runs:
        raise AadcacheError("\n".join(problems))
    for message in problems:
        log.warning(message)
    return runs


def cache_of(run: Run) -> str:
    return run.cache.name


def runs_of_cache(runs: Sequence[Run], cache: str | None) -> list[Run]:
    if cache is None:
        return list(runs)
    cache = one_of("cache among the runs", cache, sorted(set(map(cache_of, runs))))
    return [run for run in runs if cache_of(run) == cache]


def note_request(runs: Iterable[Run], positive: str | None = None) -> None:
    """The runs of one command get one time. Without `positive`, each keeps the one that it has."""
    time = now()
    for run in runs:
        named = request_of(run).positive if positive is None else positive
        _write_note(run.path / _REQUESTED, [time, named])


def request_of(run: Run) -> FitRequest:
    lines = _read_note(run.path / _REQUESTED)
    return FitRequest(*lines[:2]) if lines else FitRequest(run.record.created)


def note_last_fit(data: Path, cache: str, ids: Iterable[str]) -> None:
    """Note which runs a fit should end with, whether it then trains them, finds them, or fails."""
    with suppress(OSError):
        _write_note(private_folder(data / _LAST_FIT) / cache, [now(), *ids])


def forget_runs(data: Path, ids: Collection[str]) -> None:
    """Take removed runs out of the last fits' notes, so that they do not count as missing."""
    for path in (data / _LAST_FIT).glob("*"):
        _write_note(path, [line for line in _read_note(path) if line not in ids])


def missing_from_last_fit(data: Path, runs: Sequence[Run], cache: str | None) -> list[str]:
    """The ids that a last fit should have made, and that are not among these runs.

    The last fit on each of the runs' caches counts. Without `cache`, so does the latest fit of all.
    """
    notes = {path.name: _read_note(path) for path in (data / _LAST_FIT).glob("*")}
    caches = {run.cache.name for run in runs}
    if notes and cache is None:
        caches.add(max(notes, key=notes.__getitem__))  # each starts with its time
    expected = {id_ for name in caches for id_ in notes.get(name, [])[1:]}  # after the time
    return sorted(expected - {run.id for run in runs})


def _is_of_cache(run: Run, cache: str | None) -> bool:
    return cache is None or cache.casefold() == cache_of(run).casefold()


def _is_irrelevant(path: Path, cache: str | None) -> bool:
    """Whether a folder is gone, or holds a copy of another run or a run of another cache."""
    try:
        run = Run.load(path)
    except (AadcacheError, OSError):
        return not path.exists()
    return not _is_of_cache(run, cache) or not path.name.endswith(run.id)


def _write_note(path: Path, lines: Sequence[str]) -> None:
    with suppress(OSError):
        path.touch(0o600)
        path.write_text("\n".join(lines), encoding="utf-8")


def _read_note(path: Path) -> list[str]:
    try:
        return path.read_text(encoding="utf-8", errors="replace").splitlines()
    except OSError:
        return []
