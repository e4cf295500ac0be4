"""Which stored runs a command works on. One damaged run never blocks the others.

So that older runs are never taken for its result, `fit` leaves notes of what it was last asked for.
They have no checksum. A read-only folder goes without them, and still answers a fit.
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
    """It sorts as text."""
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
    """Sentences on runs that should be among these, which are all the intact ones of `cache`."""
    present, sentences = {run.id for run in runs}, []
    damaged = [
        id_
        for id_, path in run_folders(data).items()
        if id_ not in present and not _is_beside_the_point(path, cache)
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
    return FitRequest(*_read_note(run.path / _REQUESTED)[:2] or [run.record.created])


def note_last_fit(data: Path, cache: str, ids: Iterable[str]) -> None:
    """Say which runs a fit is to leave, whether it then trains them, finds them, or fails."""
    with suppress(OSError):
        _write_note(private_folder(data / _LAST_FIT) / cache, [now(), *ids])


def forget_runs(data: Path, ids: Collection[str]) -> None:
    """For runs that the user has removed, and so does not miss."""
    for path in (data / _LAST_FIT).glob("*"):
        _write_note(path, [line for line in _read_note(path) if line not in ids])


def missing_from_last_fit(data: Path, runs: Sequence[Run], cache: str | None) -> list[str]:
    """The ids that a fit was to leave, and that are not among these runs.

    That is the last fit on each of their caches, and unless `cache` chose them, the last of all.
    """
    notes = {path.name: _read_note(path) for path in (data / _LAST_FIT).glob("*")}
    caches = {run.cache.name for run in runs}
    if notes and cache is None:
        caches.add(max(notes, key=notes.__getitem__))  # each starts with its time
    expected = {id_ for name in caches for id_ in notes.get(name, [])[1:]}
    return sorted(expected - {run.id for run in runs})


def _is_of_cache(run: Run, cache: str | None) -> bool:
    return cache is None or cache.casefold() == cache_of(run).casefold()


def _is_beside_the_point(path: Path, cache: str | None) -> bool:
    """Whether a folder holds a copy of another run, or a run of another cache."""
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
