"""Running a sweep: only the missing runs are trained, and PyTorch is imported only for them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from aadcache.errors import AadcacheError
from aadcache.progress import log, progress
from aadcache.protocol.experiment import Experiment
from aadcache.protocol.settings import Task
from aadcache.store.cache import Cache
from aadcache.store.files import check_writable
from aadcache.store.records import training_id
from aadcache.store.runs import Run, is_whole, run_folders
from aadcache.store.selection import note_last_fit, note_request
from aadcache.training.decisions.redeciding import Outcomes, save_each_point
from aadcache.training.plan import (
    PlannedModel,
    PlannedRun,
    Trial,
    experiment_of,
    plan_run,
    plan_stacks,
)
from aadcache.workers import cluster_threads, spread, usable_cores


@dataclass(frozen=True, kw_only=True)
class Machines:
    """Where to train, as the user's flags say it. None of this changes a run's id."""

    device: str = "auto"
    jobs: int | None = None
    scheduler: str | None = None

    def check(self) -> None:
        """Refuse a mistake, even if nothing is left to train."""
        if self.jobs is not None:
            usable_cores(self.jobs)
        if self.scheduler:
            from aadcache.devices import check_for_cluster

            check_for_cluster(self.device, self.jobs)
        elif self.device not in ("auto", "cpu"):
            self.devices()

    def devices(self) -> list[str]:
        from aadcache.devices import resolve_devices

        return [self.device] if self.scheduler else resolve_devices(self.device, mps=False)


def sweep(
    data: Path,
    cache: Cache,
    tasks: Sequence[Task],
    trials: Sequence[Trial],
    machines: Machines,
    *,
    force: bool,
    positive: str,
) -> tuple[list[Run], dict[str, str]]:
    """Every task with every trial. Returns the runs, and for each failed run's id the reason."""
    machines.check()
    planned = [plan_run(cache, task, *trial) for task in tasks for trial in trials]
    stored = {} if force else run_folders(data)
    missing = [run for run in planned if run.id not in stored or not is_whole(stored[run.id])]
    failures = {}
    if missing:
        check_writable(data / "runs")
        first = experiment_of(cache, missing[0].task)  # refuses mistakes before PyTorch is imported
        note_last_fit(data, cache.name, [run.id for run in planned])
        failures = _make(data, cache, missing, first, stored, machines)

    stored = run_folders(data)
    runs = [Run.load(stored[run.id]) for run in planned if run.id not in failures]
    note_request(runs, positive)
    # A method that has other settings left is not missed for one that diverged.
    left = {(run.settings.method, run.settings.operating_point) for run in runs}
    lost = [
        run for run in planned if (run.settings.method, run.settings.operating_point) not in left
    ]
    note_last_fit(data, cache.name, [*(run.id for run in runs), *(run.id for run in lost)])
    if not missing:
        one = runs[0]
        _announce(cache, one.task, one.split.unit, f"{one.record.device} (stored already)")
    return runs, failures


def _make(
    data: Path,
    cache: Cache,
    missing: Sequence[PlannedRun],
    first: Experiment,
    stored: Mapping[str, Path],
    machines: Machines,
) -> dict[str, str]:
    """Train each model once, unless a run has it already. `first` is of the first run's task."""
    models: dict[str, PlannedModel] = {}
    for run in missing:
        own_rule = plan_run(cache, run.task, run.method, run.settings.for_training())
        models.setdefault(own_rule.id, PlannedModel(own_rule, {})).wanted[run.id] = run.settings

    folder_of = _with_same_training(stored, set(models))
    to_train = [model for id_, model in models.items() if id_ not in folder_of]
    outcomes: Outcomes = {}
    if to_train:
        if to_train[0].run.task != missing[0].task:
            first = experiment_of(cache, to_train[0].run.task)
        outcomes = _train(data, cache, to_train, first, machines)
    else:
        log.info("The model is stored already. Only its operating point is new.")
    for id_, folder in folder_of.items():
        outcomes |= save_each_point(Run.load(folder), models[id_].wanted)
    return {id_: reason for id_, reason in outcomes.items() if reason}


def _with_same_training(stored: Mapping[str, Path], training_ids: set[str]) -> dict[str, Path]:
    """For each of these trainings, the folder of a whole run of it, at any operating point."""
    found = {}
    for folder in stored.values():
        try:
            id_ = training_id(Run.load(folder).record)
        except (AadcacheError, OSError):  # another run's damage does not matter here
            continue
        if id_ in training_ids and id_ not in found and is_whole(folder):
            found[id_] = folder
    return found


def _train(
    data: Path, cache: Cache, missing: Sequence[PlannedModel], first: Experiment, machines: Machines
) -> Outcomes:
    from aadcache.training import trainer

    devices, scheduler = machines.devices(), machines.scheduler
    _announce(cache, missing[0].run.task, first.unit, scheduler or ", ".join(devices))
    cores = usable_cores(machines.jobs)
    if scheduler:
        workers = cluster_threads(scheduler)
    else:
        workers = cores if devices == ["cpu"] else len(devices)
    plan = plan_stacks(data, cache, missing, devices[0], workers)
    if scheduler or len(devices) > 1:
        finished = spread(trainer.train_on_worker, plan, devices, scheduler)
    else:
        finished = trainer.train_here(plan, cache, first, devices[0], cores)

    outcomes: Outcomes = {}
    with progress(sum(len(model.wanted) for model in missing), "runs") as advance:
        for of_stack in finished:
            outcomes |= of_stack
            advance(len(of_stack))
    return outcomes


def _announce(cache: Cache, task: Task, unit: str, device: str) -> None:
    log.info("Cache %s, layer %s, split by %s, device %s", cache.name, task.layer, unit, device)
