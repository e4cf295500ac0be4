"""Running independent tasks on threads, on several GPUs or on a Dask cluster."""

import functools
import operator
import os
import tempfile
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from aadcache.errors import AadcacheError, needs_extra
from aadcache.progress import log

if TYPE_CHECKING:
    from distributed import Client

Task = TypeVar("Task")
Result = TypeVar("Result")
Other = TypeVar("Other")

_abandoned: ContextVar[threading.Event] = ContextVar("abandoned")
"""On a thread of `prefetch`, the event that is set when its consumer has gone."""


def usable_cores(jobs: int | None = None) -> int:
    """`jobs` if given, else the cores that affinity, quotas and OMP_NUM_THREADS leave to us."""
    if jobs is not None and jobs < 1:
        raise AadcacheError("--jobs must be at least 1. Leave it out to use every core.")
    if jobs is not None:
        return jobs
    from joblib import cpu_count

    limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()  # its outermost level
    if limit.isdecimal() and int(limit) > 0:
        return min(int(limit), cpu_count())
    return cpu_count()


@contextmanager
def blas_threads(count: int) -> Iterator[None]:
    """Give NumPy's matrix products this many threads, and SciPy's one.

    Their wheels each bring a BLAS, whose threads spin for a while after a call. Calls to the two
    in turn would leave each fighting the other's idle threads, and take three times as long.
    """
    from threadpoolctl import ThreadpoolController

    libraries = ThreadpoolController().select(user_api="blas")
    of_scipy = [one["filepath"] for one in libraries.info() if "scipy.libs" in one["filepath"]]
    with libraries.limit(limits=count), libraries.select(filepath=of_scipy).limit(limits=1):
        yield


def chunks(items: Sequence[Task], size: int) -> list[Sequence[Task]]:
    """Cut `items` into consecutive pieces of `size`. The last may be shorter."""
    return [items[start : start + size] for start in range(0, len(items), size)]


def prefetch(
    work: Callable[[Task], Result], tasks: Iterable[Task], threads: int
) -> Generator[Result, None, None]:
    """Map on threads, in order, staying only a little ahead of the consumer.

    joblib's generators run ahead without bound, which would pile features up in memory.
    """
    abandoned = threading.Event()
    pool = ThreadPoolExecutor(threads, initializer=_abandoned.set, initargs=(abandoned,))
    running: deque[Future[Result]] = deque()
    try:
        for task in tasks:
            running.append(pool.submit(work, task))
            if len(running) > 2 * threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        abandoned.set()
        pool.shutdown(cancel_futures=True)


def both(first: Callable[[], Result], second: Callable[[], Other]) -> tuple[Result, Other]:
    """Call two functions side by side, on threads."""
    results: Iterator[Any] = prefetch(operator.call, [first, second], threads=2)
    of_first, of_second = results
    return of_first, of_second


def check_wanted() -> None:
    """End a long `prefetch` task whose consumer has gone. Ctrl-C reaches only the main thread."""
    abandoned = _abandoned.get(None)
    if abandoned and abandoned.is_set():
        raise CancelledError


def spread(
    work: Callable[[Task, str], Result],
    tasks: Sequence[Task],
    devices: Sequence[str],
    scheduler: str | None = None,
) -> Iterator[Result]:
    """Call `work(task, device)` in other processes, and yield the results as they finish.

    Locally there is one worker for each entry of `devices`. On Dask every worker gets the
    first entry, and resolves it on its own machine.
    """
    if scheduler is not None:
        calls = [functools.partial(work, task, devices[0]) for task in tasks]
        yield from _on_cluster(calls, scheduler)
        return

    from joblib import Parallel, delayed

    with tempfile.TemporaryDirectory() as lock_folder:
        # A device is claimed by a process, so threads from the caller's joblib config will not do.
        pool = Parallel(len(devices), "loky", return_as="generator_unordered", batch_size=1)
        yield from pool(
            delayed(_on_own_device)(work, task, lock_folder, tuple(devices)) for task in tasks
        )


def cluster_threads(scheduler: str) -> int:
    """How many tasks a Dask cluster runs at once. One without workers yet counts as one."""
    with _connect(scheduler) as client:
        return max(sum(client.nthreads().values()), 1)


def _connect(scheduler: str) -> "Client":
    with needs_extra("dask"):
        from distributed import Client
    try:
        return Client(scheduler, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise AadcacheError(f"No Dask scheduler answers at {scheduler}: {error}") from error


def _on_cluster(calls: Sequence[Callable[[], Result]], scheduler: str) -> Iterator[Result]:
    """Every task is submitted at once, since an adaptive cluster grows by the tasks that wait."""
    with needs_extra("dask"):
        from distributed import KilledWorker, as_completed
    with _connect(scheduler) as client:
        if not client.nthreads():
            log.info("The cluster has no workers yet. The tasks will start when one joins.")
        # No list of the futures is kept, or Dask would repeat a dead worker's finished tasks.
        finished = as_completed(client.map(operator.call, calls, pure=False), loop=client.loop)
        try:
            for future in finished:
                yield future.result()
        except KilledWorker as error:
            raise AadcacheError(
                "A task ended each Dask worker that tried it. Their logs say why, which is "
                "often too little memory. The same command resumes."
            ) from error
        except CancelledError as error:
            raise AadcacheError(
                f"The Dask scheduler at {scheduler} has gone, or cancelled the tasks. "
                "The same command resumes."
            ) from error


def _on_own_device(
    work: Callable[[Task, str], Result], task: Task, lock_folder: str, devices: tuple[str, ...]
) -> Result:
    device, _lock = _claim_device(lock_folder, devices)
    return work(task, device)


@functools.lru_cache(maxsize=1)
def _claim_device(lock_folder: str, devices: tuple[str, ...]) -> tuple[str, Any]:
    """Lock the first free device. `lru_cache` holds the lock for this process's later tasks."""
    from filelock import FileLock, Timeout

    for slot, device in enumerate(devices):
        lock = FileLock(Path(lock_folder) / str(slot))
        try:
            lock.acquire(blocking=False)
        except Timeout:
            continue
        return device, lock
    raise RuntimeError("There are more workers than devices.")
