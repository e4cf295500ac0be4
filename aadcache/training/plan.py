"""Dealing a sweep's missing runs out into stacks, each of which is trained in one go."""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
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


class Training(NamedTuple):
    """One model to train, and the runs that are wanted of it: one for each operating point."""

    model: PlannedRun
    """At its method's own rule."""
    wanted: list[PlannedRun]


@dataclass(frozen=True, kw_only=True)
class Stack:
    """Models of one task and method that are trained together. A worker is sent only this."""

    data: Path
    cache: Path
    cache_digest: str
    trainings: Sequence[Training]

    @property
    def task(self) -> Task:
        return self.trainings[0].model.task

    @property
    def method(self) -> Method:
        return self.trainings[0].model.method


class _Capacity(NamedTuple):
    """What one stack may hold, so that it fits the processor's cache or the GPU's memory."""

    runs: int
    features: int
    """The number of runs times the features' width."""


_ON_CPU = _Capacity(runs=16, features=2**12)
_ON_CUDA = _Capacity(runs=256, features=2**19)


def plan_run(cache: Cache, task: Task, method: Method, settings: Settings) -> PlannedRun:
    id_ = run_id(cache.name, cache.digest, task, settings, method.revision)
    return PlannedRun(id_, task, method, settings)


def experiment_of(cache: Cache, task: Task) -> Experiment:
    return prepare(cache.labels, task, dataset(cache.dataset).protocol)


def plan_stacks(
    data: Path, cache: Cache, trainings: Sequence[Training], device: str, workers: int
) -> list[Stack]:
    """Stacks of even size, and of each kind a number that keeps all the workers busy."""
    alike = defaultdict(list)
    for training in trainings:
        alike[_what_a_stack_shares(training.model)].append(training)

    capacity = _ON_CUDA if device.startswith("cuda") else _ON_CPU
    stacks = []
    for together in alike.values():
        width = cache.widths[together[0].model.task.layer]
        fitting = max(min(capacity.runs, capacity.features // width), 1)
        size = fitting if together[0].model.method.stacks else 1
        rounds = math.ceil(len(together) / (size * workers))
        count = min(rounds * workers, len(together))
        for first in range(count):
            stack = Stack(
                data=data.absolute(),
                cache=cache.path.absolute(),
                cache_digest=cache.digest,
                trainings=together[first::count],
            )
            stacks.append(stack)
    return stacks


def _what_a_stack_shares(run: PlannedRun) -> Hashable:
    settings = run.settings
    schedule = settings.recipe, settings.epochs, settings.batch_size
    return str(run.task), settings.method, settings.source, str(settings.options), schedule
