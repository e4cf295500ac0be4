"""Training a plan's stacks, on this machine's cores or on a worker."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from aadcache.devices import resolve_devices, torch_threads
from aadcache.errors import AadcacheError
from aadcache.protocol.experiment import Experiment
from aadcache.store.cache import Cache
from aadcache.training.data import WINDOW_BYTES
from aadcache.training.plan import Stack, experiment_of
from aadcache.training.redeciding import Outcomes
from aadcache.training.trainer import Trainer
from aadcache.workers import prefetch

_WIDTH_WORTH_THREADS = 1024
_ROWS_WORTH_THREADS = 50_000
_MOST_THREADS_IF_NARROW = 4


def train_here(
    plan: Sequence[Stack], cache: Cache, first: Experiment, device: str, cores: int
) -> Iterator[Outcomes]:
    """`first` is the experiment of the first stack's task."""

    def train(work: tuple[Trainer, Stack]) -> Outcomes:
        trainer, stack = work
        return trainer.train(stack, device)

    width = cache.widths[plan[0].task.layer]
    one_stack_a_core = device == "cpu" and _fit_side_by_side(plan, first, width, cores)
    all_work = _with_trainers(plan, cache, first)
    for stacks, work in groupby(all_work, lambda pair: pair[1].method.stacks):
        if stacks and one_stack_a_core:
            with torch_threads(1):
                yield from prefetch(train, work, cores)
        else:
            threads = (
                _threads_for_steps(width, len(first.side("train")), cores) if stacks else cores
            )
            with torch_threads(threads):
                yield from map(train, work)


def train_on_worker(stack: Stack, device: str) -> Outcomes:
    with Cache(stack.cache) as cache:
        if cache.digest != stack.cache_digest:
            raise AadcacheError(f"{stack.cache} changed during the sweep. Run the command again.")
        trainer = Trainer(cache, stack.task, experiment_of(cache, stack.task))
        with torch_threads(1):
            return trainer.train(stack, resolve_devices(device, mps=False)[0])


def _threads_for_steps(width: int, rows: int, cores: int) -> int:
    """A narrow step's matrix products are too short to share, unless its batch is large."""
    if width >= _WIDTH_WORTH_THREADS:
        return cores
    return min(cores, _MOST_THREADS_IF_NARROW) if rows >= _ROWS_WORTH_THREADS else 1


def _with_trainers(
    plan: Sequence[Stack], cache: Cache, first: Experiment
) -> Iterator[tuple[Trainer, Stack]]:
    """A task's features are read only when its first stack comes up."""
    for task, stacks in groupby(plan, lambda stack: stack.task):
        experiment = first if task == plan[0].task else experiment_of(cache, task)
        trainer = Trainer(cache, task, experiment)
        for stack in stacks:
            yield trainer, stack


def _fit_side_by_side(plan: Sequence[Stack], first: Experiment, width: int, cores: int) -> bool:
    """Threads on one task share its features, but each queued task holds a copy of its own."""
    feature_bytes = 4 * width * len(first.side("train"))
    copies = 1 if plan[0].task == plan[-1].task else 2 * cores + 1
    return len(plan) > 1 and feature_bytes * copies <= WINDOW_BYTES
