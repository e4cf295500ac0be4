"""Sorting stored runs into comparisons. Runs are pooled only if they differ in nothing but seed."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import numpy as np
import pandas as pd

from aadcache import tables
from aadcache.analysis.comparison import Comparison, Entry, groupings
from aadcache.errors import AadcacheError
from aadcache.metrics.estimates import Estimate
from aadcache.protocol import groups
from aadcache.protocol.options import Value
from aadcache.protocol.settings import SHARED, plain
from aadcache.store.cache import Cache, cache_path
from aadcache.store.cache_state import cache_state, current_digest
from aadcache.store.runs import Run, column_prefix
from aadcache.training.methods import FIRST_IN_TABLES
from aadcache.training.revisions import of_earlier_revision

Item = TypeVar("Item")


def comparisons(
    runs: Sequence[Run], data: Path, by: str | None = None, cut: groups.Rules = None
) -> list[Comparison]:
    digests = {name: current_digest(data, name) for name in {r.cache.name for r in runs}}
    result = []
    for together in _sorted_into(sorted(runs, key=lambda run: (_key(run), _order(run))), _key):
        cache = together[0].cache
        state = cache_state(cache.digest, digests[cache.name])
        for same_rows in _sorted_into(together, lambda run: run.split.test_digest):
            result += [
                _comparison(same_rows, target, state) for target in same_rows[0].task.targets
            ]
    for comparison in result if by else ():
        comparison.by = _bands(comparison, data, by or "", cut)
    if by and all(comparison.by is None for comparison in result):
        raise AadcacheError(f"--by {by} is the attribute itself. Name another column.")
    return sorted(result, key=_current_first)


def _current_first(comparison: Comparison) -> tuple[bool, bool]:
    return comparison.key["cache_state"] != "current", comparison.key["earlier_revision"]


def _key(run: Run) -> tuple:
    cache, task = run.cache, run.task
    revision = of_earlier_revision(run)
    selection = task.protocol, str(task.keep), str(task.cuts), revision, task.split_seed
    return cache.name, cache.digest, task.targets, task.attrs, *selection


def _order(run: Run) -> tuple:
    task, settings = run.task, run.settings
    method = (*FIRST_IN_TABLES, settings.method).index(settings.method), settings.method
    view = task.layer != "embedding", task.layer, not task.standardize
    shared = [getattr(settings, name) for name in SHARED]
    own = [_sortable(run.settings_in_use[name]) for name in run.record.option_defaults]
    return (
        view,
        method,
        settings.sampling != "natural",
        task.validation,
        *shared,
        settings.source,
        *own,
        settings.seed,
    )


def _sortable(value: Value) -> tuple[float, str]:
    """An option may hold numbers, texts and None, which Python will not compare."""
    return (value, "") if isinstance(value, int | float) else (np.inf, str(value))


def _sorted_into(items: Iterable[Item], key: Callable[[Item], Hashable]) -> list[list[Item]]:
    lots = defaultdict(list)
    for item in items:
        lots[key(item)].append(item)
    return list(lots.values())


def _comparison(runs: Sequence[Run], target: str, state: str) -> Comparison:
    first = runs[0]
    task = first.task
    prefix = column_prefix(task.targets, target)
    classes = pd.Index(first.record.categories[target], dtype=object)

    def side(run: Run, name: str) -> tuple[pd.DataFrame, pd.Series]:
        rows = run.predictions()
        rows = rows[rows["split"] == name].reset_index(drop=True)
        for attr in run.record.reported:
            rows[attr] = _categories(rows[attr], run.record.categories[attr])
        return rows, _categories(rows[f"{prefix}truth"], classes)

    entries = []
    for same_split in _sorted_into(runs, lambda run: run.split.digest):
        tested = same_split[0].predictions(["split"])["split"].to_numpy() == "test"
        validation = None if tested.all() else groupings(*side(same_split[0], "val"), task.attrs)[0]
        for same_setting in _sorted_into(same_split, _setting):
            seeds = _each_seed_once(same_setting)
            columns = [run.predictions([f"{prefix}prediction"]).iloc[:, 0] for run in seeds]
            codes = np.array([classes.get_indexer(column) for column in columns])
            entry = Entry(
                label="", predictions=codes[:, tested], runs=seeds, setting=_setting(seeds[0])
            )
            if validation:
                entry.validation_worst_cell = Estimate(validation, codes[:, ~tested]).figures[
                    "worst_cell"
                ]
            entries.append(entry)
    entries.sort(key=lambda entry: _order(entry.runs[0]))
    _name(entries)
    _put_forward(entries)
    _choose_references([entry for entry in entries if entry.put_forward])

    rows, truth = side(first, "test")
    return Comparison(
        target=target,
        family=(_key(first)[:-1], target),
        key={
            "cache": first.cache.name,
            "cache_digest": first.cache.digest,
            "cache_state": state,
            "earlier_revision": of_earlier_revision(first),
            "target": target,
            "attrs": list(task.attrs),
            "split_seed": task.split_seed,
        },
        rows=rows,
        groupings=groupings(rows, truth, task.attrs, first.record.reported),
        entries=entries,
    )


def _each_seed_once(runs: Sequence[Run]) -> list[Run]:
    """Two runs of one setting and seed are one result, which must not pass for two seeds."""
    return list({run.settings.seed: run for run in runs}.values())


def _categories(values: pd.Series, names: Sequence[str]) -> pd.Series:
    index = pd.Index(names, dtype=object)
    return pd.Series(pd.Categorical.from_codes(index.get_indexer(values), index), name=values.name)


def _setting(run: Run) -> Hashable:
    return (
        str(replace(run.task, split_seed=0)),
        replace(run.settings, seed=0),
        run.record.revision,
    )


def _name(entries: Sequence[Entry]) -> None:
    """Label each model by its method, and by whatever varies among the models."""

    def traits(run: Run) -> dict[str, str]:
        task, settings = run.task, run.settings
        own = {}
        for name, value in run.settings_in_use.items():
            is_shared = name in run.record.uses
            label = (SHARED[name].about.label if is_shared else None) or name
            own[name if is_shared else f"{name} of {settings.method}"] = f"{label}={plain(value)}"
        if "sampling" in own:
            own["sampling"] = "" if settings.sampling == "groups" else settings.sampling
        return {
            **own,
            f"source of {settings.method}": f"source={settings.source[:6]}",
            "layer": "" if task.layer == "embedding" else task.layer,
            "standardize": "" if task.standardize else "raw",
            "validation": f"val={plain(task.validation)}" if task.validation else "",
            f"revision of {settings.method}": f"rev={run.record.revision}",
        }

    described = [traits(entry.runs[0]) for entry in entries]
    always = {"sampling", "layer", "standardize"}
    for entry, own in zip(entries, described, strict=True):
        varies = [
            n for n in own if n in always or any(d.get(n, own[n]) != own[n] for d in described)
        ]
        entry.label = " ".join(filter(None, [entry.runs[0].settings.method, *map(own.get, varies)]))


def _put_forward(entries: Sequence[Entry]) -> None:
    """Of a method's settings that share validation rows, the best worst cell there goes forward."""

    def contest(entry: Entry) -> Hashable:
        run = entry.runs[0]
        method = run.settings.method, run.settings.source, run.record.revision
        return str(run.task), method, run.settings.sampling

    for rivals in _sorted_into(entries, contest):
        scores = np.array([entry.validation_worst_cell for entry in rivals])
        if np.isfinite(scores).all():
            for index, entry in enumerate(rivals):
                entry.put_forward = index == int(scores.argmax())


def _choose_references(entries: Sequence[Entry]) -> None:
    """Compare with plain training on the same features if there is any, else with the first."""
    for alike in _sorted_into(
        entries, lambda e: (e.runs[0].task.layer, e.runs[0].task.standardize)
    ):
        baselines = [entry for entry in alike if entry.runs[0].settings.method == "traditional"]
        for index, entry in enumerate(alike):
            earlier = [b for b in baselines or alike[:1] if b in alike[:index]]
            # One for each sampling: the nearest in λ, which scales the learning rate.
            entry.references = [
                min(
                    same,
                    key=lambda b: abs(b.runs[0].settings.lambda_ - entry.runs[0].settings.lambda_),
                )
                for same in _sorted_into(earlier, lambda b: b.runs[0].settings.sampling)
            ]
        if len(alike) == 1 and alike[0] is not entries[0]:
            alike[0].references = [entries[0]]


def _bands(comparison: Comparison, data: Path, by: str, cut: groups.Rules) -> pd.Series | None:
    """The column that `--by` names, from the predictions or else from the cache."""
    run, rows = comparison.entries[0].runs[0], comparison.rows
    stored = {name: name for name in run.record.reported} | {n: f"{n}.value" for n in run.task.cuts}
    labels = pd.DataFrame({n: rows[c].astype(object).fillna("") for n, c in stored.items()})
    if (
        by.casefold() not in map(str.casefold, stored)
        and comparison.key["cache_state"] == "current"
    ):
        with Cache(cache_path(data, comparison.key["cache"])) as cache:
            labels = cache.labels.drop_duplicates("file").set_index("file").loc[rows["file"]]
    by = tables.column(labels, by)
    cuts = groups.parse_cuts(cut, labels)
    if set(cuts) - {by}:
        raise AadcacheError(f"In a report, --cut applies to the column of --by, which is {by}.")
    if not cuts and run.task.attrs == (by,):
        return None  # within one of its own groups, there is no gap between groups
    if not cuts and by in run.record.reported:
        return rows[by]
    bands = groups.grouped(labels[by], cuts.get(by, run.task.cuts.get(by)))
    groups.check_attribute(by, bands)
    return pd.Series(bands, name=by)
