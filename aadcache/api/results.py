"""`report`, `probe`, `runs` and `remove`: the commands on stored runs."""

from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import pandas as pd

from aadcache.analysis.from_runs import comparisons
from aadcache.analysis.requirements import Requirement, parse_requirements
from aadcache.api import PathLike, as_list
from aadcache.errors import AadcacheError, listing, one_of
from aadcache.progress import log, progress
from aadcache.protocol.groups import Rules
from aadcache.reporting import provenance
from aadcache.reporting.records import describe_run
from aadcache.reporting.report import Report
from aadcache.store.cache import cache_names
from aadcache.store.cache_state import STALE, cache_state, current_digest, open_unchanged
from aadcache.store.files import data_folder
from aadcache.store.run_folders import find_folder, foreign_files, remove_run, run_folders
from aadcache.store.runs import Run
from aadcache.store.selection import cache_of, readable_runs, select_runs
from aadcache.training.lookup import find_methods, method_of
from aadcache.training.method import Method
from aadcache.training.methods import METHODS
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
    require: str | Sequence[str] | None = None,
    data: PathLike | None = None,
) -> Report:
    """Report on stored runs.

    Args:
        runs: Ids of runs, unique prefixes of ids, or runs' folders. By default all runs.
        cache: Report only on this cache's runs.
        by: A column of the labels. The report shows the gap within each of its bands.
        cut: The edges of those bands, as `"age=5,13"` or `{"age": [5, 13]}`.
        faces: Show misclassified photos. Such a report can be rendered only as HTML.
        require: What the lead model must meet, such as `"worst_cell>=80"`, or a list of such
            texts. The report's `requirements` and `passed` have the result.
        data: The data folder. By default the one in AADCACHE_DATA, else `./data`.

    Returns:
        The report, with a section for each cache, target, attribute and set of test rows.

    Example:
        >>> report = aadcache.report(run_id, by="age", cut="age=26")
        >>> report.bands["band"].tolist()[-2:]
        ['all rows', 'same mix of bands']
    """
    folder, names = data_folder(data), as_list(runs)
    check_bands(by, cut)
    requirements = parse_requirements(require)
    selected = select_runs(folder, names, cache)
    while True:
        try:
            return _report(selected, folder, by, cut, faces, requirements)
        except AadcacheError:
            # If some runs were removed meanwhile, go on without them, unless they were named.
            remaining = [run for run in selected if run.path.exists()]
            if names or not remaining or len(remaining) == len(selected):
                raise
            selected = remaining


def _report(
    runs: Sequence[Run],
    folder: Path,
    by: str | None,
    cut: Rules,
    faces: bool,
    requirements: Sequence[Requirement],
) -> Report:
    found = comparisons(runs, folder, by, cut)
    if faces:
        from aadcache.reporting.faces import check_can_be_shown

        check_can_be_shown(found)
    return Report(found, faces=faces, requirements=requirements)


def check_bands(by: str | None, cut: Rules) -> None:
    if cut and not by:
        raise AadcacheError("In a report, --cut draws the bands of --by. Give that too.")


def probe(
    runs: Runs = None,
    *,
    cache: str | None = None,
    method: Any = None,
    jobs: int | None = None,
    data: PathLike | None = None,
) -> Report:
    """Measure how well the attribute can still be read, and store that with each run.

    Args:
        runs: Ids of runs, unique prefixes of ids, or runs' folders. Each of them is probed. By
            default, the first seed of each selected setting is.
        cache: Probe only this cache's runs.
        method: Your own methods, as for `fit`, if some runs were trained with them.
        jobs: The number of cores to use. By default all that are allowed.
        data: The data folder. By default the one in AADCACHE_DATA, else `./data`.

    Returns:
        The report on these runs. Its `probes` table has the results.

    Example:
        >>> aadcache.probe(run_id).probes["attribute"].tolist()
        ['ethnicity']
    """
    folder, names = data_folder(data), as_list(runs)
    selected = select_runs(folder, names, cache, with_model=True)
    own_methods = [] if method is None else find_methods(method)
    sources = {run.settings.source for run in selected} - {""}
    unused = [one.name for one in own_methods if one.source not in sources]
    if unused:
        raise AadcacheError(
            f"No run here is of your own method {listing(unused)} as it is now. "
            "--method only supplies the code for such runs."
        )
    if not any(run.task.attrs for run in selected):
        _check_can_be_probed(selected[0], own_methods)
    if not names:
        return probe_first_seeds(selected, folder, own_methods, jobs)
    for run in selected:
        _check_can_be_probed(run, own_methods)
    _probe_missing(selected, folder, own_methods, jobs)
    return Report(comparisons(selected, folder))


def probe_first_seeds(
    runs: Sequence[Run], folder: Path, own_methods: Sequence[Method], jobs: int | None
) -> Report:
    """Probe the first seed of each selected setting, where its cache is unchanged."""
    found = comparisons(runs, folder)
    current = [comparison for comparison in found if comparison.cache_state == "current"]
    # If no cache is unchanged, try them all: the error then says what became of the cache.
    chosen = current or found
    for comparison in found:
        if comparison not in chosen:
            log.warning(
                f"Not probed, since the state of its cache is {comparison.cache_state}: "
                f"{provenance.title(comparison)}"
            )
    first_seeds = [entry.run for comparison in chosen for entry in comparison.selected]
    possible = []
    for run in dict.fromkeys(first_seeds):  # a run with several targets is in several comparisons
        try:
            _check_can_be_probed(run, own_methods)
        except AadcacheError as problem:
            log.warning(f"Not probed. {problem}")
        else:
            possible.append(run)
    _probe_missing(possible, folder, own_methods, jobs)
    return Report(found)


def _check_can_be_probed(run: Run, own_methods: Sequence[Method]) -> None:
    if not run.task.attrs:
        raise AadcacheError(
            f"Run {run.id} has no attribute, so a probe has nothing to read. Fit with --attr."
        )
    own = run.record.own_method
    if own and own.kind == "module":
        raise AadcacheError(
            f"Run {run.id} is of a module that does not extend aadcache.Aad, "
            "so what its head reads is not known."
        )
    if run.probe() is None:
        method_of(run, own_methods)  # this refuses a user's method whose code was not given


def _probe_missing(
    runs: Sequence[Run], folder: Path, own_methods: Sequence[Method], jobs: int | None
) -> None:
    """Probe the runs that have no results yet. Those of one task share their features."""

    def task(run: Run) -> tuple[str, str, str]:
        return cache_of(run), run.cache.digest, str(run.task)

    cores = usable_cores(jobs)
    missing = sorted((run for run in runs if run.probe() is None), key=task)
    if not missing:
        return
    from aadcache.training.probes import probe_runs

    with progress(len(missing), "probes") as advance:
        for (name, digest, _), group in groupby(missing, task):
            together = list(group)
            with open_unchanged(folder, name, digest) as cache:
                results = probe_runs(cache, together, own_methods, cores)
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
    """List the stored runs.

    Args:
        cache: Keep only this cache's runs.
        method: Keep only this method's runs.
        attr: Keep only the runs that were trained against this attribute.
        stale: Keep only the runs whose cache has changed or gone. A cache that is merely damaged
            or unreadable does not count.
        data: The data folder. By default the one in AADCACHE_DATA, else `./data`.

    Returns:
        A row for each run, oldest first, with its `id`, its settings and its `cache_state`.

    Example:
        >>> aadcache.list_runs(method="linear")["id"].tolist() == [run_id]
        True
    """
    folder = data_folder(data)
    runs = _filtered(readable_runs(folder), folder, cache, method, attr)
    digests = {name: current_digest(folder, name) for name in set(map(cache_of, runs))}
    records = []
    for run in sorted(runs, key=lambda run: (run.record.created, str(run.settings))):
        record = describe_run(run)
        record["cache_state"] = cache_state(run.cache.digest, digests[cache_of(run)])
        record["earlier_revision"] = of_earlier_revision(run)
        record["created"] = run.record.created
        records.append(record)
    if stale:
        records = _only_stale(records)
    if not records:
        return pd.DataFrame(columns=["id"])
    return pd.DataFrame(records)


def _only_stale(records: list[dict[str, Any]]) -> list[dict[str, Any]]:
    unreadable = {record["cache"] for record in records if record["cache_state"] == "unreadable"}
    for name in sorted(unreadable):
        log.warning(
            f"The cache '{name}' cannot be read, so its runs do not count as stale. "
            f"See `aadcache info {name}`."
        )
    return [record for record in records if record["cache_state"] in STALE]


def _filtered(
    runs: list[Run], folder: Path, cache: str | None, method: str | None, attr: str | None
) -> list[Run]:
    """Names are matched whatever their case. An unknown name is refused as a mistake."""
    caches = {*cache_names(folder), *map(cache_of, runs)}
    methods = {*METHODS, *(run.settings.method for run in runs)}
    attrs = {name for run in runs for name in (*run.task.attrs, *run.record.reported)}
    if cache is not None:
        cache = one_of("cache", cache, sorted(caches))
        runs = [run for run in runs if cache_of(run) == cache]
    if method is not None:
        method = one_of("method", method, sorted(methods))
        runs = [run for run in runs if run.settings.method == method]
    if attr is not None and attrs:
        attr = one_of("attribute among the runs", attr, sorted(attrs))
        runs = [run for run in runs if attr in run.task.attrs]
    return runs


def remove_runs(runs: str | Sequence[str], *, data: PathLike | None = None) -> list[str]:
    """Delete runs from the data folder. If one name is wrong, nothing is deleted.

    Args:
        runs: Ids of runs, unique prefixes of ids, or runs' folders.
        data: The data folder. By default the one in AADCACHE_DATA, else `./data`.

    Returns:
        The ids of the deleted runs.

    Example:
        >>> aadcache.remove_runs(run_id) == [run_id]
        True
    """
    folder = data_folder(data)
    ids = {path.resolve(): id_ for id_, path in run_folders(folder).items()}
    paths = as_list(find_folder(folder, name).resolve() for name in as_list(runs))
    for path in paths:
        if path not in ids:
            raise AadcacheError(
                f"{path} is not one of the runs in {folder / 'runs'}, so it is left alone."
            )
        foreign = foreign_files(path)
        if foreign:
            raise AadcacheError(
                f"{path} holds {listing(file.name for file in foreign)}, which is no part of a "
                "run. Move or delete that first."
            )
    for path in paths:
        remove_run(folder, ids[path])
    return [ids[path] for path in paths]
