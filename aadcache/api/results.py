"""`report`, `probe`, `runs` and `remove`: the commands on stored runs."""

from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

import pandas as pd

from aadcache.api import PathLike, as_list
from aadcache.errors import AadcacheError, one_of
from aadcache.progress import progress
from aadcache.protocol.groups import Rules
from aadcache.reporting.from_runs import comparisons
from aadcache.reporting.report import Report
from aadcache.store.cache import open_cache
from aadcache.store.cache_state import cache_state, current_digest
from aadcache.store.files import data_folder
from aadcache.store.runs import Run, find_folder, remove_run, run_folders
from aadcache.training.revisions import of_earlier_revision
from aadcache.workers import usable_cores

Runs = PathLike | Sequence[PathLike] | None
"""Unique prefixes of run ids, or runs' folders."""


def report(
    runs: Runs = None,
    *,
    cache: str | None = None,
    by: str | None = None,
    cut: Rules = None,
    faces: bool = False,
    data: PathLike | None = None,
) -> Report:
    """Report on these runs, or on all of a cache, or on all there are.

    `by` shows the gap within bands of a column, which `cut` can redraw.
    """
    folder = data_folder(data)
    if cut and not by:
        raise AadcacheError("In a report, --cut draws the bands of --by. Give that too.")
    return Report(comparisons(_select(folder, runs, cache), folder, by, cut), faces=faces)


def probe(
    runs: Runs = None,
    *,
    cache: str | None = None,
    jobs: int | None = None,
    data: PathLike | None = None,
) -> Report:
    """Measure how well the attribute can still be read, and store that with each run.

    Of these runs, or of all, it takes the first seed of each setting that is put forward.
    """
    folder = data_folder(data)
    selected = _select(folder, runs, cache)
    found = comparisons(selected, folder)
    current = [comparison for comparison in found if comparison.key["cache_state"] == "current"]
    _probe_missing(
        as_list(entry.runs[0] for c in current or found for entry in c.shown), folder, jobs
    )
    return Report(found)


def _probe_missing(runs: Sequence[Run], folder: Path, jobs: int | None) -> None:
    def task(run: Run) -> tuple[str, str, str]:
        return run.config["cache"]["name"], run.config["cache"]["digest"], str(run.task)

    missing = sorted((run for run in runs if run.probe() is None), key=task)
    if not missing:
        return
    from aadcache.training.probes import probe_runs

    with progress(len(missing), "probes") as advance:
        for (name, digest, _), group in groupby(missing, task):
            together = list(group)
            with open_cache(folder, name) as cache:
                if cache.digest != digest:
                    raise AadcacheError(
                        f"The cache '{name}' has changed since run {together[0].id}. Fit it again."
                    )
                results = probe_runs(cache, together, usable_cores(jobs))
                for run, result in zip(together, results, strict=True):
                    run.save_probe(result)
                    advance(1)


def list_runs(
    *,
    cache: str | None = None,
    method: str | None = None,
    attr: str | None = None,
    stale: bool = False,
    data: PathLike | None = None,
) -> pd.DataFrame:
    """A row for each stored run that passes the filters, oldest first.

    `stale` keeps the runs whose cache has changed or gone.
    """
    folder = data_folder(data)
    runs = [Run.load(path) for path in run_folders(folder).values()]
    digests = {
        name: current_digest(folder, name) for name in {r.config["cache"]["name"] for r in runs}
    }
    records = []
    for run in sorted(runs, key=lambda run: (run.config["created"], str(run.settings))):
        record = run.describe()
        state = cache_state(run.config["cache"]["digest"], digests[record["cache"]])
        named = cache in (None, record["cache"]) and method in (None, record["method"])
        if named and attr in (None, *record["attrs"]) and not (stale and state == "current"):
            record["cache_state"] = state
            record["earlier_revision"] = of_earlier_revision(run)
            record["created"] = run.config["created"]
            records.append(record)
    return pd.DataFrame(records, columns=None if records else ["id"])


def remove_runs(runs: str | Sequence[str], *, data: PathLike | None = None) -> list[str]:
    """Delete runs from the data folder, and return their ids. A wrong name deletes nothing."""
    folder = data_folder(data)
    ids = {path.resolve(): id_ for id_, path in run_folders(folder).items()}
    paths = as_list(find_folder(folder, name).resolve() for name in as_list(runs))
    if outside := [path for path in paths if path not in ids]:
        raise AadcacheError(f"{outside[0]} is not in {folder / 'runs'}, so it is left alone.")
    for path in paths:
        remove_run(folder, ids[path])
    return [ids[path] for path in paths]


def _select(folder: Path, runs: Runs, cache: str | None) -> list[Run]:
    paths = (
        as_list(find_folder(folder, name) for name in as_list(runs)) or run_folders(folder).values()
    )
    loaded = list({run.id: run for run in map(Run.load, paths)}.values())
    if not loaded:
        raise AadcacheError(f"There are no runs in {folder / 'runs'}. Start with `aadcache fit`.")
    if cache is None:
        return loaded
    cache = one_of(
        "cache among the runs", cache, sorted({run.config["cache"]["name"] for run in loaded})
    )
    return [run for run in loaded if run.config["cache"]["name"] == cache]
