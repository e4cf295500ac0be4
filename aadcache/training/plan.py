"""Planning a sweep: from the values given for settings to trials, and to stacks to train.

A *task* says what to learn from which rows, and its *experiment* holds those rows, split.
"""

import math
import random
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise, product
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
from aadcache.training.methods import Method

Given = Mapping[str, Sequence[Any]]
"""For each setting that the user names, the values to sweep over."""

_CPU_STACK = 16, 2**12
_CUDA_STACK = 256, 2**19
"""A stack's most runs, and most runs times features, to fit the CPU's cache or the GPU's memory."""
_BY_RUN = ("lambda_", "lr", "sampling", "weight_decay", "seed")
"""The settings that the gradient loop keeps apart for each run of a stack."""


class Trial(NamedTuple):
    """A method at one setting and seed. With a task, this makes a run."""

    method: Method
    settings: Settings


class PlannedModel(NamedTuple):
    """One model to train. Its id and settings are those of the run at its method's own rule."""

    id: str
    task: Task
    method: Method
    settings: Settings
    wanted: dict[str, Settings]
    """By id, the runs that are wanted of it: one for each operating point."""


class Stack(NamedTuple):
    """Models of one task and method that are trained together. A worker is sent only this."""

    data: Path
    """The data folder, where the runs are stored."""
    cache: Path
    cache_digest: str
    task: Task
    method: Method
    models: Sequence[PlannedModel]


def experiment_of(cache: Cache, task: Task) -> Experiment:
    return prepare(cache.labels, task, dataset(cache.dataset).protocol)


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
    from each method's search space. `splits` is how many runs each trial will make, and serves
    only to check the sweep's size.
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
    options = []
    for method in methods:
        shared = {name: option for name, option in SHARED.items() if name in method.uses}
        options.append(shared | method.options() if needs_own or method.source else shared)

    names = listing(method.name for method in methods)
    known = dict.fromkeys(name for of_method in options for name in of_method)
    for name in given.keys() - known.keys():
        raise AadcacheError(
            f"{_shown_as(name)} has no effect on {names}. Leave it out. "
            f"The settings that can be set: {listing((one.strip('_') for one in known), 40)}."
        )
    is_paper = "paper" in given.get("recipe", [defaults.get("recipe")])
    spaces = [
        _search_space(method, of_method, given, is_paper=is_paper)
        for method, of_method in zip(methods, options, strict=True)
    ]
    if tune is not None and not any(spaces):
        raise AadcacheError(f"--tune has nothing to search for {names}. Leave it out.")

    result = []
    for method, of_method, space in zip(methods, options, spaces, strict=True):
        fixed = {name: value for name, value in defaults.items() if name in method.uses}
        starts = _sample(space, of_method, fixed, tune or 1)
        for start, chosen in product(starts, _combinations(given, of_method)):
            settings = _settings(method, of_method, {**start, **chosen})
            for seed in range(seeds if "seed" in method.uses else 1):
                result.append(Trial(method, replace(settings, seed=seed)))
    return list({repr(trial.settings): trial for trial in result}.values())  # without repeats


def at_operating_points(
    sweep: Sequence[Trial], points: Sequence[OperatingPoint | None], positive: str
) -> list[Trial]:
    """Every trial at every point. None stands for the method's own rule."""
    result = []
    for trial, point in product(sweep, points):
        settings = trial.settings
        if point is not None:
            its_positive = positive if point.needs_positive else ""
            settings = replace(settings, operating_point=str(point), positive=its_positive)
        result.append(Trial(trial.method, settings))
    return result


def settings_compete(sweep: Sequence[Trial]) -> bool:
    """Whether some method has several settings, of which one must be chosen."""
    settings = {repr(replace(trial.settings, seed=0)) for trial in sweep}
    return len(settings) > len({(trial.method.name, trial.method.source) for trial in sweep})


def plan_stacks(
    data: Path, cache: Cache, models: Sequence[PlannedModel], device: str, workers: int
) -> list[Stack]:
    """Stacks of even size, and of each kind a number that keeps all the workers busy."""
    alike = defaultdict(list)
    for model in models:
        shared = {name: v for name, v in vars(model.settings).items() if name not in _BY_RUN}
        alike[repr((model.task, shared))].append(model)

    most_runs, most_features = _CUDA_STACK if device.startswith("cuda") else _CPU_STACK
    whereabouts = data.absolute(), cache.path.absolute(), cache.digest
    stacks = []
    for together in alike.values():
        task, method = together[0].task, together[0].method
        runs_that_fit = max(min(most_runs, most_features // cache.widths[task.layer]), 1)
        size = runs_that_fit if method.stacks else 1
        rounds = math.ceil(len(together) / (size * workers))
        count = min(rounds * workers, len(together))
        # A setting's seeds are neighbours, so they stay together and share calibration's refit.
        edges = [len(together) * index // count for index in range(count + 1)]
        for start, end in pairwise(edges):
            stacks.append(Stack(*whereabouts, task, method, together[start:end]))
    return stacks


def _combinations(given: Given, options: Mapping[str, Option]) -> list[dict[str, Value]]:
    """Of the given values, for the settings that this method has."""
    axes = {
        name: [options[name].checked(value, _shown_as(name)) for value in values]
        for name, values in given.items()
        if name in options
    }
    return [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]


def _search_space(
    method: Method, options: Mapping[str, Option], given: Given, *, is_paper: bool
) -> dict[str, list[Value]]:
    """A setting that the user gives is obeyed, and so is not searched."""
    left_out = None
    if is_paper:  # the weight decays to search suit AdamW, and would stall the paper's SGD
        left_out = SHARED["weight_decay"]
    elif not method.weighs_losses:  # Adam ignores the scale of a single loss
        left_out = SHARED["lambda_"]
    return {
        name: [option.checked(value, _shown_as(name)) for value in option.search]
        for name, option in options.items()
        if option.search and name not in given and option is not left_out
    }


def _sample(
    space: Mapping[str, Sequence[Value]],
    options: Mapping[str, Option],
    fixed: Mapping[str, Value],
    count: int,
) -> list[dict[str, Value]]:
    """Random search: the defaults, then other points in a fixed random order.

    A method's own options are the likeliest to matter, so the first points change one of them each.
    A larger count keeps a smaller one's points, whose runs are then answered from disk.
    """
    points = [dict(fixed)]
    default_point = {name: options[name].default for name in space} | dict(fixed)
    for name, values in space.items():
        others = [value for value in values if value != default_point[name]]
        if others and options[name] is not SHARED.get(name):
            points.append(dict(fixed) | {name: others[len(others) // 2]})
    size = math.prod(map(len, space.values()))
    rng = random.Random(0)
    drawn: set[tuple[int, ...]] = set()
    while len(points) < count and len(drawn) < size:
        indices = tuple(rng.randrange(len(values)) for values in space.values())
        drawn.add(indices)
        point = dict(fixed) | {name: space[name][i] for name, i in zip(space, indices, strict=True)}
        if all(point != default_point | earlier for earlier in points):
            points.append(point)
    return points[:count]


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
