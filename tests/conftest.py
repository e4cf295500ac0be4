import os
import shlex
import socket

import pytest
from click.testing import CliRunner
from helpers import needs_cuda, people
from huggingface_hub import constants
from hypothesis import HealthCheck, settings

import aadcache
from aadcache.cli import cli

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# The test processes that start from this one share the cores, so their idle threads must not spin.
os.environ["OMP_WAIT_POLICY"] = "PASSIVE"
os.environ["OPENBLAS_THREAD_TIMEOUT"] = "4"
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_itemcollected(item):
    """`pytest -m cuda` runs the tests that need a GPU."""
    if needs_cuda.mark in item.iter_markers():
        item.add_marker("cuda")


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    """Every test has an empty working directory."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("AADCACHE_DATA", raising=False)
    monkeypatch.delenv("AADCACHE_CACHE", raising=False)


@pytest.fixture(autouse=True)
def no_network(tmp_path_factory, monkeypatch):
    """A test can look up this machine only, and has an empty Hugging Face cache."""
    look_up = socket.getaddrinfo

    def local_only(host, *arguments, **options):
        if host not in (None, "", "127.0.0.1", "::1", "localhost", socket.gethostname()):
            raise socket.gaierror("the tests have no network")
        return look_up(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", local_only)
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")  # for the processes that a test starts
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path_factory.mktemp("hub")))


@pytest.fixture
def run():
    """Run a command line in this process. Anything but a clean exit raises."""

    def invoke(line, status=0):
        result = CliRunner().invoke(cli, shlex.split(line), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return invoke


@pytest.fixture
def cache():
    """An imported cache under the UTKFace protocol."""
    features, labels = people(600)
    return aadcache.import_features(features, labels=labels, dataset="utkface")
