"""Planning a sweep: from the values given for settings to trials, runs and stacks to train."""

import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from aadcache.datasets import dataset
from aadcache.protocol.experiment import Experiment, prepare
from aadcache.protocol.settings import Settings, Task
from aadcache.store.cache import Cache
from aadcache.store.run_record import run_id
from aadcache.training.method import Method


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
