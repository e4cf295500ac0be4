"""A run's id changes when its result would, and only then."""

import shutil

from helpers import config_of, editing_config

import aadcache


def test_one_seed_under_two_ids_is_never_pooled_twice(cache):
    first, copy = aadcache.fit(epochs=1).runs["id"][0], "0123456789ab"
    shutil.copytree(f"data/runs/{first}", f"data/runs/{copy}")
    with editing_config(copy) as config:
        config["id"] = copy
    assert set(aadcache.report().summary["seeds"]) == {1}


def test_without_subjects_the_split_has_the_rows_of_the_first_release(cache):
    report = aadcache.fit(epochs=1, validation=0.2)
    assert config_of(report.runs["id"][0])["split"]["digest"][:12] == "c7183e63c4f8"
    assert not report.runs["earlier_revision"].any()
