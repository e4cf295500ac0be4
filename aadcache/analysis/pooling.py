"""Which runs belong together, and in which order.

Runs are compared only if they share their test rows. They are pooled into one model only if they
differ in nothing but their seed.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np

from aadcache.protocol.options import Value
from aadcache.protocol.settings import SHARED
from aadcache.store.runs import Run
from aadcache.training.methods import FIRST_IN_TABLES
from aadcache.training.revisions import of_earlier_revision

Item = TypeVar("Item")


class Family(NamedTuple):
    """What runs must share to be on the same problem. Its splits may differ."""

    cache: str
    cache_digest: str
    targets: tuple[str, ...]
    attrs: tuple[str, ...]
    protocol: str
    keep: str
    cuts: str
    recodes: str
    earlier_revision: bool


def group_by(items: Iterable[Item], key: Callable[[Item], Hashable]) -> list[list[Item]]:
    """The items with equal keys, in the order in which each key first occurs."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def family_of(run: Run) -> Family:
    return Family(
        cache=run.cache.name,
        cache_digest=run.cache.digest,
        targets=run.task.targets,
        attrs=run.task.attrs,
        protocol=run.task.protocol,
        keep=str(run.task.keep),
        cuts=str(run.task.cuts),
        recodes=str(run.task.recodes),
        earlier_revision=of_earlier_revision(run),
    )


def by_test_rows(runs: Iterable[Run]) -> list[list[Run]]:
    """The sets of runs that can be compared, each in the order of a report's tables."""

    def split_of(run: Run) -> tuple[Family, int]:
        return family_of(run), run.task.split_seed

    ordered = sorted(runs, key=lambda run: (split_of(run), table_order(run)))
    return group_by(ordered, lambda run: (split_of(run), run.split.test_digest))


def by_training_rows(runs: Iterable[Run]) -> list[list[Run]]:
    def rows_of(run: Run) -> Hashable:
        return family_of(run), run.task.split_seed, run.split.digest, run.task.layer

    return group_by(runs, rows_of)


def by_setting(runs: Sequence[Run]) -> list[list[Run]]:
    """The seeds of each setting. Two runs of one setting and seed count as one result."""
    pools = []
    for same_setting in group_by(runs, setting_of):
        run_of_seed = {run.settings.seed: run for run in same_setting}
        pools.append(list(run_of_seed.values()))
    return pools


def setting_of(run: Run) -> Hashable:
    """All that decides how a run was trained, except for its seed and its split."""
    task = replace(run.task, split_seed=0)
    settings = replace(run.settings, seed=0)
    return str(task), str(settings), run.record.revision


def table_order(run: Run) -> tuple:
    """A sort key: by skew and labels, features, method and setting, with plain training first."""
    task, settings = run.task, run.settings
    features = (task.layer != "embedding", task.layer, not task.standardize)
    shared = [_sortable(getattr(settings, name)) for name in SHARED]
    options = [_sortable(run.settings_in_use[name]) for name in run.record.option_defaults]
    labels = np.inf if task.labelled is None else task.labelled
    return (
        task.skew or 0,
        -labels,
        features,
        _method_order(settings.method),
        settings.sampling != "natural",
        task.validation,
        *shared,
        settings.source,
        *options,
        settings.operating_point,
        settings.positive,
        settings.seed,
    )


def _method_order(method: str) -> tuple[int, str]:
    if method in FIRST_IN_TABLES:
        return FIRST_IN_TABLES.index(method), method
    return len(FIRST_IN_TABLES), method


def _sortable(value: Value) -> tuple[float, str]:
    """An option may hold numbers, texts and None, which Python will not compare."""
    if isinstance(value, int | float):
        return value, ""
    return np.inf, str(value)
