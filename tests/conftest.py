import os
import shlex

import pytest
from click.testing import CliRunner
from helpers import people
from hypothesis import HealthCheck, settings

import aadcache
from aadcache.cli import cli
from aadcache.extraction import downloads

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    """Every test has an empty working directory, and may download from this machine only."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("AADCACHE_DATA", raising=False)
    monkeypatch.delenv("AADCACHE_CACHE", raising=False)
    check_reachable = downloads.check_reachable

    def local_only(url):
        if not url.startswith("http://127.0.0.1:"):
            raise ConnectionError("the tests have no network")
        check_reachable(url)

    monkeypatch.setattr(downloads, "check_reachable", local_only)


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
