"""Planning a sweep: from the values given for settings to trials, runs and stacks to train."""

import math
import random
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from aadcache.datasets import dataset
from aadcache.errors import AadcacheError, listing
from aadcache.protocol.experiment import Experiment, prepare
from aadcache.protocol.groups import MAX_RUNS
from aadcache.protocol.operating_points import OperatingPoint
from aadcache.protocol.settings import (
    CHOSEN_FROM_THE_ROWS,
    SHARED,
    Option,
    Settings,
    Task,
    Value,
    flag,
)
from aadcache.store.cache import Cache
from aadcache.store.records import run_id
from aadcache.training.methods import Method

Given = Mapping[str, Sequence[Any]]
"""For each setting that the user names, the values to sweep over."""


class PlannedRun(NamedTuple):
    id: str
    task: Task
    method: Method
    settings: Settings


class PlannedModel(NamedTuple):
    """One model to train, and the runs that are wanted of it: one for each operating point."""

    run: PlannedRun
    """At its method's own rule."""
    wanted: dict[str, Settings]
    """By run id."""


class Stack(NamedTuple):
    """Models of one task and method that are trained together. A worker is sent only this."""

    data: Path
    cache: Path
    cache_digest: str
    task: Task
    method: Method
    models: Sequence[PlannedModel]


class _Capacity(NamedTuple):
    """What one stack may hold, so that it fits the processor's cache or the GPU's memory."""

    runs: int
    features: int
    """The number of runs times the features' width."""


_ON_CPU = _Capacity(runs=16, features=2**12)
_ON_CUDA = _Capacity(runs=256, features=2**19)
_BY_RUN = ("lambda_", "lr", "sampling", "weight_decay", "seed")
"""The settings that the gradient loop keeps apart for each run of a stack."""


def plan_run(cache: Cache, task: Task, method: Method, settings: Settings) -> PlannedRun:
    id_ = run_id(cache.name, cache.digest, task, settings, method.revision)
    return PlannedRun(id_, task, method, settings)


def experiment_of(cache: Cache, task: Task) -> Experiment:
    return prepare(cache.labels, task, dataset(cache.dataset).protocol)


def plan_stacks(
    data: Path, cache: Cache, models: Sequence[PlannedModel], device: str, workers: int
) -> list[Stack]:
    """Stacks of even size, and of each kind a number that keeps all the workers busy."""
    alike = defaultdict(list)
    for model in models:
        alike[_what_a_stack_shares(model.run)].append(model)

    capacity = _ON_CUDA if device.startswith("cuda") else _ON_CPU
    whereabouts = data.absolute(), cache.path.absolute(), cache.digest
    stacks = []
    for together in alike.values():
        _, task, method, _ = together[0].run
        fitting = max(min(capacity.runs, capacity.features // cache.widths[task.layer]), 1)
        size = fitting if method.stacks else 1
        rounds = math.ceil(len(together) / (size * workers))
        count = min(rounds * workers, len(together))
        for first in range(count):
            stacks.append(Stack(*whereabouts, task, method, together[first::count]))
    return stacks


def _what_a_stack_shares(run: PlannedRun) -> str:
    shared = {name: value for name, value in vars(run.settings).items() if name not in _BY_RUN}
    return repr((run.task, shared))


class Trial(NamedTuple):
    """A method at one setting and seed. With a task, this makes a run."""

    method: Method
    settings: Settings


def trials(
    methods: Sequence[Method],
    given: Given,
    *,
    defaults: Mapping[str, Value],
    seeds: int = 1,
    tune: int | None = None,
    splits: int = 1,
) -> list[Trial]:
    """Every method with every combination of the settings that it has, for every seed.

    `defaults` are the data set's own, for shared settings. `tune` is how many settings to try
    from each method's search space.
    """
    sizes = [len(methods), seeds, splits, 1 if tune is None else tune, *map(len, given.values())]
    if min(sizes) < 1:
        raise AadcacheError(
            "--seeds, --splits and --tune must be at least 1, and no list may be empty."
        )
    if (count := math.prod(sizes)) > MAX_RUNS:
        raise AadcacheError(f"That is {count:,} runs, and the limit for one sweep is {MAX_RUNS:,}.")

    # A built-in method's own options take PyTorch to find, so they are looked up only if needed.
    needs_own = tune is not None or bool(given.keys() - SHARED.keys())
    options = [_options(method, with_own=needs_own or bool(method.source)) for method in methods]
    _check_all_are_used(given, methods, options)
    spaces = [_search_space(of_method, given) for of_method in options]
    if "paper" in given.get("recipe", [defaults.get("recipe")]):
        for method, space in zip(methods, spaces, strict=True):
            if "recipe" in method.uses:
                space.pop("weight_decay", None)  # its values are for AdamW, and would stall SGD
    if tune is not None and not any(spaces):
        names = listing(method.name for method in methods)
        raise AadcacheError(f"--tune has nothing to search for {names}. Leave it out.")

    result = []
    for method, of_method, space in zip(methods, options, spaces, strict=True):
        fixed = {name: value for name, value in defaults.items() if name in method.uses}
        starts = _sample(space, of_method, fixed, tune or 1)
        for start, chosen in product(starts, _combinations(given, of_method)):
            settings = _settings(method, of_method, {**start, **chosen})
            for seed in range(seeds if "seed" in method.uses else 1):
                result.append(Trial(method, replace(settings, seed=seed)))
    return list({repr(trial.settings): trial for trial in result}.values())


def at_operating_points(
    sweep: Sequence[Trial], points: Sequence[OperatingPoint | None], positive: str
) -> list[Trial]:
    """Every trial at every point. None stands for the method's own rule."""
    result = []
    for trial, point in product(sweep, points):
        settings = trial.settings
        if point is not None:
            about = positive if point.needs_positive else ""
            settings = replace(settings, operating_point=str(point), positive=about)
        result.append(Trial(trial.method, settings))
    return result


def settings_compete(sweep: Sequence[Trial]) -> bool:
    """Whether some method has several settings, of which one must be chosen."""
    settings = {repr(replace(trial.settings, seed=0)) for trial in sweep}
    return len(settings) > len({(trial.method.name, trial.method.source) for trial in sweep})


def _options(method: Method, *, with_own: bool) -> dict[str, Option]:
    shared = {name: option for name, option in SHARED.items() if name in method.uses}
    return shared | method.options() if with_own else shared


def _check_all_are_used(
    given: Given, methods: Sequence[Method], options: Sequence[Mapping[str, Option]]
) -> None:
    known = dict.fromkeys(name for of_method in options for name in of_method)
    for name in given.keys() - known.keys():
        names = listing(method.name for method in methods)
        offered = listing((one.strip("_") for one in known), 40)
        raise AadcacheError(
            f"{_shown_as(name)} has no effect on {names}. Leave it out. "
            f"The settings that can be set: {offered}."
        )


def _combinations(given: Given, options: Mapping[str, Option]) -> list[dict[str, Value]]:
    """Of the given values, for the settings that this method has."""
    axes = {
        name: [options[name].checked(value, _shown_as(name)) for value in values]
        for name, values in given.items()
        if name in options
    }
    return [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]


def _search_space(options: Mapping[str, Option], given: Given) -> dict[str, list[Value]]:
    """A setting that the user gives is obeyed, and so is not searched."""
    return {
        name: [option.checked(value, _shown_as(name)) for value in option.search]
        for name, option in options.items()
        if option.search and name not in given
    }


def _sample(
    space: Mapping[str, Sequence[Value]],
    options: Mapping[str, Option],
    fixed: Mapping[str, Value],
    count: int,
) -> list[dict[str, Value]]:
    """Random search: the defaults, then other points in a fixed random order.

    A larger count keeps a smaller one's points, whose runs are then answered from disk.
    """
    points = [dict(fixed)]
    default_point = {name: options[name].default for name in space} | dict(fixed)
    size = math.prod(map(len, space.values()))
    rng = random.Random(0)
    drawn: set[tuple[int, ...]] = set()
    while len(points) < count and len(drawn) < size:
        indices = tuple(rng.randrange(len(values)) for values in space.values())
        drawn.add(indices)
        point = dict(fixed) | {name: space[name][i] for name, i in zip(space, indices, strict=True)}
        if point != default_point and point not in points:
            points.append(point)
    return points


def _settings(
    method: Method, options: Mapping[str, Option], values: Mapping[str, Value]
) -> Settings:
    shared: dict[str, Any] = {name: v for name, v in values.items() if name in method.uses}
    if shared.get("recipe") == "adaptive":
        shared = dict.fromkeys(CHOSEN_FROM_THE_ROWS) | shared
    # Compared as text, since to an estimator 1 may mean one feature and 1.0 all of them.
    changed = {
        name: value
        for name, value in sorted(values.items())
        if name not in shared and repr(value) != repr(options[name].default)
    }
    return Settings(method=method.name, source=method.source, options=changed, **shared)


def _shown_as(name: str) -> str:
    return flag(name) if name in SHARED and SHARED[name].about.has_flag else f"--set {name}"
