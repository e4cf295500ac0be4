"""Spreading tasks over devices, and over Dask clusters whose workers are threads."""

import functools
import threading
import time

import dask
import joblib
import pytest
from distributed import LocalCluster, get_worker

import aadcache
from aadcache import AadcacheError
from aadcache.training import sweep
from aadcache.workers import check_wanted, prefetch, spread, usable_cores

TASKS = list(range(5))
local_cluster = functools.partial(
    LocalCluster,
    host="127.0.0.1",
    protocol="tcp://",
    processes=False,
    threads_per_worker=1,
    dashboard_address="127.0.0.1:0",
)


def on_a_worker(task, device):
    get_worker()  # raises anywhere else
    return task, device


def refuse(task, device):
    raise AadcacheError("A worker's own words.")


def results(cluster, work=on_a_worker):
    return sorted(spread(work, TASKS, ["auto"], cluster.scheduler_address))


def test_a_long_task_ends_when_its_consumer_has_gone():
    started, finished = threading.Event(), []

    def work(task):
        if task == 0:
            started.wait(60)
            return
        started.set()
        for _ in range(1000):
            check_wanted()
            time.sleep(0.01)
        finished.append(task)

    results = prefetch(work, range(2), threads=2)
    next(results)
    assert started.is_set()
    results.close()
    assert not finished
    check_wanted()  # other threads are not affected


def test_each_device_is_used_whatever_backend_joblib_is_set_to(tmp_path):
    def beside_its_partner(task, device):
        (tmp_path / str(task)).touch()
        deadline = time.monotonic() + 60
        while not (tmp_path / str(task ^ 1)).exists() and time.monotonic() < deadline:
            time.sleep(0.01)
        return device

    with joblib.parallel_config(backend="threading"):
        used = sorted(spread(beside_its_partner, range(6), ["cuda:0", "cuda:1"]))
    assert used == ["cuda:0"] * 3 + ["cuda:1"] * 3


def test_a_cluster_of_one_worker_runs_every_task():
    with local_cluster(n_workers=1) as cluster:
        assert results(cluster) == [(task, "auto") for task in TASKS]
        with pytest.raises(AadcacheError, match="own words"):
            results(cluster, refuse)


def test_a_cluster_that_grows_from_none_runs_every_task():
    with local_cluster(n_workers=0) as cluster:
        cluster.adapt(minimum=0, maximum=1, interval="100ms", wait_count=100)
        assert results(cluster) == [(task, "auto") for task in TASKS]


def test_losing_the_scheduler_ends_the_wait():
    impatient = dask.config.set({"distributed.comm.timeouts.connect": "500ms"})
    with impatient, local_cluster(n_workers=0) as cluster:
        closer = threading.Timer(1, cluster.sync, [cluster.scheduler.close])
        closer.start()
        with pytest.raises(AadcacheError, match="Dask scheduler"):
            results(cluster)
        closer.join()


def test_a_sweep_has_a_stack_for_each_worker(cache, monkeypatch):
    sizes = []

    def count_runs(work, stacks, devices, scheduler):
        sizes.extend(len(stack.models) for stack in stacks)
        raise AadcacheError("Counted.")

    monkeypatch.setattr(sweep, "spread", count_runs)
    with local_cluster(n_workers=3) as cluster, pytest.raises(AadcacheError, match="Counted"):
        aadcache.fit(method="aad", seeds=6, scheduler=cluster.scheduler_address)
    assert sizes == [2, 2, 2]


@pytest.mark.parametrize(("value", "cores"), [("1", 1), ("3,2", 3), ("64", 8), ("", 8), ("0", 8)])
def test_omp_num_threads_limits_the_cores_unless_jobs_is_given(value, cores, monkeypatch):
    monkeypatch.setattr(joblib, "cpu_count", lambda: 8)
    monkeypatch.setenv("OMP_NUM_THREADS", value)
    assert (usable_cores(), usable_cores(jobs=5)) == (cores, 5)
