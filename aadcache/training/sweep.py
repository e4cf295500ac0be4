"""Deciding which runs are missing, and dealing them out in stacks. Imports no torch until then."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from aadcache.datasets import dataset
from aadcache.progress import log, progress
from aadcache.protocol.experiment import Experiment, prepare
from aadcache.protocol.settings import Settings, Task
from aadcache.store import runs
from aadcache.store.cache import Cache
from aadcache.training.methods import METHODS
from aadcache.workers import spread, usable_cores


@dataclass(frozen=True)
class Stack:
    """Runs that are trained together. This is all that a worker is sent."""

    data: Path
    cache: Path
    cache_digest: str
    task: Task
    settings: tuple[Settings, ...]


def run_id(cache: Cache, task: Task, settings: Settings) -> str:
    return runs.run_id(cache.name, cache.digest, task, settings, METHODS[settings.method].revision)


def sweep(
    data: Path,
    cache: Cache,
    tasks: Sequence[Task],
    settings: Sequence[Settings],
    *,
    force: bool,
    device: str,
    jobs: int | None,
    scheduler: str | None,
) -> tuple[list[runs.Run], dict[str, str]]:
    """Every task with every setting. Returns the runs, and why any failed, by id."""
    if scheduler:
        from aadcache.devices import check_for_cluster

        check_for_cluster(device, jobs)
    if jobs is not None:
        usable_cores(jobs)  # refuses a mistake, even if nothing is left to train
    ids = {run_id(cache, task, one): (t, one) for t, task in enumerate(tasks) for one in settings}
    stored = {} if force else runs.run_folders(data)
    whole = {id_ for id_ in ids if id_ in stored and runs.is_whole(stored[id_])}
    missing = [ids[id_] for id_ in ids if id_ not in whole]
    failures: dict[str, str] = {}
    if missing:
        failures = _train(data, cache, tasks, missing, device, jobs, scheduler)
        stored = runs.run_folders(data)
    else:
        if device not in ("auto", "cpu") and not scheduler:
            from aadcache.devices import resolve_devices

            resolve_devices(device)
        first = runs.Run.load(stored[next(iter(ids))]).config
        _announce(cache, tasks[0], first["split"]["unit"], f"{first['device']} (stored already)")
    return [runs.Run.load(stored[id_]) for id_ in ids if id_ not in failures], failures


def _train(
    data: Path,
    cache: Cache,
    tasks: Sequence[Task],
    missing: Sequence[tuple[int, Settings]],
    device: str,
    jobs: int | None,
    scheduler: str | None,
) -> dict[str, str]:
    first = experiment_of(cache, tasks[missing[0][0]])  # refuse mistakes before torch is imported

    from aadcache.devices import resolve_devices
    from aadcache.training import stacks

    devices = [device] if scheduler else resolve_devices(device, mps=False)
    _announce(cache, tasks[0], first.unit, scheduler or ", ".join(devices))
    cores = usable_cores(jobs)
    workers = cores if devices == ["cpu"] and not scheduler else len(devices)
    plan = [
        Stack(data.absolute(), cache.path.absolute(), cache.digest, tasks[task], part)
        for task, together in _stackable(missing)
        for part in _parts(together, cache.widths[tasks[task].layer], devices[0], workers)
    ]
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


def experiment_of(cache: Cache, task: Task) -> Experiment:
    return prepare(cache.labels, task, dataset(cache.dataset).PROTOCOL)


def _announce(cache: Cache, task: Task, unit: str, device: str) -> None:
    log.info("Cache %s, layer %s, split by %s, device %s", cache.name, task.layer, unit, device)


def _stackable(missing: Sequence[tuple[int, Settings]]) -> list[tuple[int, list[Settings]]]:
    together = defaultdict(list)
    for task, one in missing:
        together[task, one.method, one.epochs, one.batch_size].append(one)
    return [(key[0], settings) for key, settings in together.items()]


def _parts(
    settings: Sequence[Settings], width: int, device: str, workers: int
) -> list[tuple[Settings, ...]]:
    """Stacks small enough for the processor's cache, or the GPU's memory, and even in size."""
    runs_at_most, features_at_most = (256, 2**19) if device.startswith("cuda") else (16, 2**12)
    most = max(min(runs_at_most, features_at_most // width), 1)
    if not METHODS[settings[0].method].stacks:
        most = 1
    rounds = -(-len(settings) // (most * workers))
    count = min(rounds * workers, len(settings))
    return [tuple(settings[i::count]) for i in range(count)]
