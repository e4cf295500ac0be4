"""Training a stack of runs on a cache, and storing each with its predictions."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd

from aadcache import __version__
from aadcache.devices import resolve_devices, torch_threads
from aadcache.errors import AadcacheError
from aadcache.protocol.experiment import Experiment
from aadcache.protocol.sentinels import check_no_sentinels
from aadcache.protocol.settings import Task
from aadcache.store import runs
from aadcache.store.cache import Cache
from aadcache.training import records
from aadcache.training.data import WINDOW_BYTES, TrainingData
from aadcache.training.methods import METHODS
from aadcache.training.model import Model, probabilities
from aadcache.training.novelty import TrainingRange
from aadcache.training.sweep import Stack, experiment_of, run_id
from aadcache.workers import prefetch

Outcomes = dict[str, str]
"""By run id: why it failed, or "" if it is stored."""
_WIDTH_WORTH_THREADS = 1024
_DIVERGED = "the loss became NaN or infinite; lower --lr or --lambda, or standardise the features"


def train_here(
    plan: Sequence[Stack], cache: Cache, first: Experiment, device: str, cores: int
) -> Iterator[Outcomes]:
    """On the CPU, each core takes whole stacks. Threads share the features and start at once."""

    def with_trainers() -> Iterator[tuple[Trainer, Stack]]:
        for number, (task, stacks) in enumerate(groupby(plan, lambda stack: stack.task)):
            trainer = Trainer(cache, task, experiment_of(cache, task) if number else first)
            yield from ((trainer, stack) for stack in stacks)

    # Threads would each hold a window or a split of their own, so large data goes stack by stack,
    # with all cores in each product. So do the methods that do not use the loop.
    width = cache.widths[plan[0].task.layer]
    size = 4 * width * len(first.side("train"))
    copies = 1 if plan[0].task == plan[-1].task else 2 * cores + 1
    apart = device == "cpu" and len(plan) > 1 and size * copies <= WINDOW_BYTES

    def looped(pair: tuple[Trainer, Stack]) -> bool:
        return METHODS[pair[1].settings[0].method].stacks

    for in_loop, pairs in groupby(with_trainers(), looped):
        # A narrow step's products are too short to share out.
        with torch_threads(1 if in_loop and (apart or width < _WIDTH_WORTH_THREADS) else cores):
            if in_loop and apart:
                yield from prefetch(lambda pair: pair[0].train(pair[1], device), pairs, cores)
            else:
                yield from (trainer.train(stack, device) for trainer, stack in pairs)


def train_on_worker(stack: Stack, device: str) -> Outcomes:
    with Cache(stack.cache) as cache:
        if cache.digest != stack.cache_digest:
            raise AadcacheError(f"{stack.cache} changed during the sweep. Run the command again.")
        trainer = Trainer(cache, stack.task, experiment_of(cache, stack.task))
        with torch_threads(1):
            return trainer.train(stack, resolve_devices(device, mps=False)[0])


class Trainer:
    """One task on one cache. What its runs share is read and worked out once."""

    def __init__(self, cache: Cache, task: Task, experiment: Experiment) -> None:
        self.cache, self.task = cache, task
        if cache.recipe["backbone"] == "imported":  # not every release checked at import
            check_no_sentinels(
                lambda rows: cache.features(task.layer, rows),
                cache.rows,
                cache.widths[task.layer],
                f"The features in the cache '{cache.name}'",
            )
        train = experiment.side("train")
        places = train.index.to_numpy()
        self.data = TrainingData(
            read=lambda rows: cache.features(task.layer, places[rows]),
            width=cache.widths[task.layer],
            target_columns=[train[name] for name in task.targets],
            attr_columns=[train[name] for name in task.attrs],
            units=pd.factorize(experiment.units[places])[0],
            blocks=places // cache.block_rows(task.layer),
            standardize=task.standardize,
        )
        _ = self.data.moments  # read now, before several threads ask at once
        self.held_out = experiment.side("val", "test").sort_index()
        self.config = records.shared_config(cache, task, experiment)
        self.config["training_range"] = TrainingRange.measured(self.data).record(
            with_moments=not task.standardize
        )
        self.table = records.PredictionTable(self.held_out, task, experiment.reported)

    def train(self, stack: Stack, device: str) -> Outcomes:
        method = METHODS[stack.settings[0].method]
        fitted = method.fit(self.data, stack.settings, device)
        scores = self._predict([model for model, _ in fitted])
        outcomes = {}
        for settings, (model, details), predicted in zip(
            stack.settings, fitted, scores, strict=True
        ):
            id_, tensors = run_id(self.cache, self.task, settings), model.tensors()
            numbers = [*tensors.values(), *predicted, *details.get("curves", {}).values()]
            if not all(np.isfinite(values).all() for values in numbers):
                outcomes[id_] = f"{settings.flags(method.uses)}: {_DIVERGED}"
                continue
            outcomes[id_] = ""
            config: dict[str, Any] = {
                "id": id_,
                "settings": asdict(settings),
                "uses": method.uses,
                "revision": method.revision,
                **self.config,
                **details,
                "device": device,
                "aadcache": __version__,
                "created": datetime.now(UTC).isoformat(timespec="seconds"),
            }
            runs.save_run(stack.data, config, tensors, self.table.csv(predicted))
        return outcomes

    def _predict(self, models: Sequence[Model]) -> list[list[np.ndarray]]:
        places = self.held_out.index.to_numpy()
        lots = []
        for rows in np.array_split(places, -(-16 * self.data.width * len(places) // WINDOW_BYTES)):
            features = self.cache.features(self.task.layer, rows)
            lots.append([probabilities(model, features) for model in models])
        return [
            list(map(np.concatenate, zip(*run, strict=True))) for run in zip(*lots, strict=True)
        ]
