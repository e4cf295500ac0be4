"""Which stored runs a command works on. One damaged run never blocks the others."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from aadcache.errors import AadcacheError, listing, one_of
from aadcache.progress import log
from aadcache.store.requests import missing_from_last_fit
from aadcache.store.run_folders import find_folders, run_folders
from aadcache.store.runs import Run

LAST_FIT_IS_MISSING = (
    "The last fit failed or is unfinished, or one of its runs is damaged or gone. "
    "Fit again, or name the run that you mean."
)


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
        is_of_cache = cache is None or cache.casefold() == cache_of(run).casefold()
        if names or is_of_cache:  # damage to any other run does not matter here
            run.verify(model=with_model)
        return run

    if names:
        runs = _each_once(map(load, find_folders(data, names)))
        _check_all_of_cache(runs, cache)
        return runs
    runs = readable_runs(data, load)
    if not runs:
        raise AadcacheError(f"There are no runs in {data / 'runs'}. Start with `aadcache fit`.")
    return runs_of_cache(runs, cache)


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


def _is_beside_the_point(path: Path, cache: str | None) -> bool:
    """Whether a folder holds a copy of another run, or a run of another cache."""
    try:
        run = Run.load(path)
    except (AadcacheError, OSError):
        return not path.exists()
    is_of_other_cache = cache is not None and cache.casefold() != cache_of(run).casefold()
    return is_of_other_cache or not path.name.endswith(run.id)


def _check_all_of_cache(runs: Sequence[Run], cache: str | None) -> None:
    wanted = set(runs_of_cache(runs, cache))
    for run in runs:
        if run not in wanted:
            raise AadcacheError(
                f"Run {run.id} is of the cache '{cache_of(run)}', not '{cache}'. "
                "Leave out that run, or --cache."
            )


def _each_once(runs: Iterable[Run]) -> list[Run]:
    return list({run.id: run for run in runs}.values())
