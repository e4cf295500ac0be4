"""Which runs make one model, and how models are ordered and labelled in a report's tables.

Runs are compared only if they share their test rows. They are pooled into one model only if they
differ in nothing but their seed. A run's `task` says what it learns, and from which rows.
A label is the method followed by some *traits*: settings as text, as in `aad λ=2 skew=0.9`.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from aadcache.analysis.comparison import Entry
from aadcache.protocol.settings import SHARED, Value, plain
from aadcache.store.runs import Run
from aadcache.training.methods import FIRST_IN_TABLES, ORIGINAL_METHOD, of_earlier_revision

Item = TypeVar("Item")

_ALWAYS_NAMED = {
    "sampling",
    "layer",
    "standardize",
    "skew",
    "labelled",
    "descriptions",
    "operating_point",
}
"""These traits are in a label even if all models share them. Their defaults have no text."""
_DISTINCTIONS: tuple[Callable[[Run], str], ...] = (
    lambda run: f"from {run.cache.name}",
    lambda run: f"split {run.task.split_seed}",
    lambda run: f"as {' / '.join(run.task.descriptions.values())}",
    lambda run: f"of {run.record.created[:10]}",
    lambda run: run.id[:6],
)
"""What may tell apart two models of one method and setting, the most telling first."""


def group_by(items: Iterable[Item], key: Callable[[Item], Hashable]) -> list[list[Item]]:
    """The items with equal keys, in the order in which each key first occurs."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def family_of(run: Run) -> tuple:
    """What runs must share to be on the same problem. Their splits may differ."""
    task = run.task
    problem = (task.targets, task.attrs, task.protocol)
    rules = (str(task.keep), str(task.cuts), str(task.recodes))
    return run.cache.name, run.cache.digest, problem, rules, of_earlier_revision(run)


def by_test_rows(runs: Iterable[Run]) -> list[list[Run]]:
    """The sets of runs that can be compared, each in the order of a report's tables."""

    def split_of(run: Run) -> tuple:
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
    return (
        task.skew or 0,
        -count_labelled(run),
        settings.method != ORIGINAL_METHOD,
        features,
        [*FIRST_IN_TABLES, settings.method].index(settings.method),  # other methods come last
        settings.method,
        settings.sampling != "natural",
        task.validation,
        *shared,
        settings.source,
        *options,
        settings.operating_point,
        settings.positive,
        settings.seed,
    )


def count_labelled(run: Run) -> float:
    """How many training rows kept their attribute. Without --labelled, that is any number."""
    return np.inf if run.task.labelled is None else run.task.labelled


def _sortable(value: Value) -> tuple[float, str]:
    """An option may hold numbers, texts and None, which Python will not compare."""
    if isinstance(value, int | float):
        return value, ""
    return np.inf, str(value)


def label_entries(entries: Sequence[Entry]) -> None:
    """Label each model by its method, and by as much else as it takes to make labels unique."""
    for entry, label in _names(entries, _varying(entries) | _ALWAYS_NAMED).items():
        entry.label = label
    for distinction in _DISTINCTIONS:
        for namesakes in group_by(entries, lambda entry: entry.label):
            if len({distinction(entry.run) for entry in namesakes}) > 1:
                for entry in namesakes:
                    entry.label += f" {distinction(entry.run)}"


def series_names(point_of: Mapping[Entry, Hashable], trait: str) -> dict[Entry, str]:
    """Names under which a method can be followed from one point to the next, as `trait` changes.

    Each point may have another best setting. So settings are named only for a method that
    has several at one point.
    """
    entries = list(point_of)
    names = _names(entries, _ALWAYS_NAMED - {trait})
    for series in group_by(entries, names.__getitem__):
        if len({point_of[entry] for entry in series}) < len(series):
            names |= _names(series, (_varying(series) | _ALWAYS_NAMED) - {trait})
    return names


def _varying(entries: Sequence[Entry]) -> set[str]:
    texts_of_trait = defaultdict(set)
    for entry in entries:
        for name, text in _traits(entry.run).items():
            texts_of_trait[name].add(text)
    return {name for name, texts in texts_of_trait.items() if len(texts) > 1}


def _names(entries: Sequence[Entry], named: set[str]) -> dict[Entry, str]:
    names = {}
    for entry in entries:
        texts = [text for name, text in _traits(entry.run).items() if text and name in named]
        names[entry] = " ".join([entry.run.settings.method, *texts])
    return names


def _traits(run: Run) -> dict[str, str]:
    """The text for each trait of a run, by the trait's name. A label omits one that is "".

    A trait that belongs to one method has that method in its name, so that it is compared only
    among that method's runs.
    """
    task, settings = run.task, run.settings
    traits = {}
    for name, value in run.settings_in_use.items():
        if value is None and name in run.record.uses:  # it was chosen from the training rows
            traits[name] = ""
        elif name in run.record.uses:
            traits[name] = f"{SHARED[name].about.label or name}={plain(value)}"
        else:
            traits[f"{name} of {settings.method}"] = f"{name}={plain(value)}"
    if "sampling" in traits:
        traits["sampling"] = "" if settings.sampling == "groups" else settings.sampling
    if "recipe" in traits:
        traits["recipe"] = "paper-recipe" if settings.recipe == "paper" else ""
        if settings.recipe == "paper" and not settings.weight_decay:
            traits["weight_decay"] = ""
    traits[f"source of {settings.method}"] = f"source={settings.source[:6]}"
    is_usual_layer = task.layer == "embedding" or settings.method == ORIGINAL_METHOD
    traits["layer"] = "" if is_usual_layer else task.layer
    traits["standardize"] = "" if task.standardize else "raw"
    traits["validation"] = f"val={plain(task.validation)}" if task.validation else ""
    traits[f"revision of {settings.method}"] = f"rev={run.record.revision}"
    traits["skew"] = "" if task.skew is None else f"skew={plain(task.skew)}"
    traits["labelled"] = "" if task.labelled is None else f"labelled={task.labelled}"
    traits["descriptions"] = "described" if task.descriptions else ""
    traits["operating_point"] = f"at {settings.operating_point}" if settings.operating_point else ""
    if settings.positive:
        traits["positive"] = f"for {settings.positive}"
    return traits
