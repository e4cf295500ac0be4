"""Running a sweep: only the missing runs are trained, and PyTorch is imported only for them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from aadcache.errors import AadcacheError
from aadcache.progress import log, progress
from aadcache.protocol.settings import Task
from aadcache.store.cache import Cache
from aadcache.store.run_folders import remove_run, run_folders
from aadcache.store.run_record import training_id
from aadcache.store.runs import Run, is_whole
from aadcache.training.method import Trial
from aadcache.training.plan import PlannedRun, experiment_of, plan_run, plan_stacks
from aadcache.training.revisions import of_earlier_revision
from aadcache.workers import spread, usable_cores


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
) -> tuple[list[Run], dict[str, str]]:
    """Every task with every trial. Returns the runs, and for each failed run's id the reason."""
    machines.check()
    planned = [plan_run(cache, task, *trial) for task in tasks for trial in trials]
    stored = {} if force else run_folders(data)
    missing = [run for run in planned if not _can_be_reused(stored.get(run.id))]
    failures = _make(data, cache, missing, stored, machines) if missing else {}

    stored = run_folders(data)
    runs = [Run.load(stored[run.id]) for run in planned if run.id not in failures]
    if not missing:
        first = runs[0]
        _announce(cache, first.task, first.split.unit, f"{first.record.device} (stored already)")
    return runs, failures


def _can_be_reused(folder: Path | None) -> bool:
    return folder is not None and is_whole(folder) and not of_earlier_revision(Run.load(folder))


def _make(
    data: Path,
    cache: Cache,
    missing: Sequence[PlannedRun],
    stored: Mapping[str, Path],
    machines: Machines,
) -> dict[str, str]:
    """Train each model once, unless a run has it already. Then give it its operating points."""
    training_of = {
        run.id: plan_run(cache, run.task, run.method, run.settings.for_training())
        for run in missing
    }
    trainings = {training.id: training for training in training_of.values()}
    trained = _with_same_training(stored, set(trainings))
    untrained = [training for id_, training in trainings.items() if id_ not in trained]
    existed = run_folders(data)
    failed = _train(data, cache, untrained, machines) if untrained else {}
    if not untrained:
        log.info("The model is stored already. Only its operating point is new.")

    failures = {}
    for run in missing:
        training = training_of[run.id]
        if training.id in failed:
            failures[run.id] = failed[training.id]
        elif training.id in trained or run.id != training.id:
            folder = trained.get(training.id, data / "runs" / training.id)
            failures |= _redecide(data, Run.load(folder), run)

    # A model that nobody asked for at its own rule is kept only if it would be lost otherwise.
    succeeded = {training_of[run.id].id for run in missing if run.id not in failures}
    for training in untrained:
        is_wanted = training.id in existed or training.id in training_of
        if training.id in succeeded and not is_wanted:
            remove_run(data, training.id)
    return failures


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


def _redecide(data: Path, trained: Run, wanted: PlannedRun) -> dict[str, str]:
    """Returns the wanted run's failure, if it fails."""
    from aadcache.training.redeciding import save_redecided

    try:
        save_redecided(data, trained, wanted)
    except AadcacheError as refusal:
        return {wanted.id: f"For {wanted.method.name}, {str(refusal).removesuffix('.')}"}
    return {}


def _train(
    data: Path, cache: Cache, missing: Sequence[PlannedRun], machines: Machines
) -> dict[str, str]:
    first = experiment_of(cache, missing[0].task)  # refuses mistakes before PyTorch is imported

    from aadcache.training import stacks

    devices, scheduler = machines.devices(), machines.scheduler
    _announce(cache, missing[0].task, first.unit, scheduler or ", ".join(devices))
    cores = usable_cores(machines.jobs)
    workers = cores if devices == ["cpu"] and not scheduler else len(devices)
    plan = plan_stacks(data, cache, missing, devices[0], workers)
    if scheduler or len(devices) > 1:
        finished = spread(stacks.train_on_worker, plan, devices, scheduler)
    else:
        finished = stacks.train_here(plan, cache, first, devices[0], cores)

    failures: dict[str, str] = {}
    with progress(len(missing), "runs") as advance:
        for outcomes in finished:
            failures |= {id_: reason for id_, reason in outcomes.items() if reason}
            advance(len(outcomes))
    return failures


def _announce(cache: Cache, task: Task, unit: str, device: str) -> None:
    log.info("Cache %s, layer %s, split by %s, device %s", cache.name, task.layer, unit, device)
