"""`runs` and `remove`."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from aadcache.analysis.frames import describe_run
from aadcache.analysis.sources.from_runs import selected_model
from aadcache.api import PathLike, as_list, refusing_lists
from aadcache.errors import AadcacheError, listing, one_of
from aadcache.progress import log
from aadcache.protocol.operating_points import parse_operating_points
from aadcache.store.cache import STALE, cache_names, cache_state, current_digest
from aadcache.store.files import data_folder
from aadcache.store.runs import Run, find_folders, foreign_files, remove_run, run_folders
from aadcache.store.selection import (
    LAST_FIT_IS_MISSING,
    cache_of,
    forget_runs,
    missing_from_last_fit,
    readable_runs,
)
from aadcache.training.methods import METHODS, of_earlier_revision


@refusing_lists
def list_runs(
    *,
    cache: str | None = None,
    method: str | None = None,
    attr: str | None = None,
    target: str | None = None,
    operating_point: str | None = None,
    selected: bool = False,
    stale: bool = False,
    data: PathLike | None = None,
) -> pd.DataFrame:
    """List the stored runs.

    Args:
        cache: Keep only this cache's runs.
        method: Keep only this method's runs.
        attr: Keep only the runs that were trained against this attribute.
        target: Keep only the runs that predict this column.
        operating_point: Keep only the runs at this point, such as `"fpr=0.01"` or `"own"`.
        selected: Of the runs that are left, keep only the one that a report would open with: the
            first seed of the last fit's selected model.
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
    runs = readable_runs(folder)
    # Names are matched whatever their case. An unknown name is refused as a mistake.
    methods = sorted({*METHODS, *(run.settings.method for run in runs)})
    attrs = sorted({name for run in runs for name in (*run.task.attrs, *run.record.reported)})
    if cache is not None:
        cache = one_of("cache", cache, sorted({*cache_names(folder), *map(cache_of, runs)}))
        runs = [run for run in runs if cache_of(run) == cache]
    if selected and missing_from_last_fit(folder, runs, cache):
        raise AadcacheError(LAST_FIT_IS_MISSING)
    if method is not None:
        method = one_of("method", method, methods)
        runs = [run for run in runs if run.settings.method == method]
    if attr is not None and attrs:
        attr = one_of("attribute among the runs", attr, attrs)
        runs = [run for run in runs if attr in run.task.attrs]
    if target is not None and runs:
        targets = sorted({name for run in runs for name in run.task.targets})
        target = one_of("target among the runs", target, targets)
        runs = [run for run in runs if target in run.task.targets]
    if operating_point is not None:
        wanted = [str(point or "") for point in parse_operating_points(operating_point)]
        runs = [run for run in runs if run.settings.operating_point in wanted]
    if selected:
        runs = [selected_model(runs, folder).run]
    table = _described(runs, folder)
    return _only_stale(table) if stale and runs else table


def _described(runs: Sequence[Run], folder: Path) -> pd.DataFrame:
    digests = {name: current_digest(folder, name) for name in set(map(cache_of, runs))}
    records = []
    for run in sorted(runs, key=lambda run: (run.record.created, str(run.settings))):
        record = describe_run(run)
        record["cache_state"] = cache_state(run.cache.digest, digests[cache_of(run)])
        record["earlier_revision"] = of_earlier_revision(run)
        record["created"] = run.record.created
        records.append(record)
    return pd.DataFrame(records, columns=None if records else ["id"])


def _only_stale(table: pd.DataFrame) -> pd.DataFrame:
    for name in sorted(set(table["cache"][table["cache_state"] == "unreadable"])):
        log.warning(
            f"The cache '{name}' cannot be read, so its runs do not count as stale. "
            f"See `aadcache info {name}`."
        )
    return table[table["cache_state"].isin(STALE)].reset_index(drop=True)


@refusing_lists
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
    paths = as_list(path.resolve() for path in find_folders(folder, as_list(runs)))
    for path in paths:
        if path not in ids:
            raise AadcacheError(
                f"{path} is not one of the runs in {folder / 'runs'}, so it is left alone."
            )
        if foreign := foreign_files(path):
            raise AadcacheError(
                f"{path} holds {listing(file.name for file in foreign)}, which is no part of a "
                "run. Move or delete that first."
            )
    removed = [ids[path] for path in paths]
    for id_ in removed:
        remove_run(folder, id_)
    forget_runs(folder, removed)
    return removed
