"""A run's id changes when its result would, and only then."""

import json
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

from helpers import FIXTURES, stored

import aadcache
from aadcache.protocol.settings import Settings
from aadcache.store.files import digest
from aadcache.store.records import run_id
from aadcache.training.methods import METHODS

RELEASED_AAD = "83ae83601d76"


def released_run():
    shutil.copytree(FIXTURES / "format-1", "data")
    return stored(RELEASED_AAD)


def id_of(run, settings):
    cache = run.cache
    return run_id(cache.name, cache.digest, run.task, settings, run.record.revision)


def test_a_new_setting_changes_only_the_ids_of_runs_that_use_it():
    @dataclass(frozen=True, kw_only=True)
    class LaterSettings(Settings):
        weight_decay: float = 0.0

    run = released_run()
    later = LaterSettings(**vars(run.settings))
    assert id_of(run, later) == RELEASED_AAD
    assert id_of(run, replace(later, weight_decay=0.1)) != RELEASED_AAD


def test_one_seed_under_two_ids_is_never_pooled_twice(cache):
    first = stored(aadcache.fit(epochs=1).runs["id"][0])
    copy = Path(shutil.copytree(first.path, "data/runs/0123456789ab"))
    config = {**json.loads((copy / "config.json").read_text()), "id": copy.name}
    del config["checksum"]
    (copy / "config.json").write_text(json.dumps({**config, "checksum": digest(config)}))
    assert set(aadcache.report().summary["seeds"]) == {1}


def test_runs_of_an_earlier_revision_of_a_method_are_marked_and_kept_apart(cache, monkeypatch, run):
    aadcache.fit(epochs=1)
    assert "earlier" not in run("report").stdout + run("runs").stdout
    monkeypatch.setitem(METHODS, "aad", replace(METHODS["aad"], revision=99))
    aadcache.fit(epochs=1)
    report = aadcache.report()
    assert report.runs["earlier_revision"].tolist() == [False, True]
    assert report.verdicts.empty and "(earlier revision)" in report.render()
    assert "earlier_revision" in run("runs").stdout


def test_without_subjects_the_split_has_the_rows_of_the_first_release(cache):
    report = aadcache.fit(epochs=1, validation=0.2)
    assert stored(report.runs["id"][0]).split.digest[:12] == "c7183e63c4f8"
    assert not report.runs["earlier_revision"].any()
