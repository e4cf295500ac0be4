"""Real processes that are killed, starved of disk, or spread over a cluster.

AADCACHE_TEST_KILLS sets how often the commands are killed at a random moment.
"""

import os
import random
import resource
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import chdir
from pathlib import Path
from types import SimpleNamespace

import pytest
from helpers import config_of, photo_folder, predictions_of, process, weights_of

import aadcache

EXTRACT = shlex.split("extract --dataset table --root photos --weights random --device cpu")
FIT = shlex.split("fit --attr ethnicity --method aad,mam,mtl --seeds 3 --device cpu")


def extract(data, device="cpu", **options):
    return aadcache.extract(
        "table", root="photos", weights="random", device=device, data=data, **options
    )


def fit(data, device="cpu", **options):
    methods = ["aad", "mam", "mtl"]
    return aadcache.fit(
        attr="ethnicity", method=methods, seeds=3, device=device, data=data, **options
    )


def contents(data):
    """The cache's digest and every run's checksums. Reading them checks that they are whole."""
    ids = [folder.name for folder in Path(data).glob("runs/[!.]*")]
    assert all(len(predictions_of(id_, data)) and weights_of(id_, data) for id_ in ids)
    checksums = {id_: config_of(id_, data)["files"] for id_ in ids}
    return aadcache.info(verify=True, data=data).digest, checksums


def leftovers(data):
    """Hidden files, other than those that are meant to stay."""
    hidden = Path(data).rglob(".*")
    return [path for path in hidden if not path.name.endswith((".lock", ".requested", ".last-fit"))]


def wait_for(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    """Photos, and what both commands make of them in one process when nothing goes wrong."""
    folder = tmp_path_factory.mktemp("undisturbed")
    with chdir(folder):
        labels = photo_folder(Path("photos"), 100)
        partial = extract("partial", labels=labels[:24])
        started = time.monotonic()
        extract("whole")
        extracted = time.monotonic()
        fit("whole")
        durations = (extracted - started, time.monotonic() - extracted)
        digest, runs = contents("whole")
    return SimpleNamespace(
        folder=folder, partial_digest=partial.digest, digest=digest, runs=runs, durations=durations
    )


@pytest.fixture
def expected(undisturbed):
    shutil.copytree(undisturbed.folder, ".", dirs_exist_ok=True)
    return undisturbed


def test_a_kill_at_any_moment_loses_nothing_and_the_command_resumes(expected):
    rng = random.Random(0)
    for trial in range(int(os.environ.get("AADCACHE_TEST_KILLS", 4))):
        fitting = trial % 2
        shutil.rmtree("data", ignore_errors=True)
        shutil.copytree("whole/cache" if fitting else "partial/cache", "data/cache")
        with process(*(FIT if fitting else EXTRACT)) as victim:
            victim.stderr.readline()  # start-up is over
            time.sleep(rng.uniform(0, 1.1 * expected.durations[fitting]))
            victim.send_signal(signal.SIGINT if trial % 8 in (2, 3) else signal.SIGKILL)
            victim.communicate(timeout=60)
        digest, runs = contents("data")
        assert digest in (expected.partial_digest, expected.digest)
        assert runs.items() <= expected.runs.items()
        (fit if fitting else extract)("data")
        assert contents("data") == (expected.digest, expected.runs if fitting else {})
        assert leftovers("data") == []


def test_a_full_disk_gives_a_message_and_the_command_resumes(expected):
    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1_500_000, 1_500_000))

    with process(*EXTRACT, preexec_fn=small_disk) as starved:
        message = starved.communicate()[1]
    assert starved.returncode == 1 and "File too large" in message and "Traceback" not in message
    assert aadcache.list_caches() == [] and list(Path("data").rglob("*.shard"))
    assert extract("data").digest == expected.digest and leftovers("data") == []


@pytest.fixture
def cluster():
    """A real scheduler and two workers on loopback. They have another working directory."""
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    address, dask = f"tcp://127.0.0.1:{port}", [sys.executable, "-m", "dask"]
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    commands = [[*dask, "scheduler", "--port", str(port), *local]]
    commands += [[*dask, "worker", address, "--nthreads", "1", "--no-nanny", *local]] * 2
    Path("elsewhere").mkdir()
    started = [subprocess.Popen(c, cwd="elsewhere", stderr=subprocess.DEVNULL) for c in commands]
    try:
        from distributed import Client

        with Client(address, timeout=60) as client:
            client.wait_for_workers(2, timeout=60)
        yield address, started[1:]
    finally:
        for one in started:
            one.kill()
            one.wait()


@pytest.mark.parametrize("stage", ["extract", "fit"])
def test_dask_gives_the_local_result_though_a_worker_dies(expected, cluster, stage):
    address, workers = cluster
    if stage == "fit":
        shutil.copytree("whole/cache", "data/cache")

    def kill_midway():
        wait_for(
            lambda: any(Path("data").rglob("*.shard" if stage == "extract" else "config.json"))
        )
        workers[0].kill()

    killer = threading.Thread(target=kill_midway)
    killer.start()
    {"extract": extract, "fit": fit}[stage]("data", scheduler=address)
    killer.join()
    assert workers[0].wait(5) == -signal.SIGKILL
    assert contents("data") == (expected.digest, expected.runs if stage == "fit" else {})


def test_one_worker_for_each_device_gives_the_local_result(expected):
    extract("data", "cpu,cpu")
    fit("data", "cpu,cpu")
    assert contents("data") == (expected.digest, expected.runs)
