"""Running a sweep: only the missing runs are trained, and PyTorch is imported only for them.

1. Each task (what to learn, from which rows) with each trial (a method and settings) names a run.
2. Missing runs that differ only in their operating point share a model, which is trained once.
   If a stored run has that model already, they are made from its scores instead.
3. The run ids are noted as the *last fit*, so that later commands can tell if one is missing.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import NamedTuple

from aadcache.errors import AadcacheError
from aadcache.progress import log, progress
from aadcache.protocol.experiment import Experiment
from aadcache.protocol.settings import Settings, Task
from aadcache.protocol.words import TextSpace
from aadcache.store.cache import Cache
from aadcache.store.files import check_writable
from aadcache.store.records import run_id, training_id
from aadcache.store.runs import Run, is_whole, run_folders
from aadcache.store.selection import note_last_fit, note_request
from aadcache.training.decisions.redeciding import Outcomes, save_each_point
from aadcache.training.guessing import Guesses, guess_groups
from aadcache.training.methods import ORIGINAL_METHOD
from aadcache.training.plan import PlannedModel, Trial, experiment_of, plan_stacks
from aadcache.workers import cluster_threads, spread, usable_cores

_WHERE = "Cache %s, layer %s, split by %s, device %s"


class Machines(NamedTuple):
    """Where to train, as the user's flags say it. None of this changes a run's id."""

    device: str
    jobs: int | None
    scheduler: str | None

    def devices(self) -> list[str]:
        from aadcache.devices import check_for_cluster, resolve_devices

        if not self.scheduler:
            return resolve_devices(self.device, mps=False)
        check_for_cluster(self.device, self.jobs)
        return [self.device]


def sweep(
    data: Path,
    cache: Cache,
    tasks: Sequence[Task],
    trials: Sequence[Trial],
    machines: Machines,
    *,
    force: bool,
    positive: str,
    embed_words: Callable[[], TextSpace],
) -> tuple[list[Run], dict[str, str]]:
    """Every task with every trial. Returns the runs, and for each failed run's id the reason."""
    # A mistake in these flags is refused even if nothing is left to train.
    if machines.jobs is not None:
        usable_cores(machines.jobs)
    if machines.scheduler or machines.device not in ("auto", "cpu"):
        machines.devices()

    stored = {} if force else run_folders(data)
    planned: dict[str, Settings] = {}
    missing: dict[str, PlannedModel] = {}
    for task, (method, settings) in product(tasks, trials):
        if method.name == ORIGINAL_METHOD:  # it has the same rows, but reads another layer
            task = replace(task, layer=cache.recipe.deciding_layer, standardize=True)
        id_ = run_id(cache.name, cache.digest, task, settings, method.revision)
        planned[id_] = settings
        if id_ not in stored or not is_whole(stored[id_]):
            own_rule = settings.for_training()
            model_id = run_id(cache.name, cache.digest, task, own_rule, method.revision)
            model = missing.setdefault(model_id, PlannedModel(model_id, task, method, own_rule, {}))
            model.wanted[id_] = settings

    outcomes: Outcomes = {}
    if missing:
        check_writable(data / "runs")
        reusable = _with_same_training(stored, missing)
        to_train = [model for model in missing.values() if model.id not in reusable]
        # Preparing the rows refuses a bad task before the fit is noted, or PyTorch is imported.
        first = experiment_of(cache, to_train[0].task) if to_train else None
        guesses = _guesses(cache, [model.task for model in to_train], embed_words)
        note_last_fit(data, cache.name, list(planned))
        if first is None:
            log.info("The model is stored already. Only its operating point is new.")
        else:
            outcomes = _train(data, cache, to_train, first, machines, guesses)
        for model_id, folder in reusable.items():
            outcomes |= save_each_point(Run.load(folder), missing[model_id].wanted)

    failures = {id_: reason for id_, reason in outcomes.items() if reason}
    stored = run_folders(data)
    runs = [Run.load(stored[id_]) for id_ in planned if id_ not in failures]
    note_request(runs, positive)
    # A failed run is noted as missing only if its method has no other run at that operating point.
    done = {(run.settings.method, run.settings.operating_point) for run in runs}
    lost = [id_ for id_, one in planned.items() if (one.method, one.operating_point) not in done]
    note_last_fit(data, cache.name, [run.id for run in runs] + lost)
    if not missing:
        where = f"{runs[0].record.device} (stored already)"
        log.info(_WHERE, cache.name, tasks[0].layer, runs[0].split.unit, where)
    return runs, failures


def _guesses(
    cache: Cache, tasks: Sequence[Task], embed_words: Callable[[], TextSpace]
) -> dict[str, Guesses]:
    """For each task with descriptions, under its `repr`. A sweep's tasks share their words."""
    described = {repr(task): task for task in tasks if task.descriptions}
    if not described:
        return {}
    space = embed_words()
    return {
        key: guess_groups(cache, task, experiment_of(cache, task), space)
        for key, task in described.items()
    }


def _with_same_training(stored: Mapping[str, Path], model_ids: Collection[str]) -> dict[str, Path]:
    """For each of these models, the folder of a whole run of it, at any operating point."""
    folders = {}
    for folder in stored.values():
        try:
            id_ = training_id(Run.load(folder).record)
        except (AadcacheError, OSError):  # another run's damage does not matter here
            continue
        if id_ in model_ids and id_ not in folders and is_whole(folder):
            folders[id_] = folder
    return folders


def _train(
    data: Path,
    cache: Cache,
    models: Sequence[PlannedModel],
    first: Experiment,
    machines: Machines,
    guesses: Mapping[str, Guesses],
) -> Outcomes:
    """`first` is the experiment of the first model's task."""
    from aadcache.training import trainer

    devices, cores, scheduler = machines.devices(), usable_cores(machines.jobs), machines.scheduler
    layers = " and ".join(dict.fromkeys(model.task.layer for model in models))
    log.info(_WHERE, cache.name, layers, first.unit, scheduler or ", ".join(devices))
    if scheduler:
        workers = cluster_threads(scheduler)
    else:
        workers = cores if devices == ["cpu"] else len(devices)
    plan = plan_stacks(data, cache, models, devices[0], workers)
    if scheduler or len(devices) > 1:
        finished = spread(
            partial(trainer.train_on_worker, guesses=guesses), plan, devices, scheduler
        )
    else:
        finished = trainer.train_here(plan, cache, first, devices[0], cores, guesses)

    outcomes: Outcomes = {}
    with progress(sum(len(model.wanted) for model in models), "runs") as advance:
        for of_stack in finished:
            outcomes |= of_stack
            advance(len(of_stack))
    return outcomes
