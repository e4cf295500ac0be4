"""A command that must write refuses a read-only data folder before it does any work."""

import importlib
from pathlib import Path

import pytest
from helpers import people
from read_only import read_only

import aadcache
from aadcache import AadcacheError

# Each command, with the first costly step that it must not reach.
COMMANDS = {
    "aadcache.datasets.manifest": lambda: aadcache.extract("table", root="."),
    "aadcache.extraction.arrays.read_features": lambda: aadcache.import_features(
        people(9)[0], labels=people(9)[1]
    ),
    "aadcache.training.sweep._train": lambda: aadcache.fit(epochs=2),
    "aadcache.training.probes.probe_runs": lambda: aadcache.probe(),
    "aadcache.api.demonstration.draw_set": lambda: aadcache.demo(),
}


@pytest.mark.parametrize("work", COMMANDS)
def test_a_writing_command_is_refused_before_its_work(work, cache, monkeypatch):
    aadcache.fit(method="linear")
    module, _, function = work.rpartition(".")
    monkeypatch.setattr(importlib.import_module(module), function, None)
    with read_only(Path("data")), pytest.raises(AadcacheError, match="Cannot write to .*--data"):
        COMMANDS[work]()


def test_a_fit_whose_runs_are_stored_only_reads(cache):
    ids = aadcache.fit(method="linear").runs["id"].tolist()
    with read_only(Path("data")):
        assert aadcache.fit(method="linear").runs["id"].tolist() == ids
