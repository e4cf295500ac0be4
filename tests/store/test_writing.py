"""The store's own steps: blocks, locks, shards, and how often it lists the runs."""

import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import FIXTURES, people
from hypothesis import given
from hypothesis import strategies as st

import aadcache
from aadcache import AadcacheError
from aadcache.store import cache_writer
from aadcache.store.cache import Cache
from aadcache.store.records import IMPORTED, Origin, RecipeRecord
from aadcache.store.runs import CONFIG, write_folder
from aadcache.store.selection import select_runs
from aadcache.store.shards import Shard, intact_shards, load_shard, save_shard

texts = st.text(st.characters(exclude_categories=["Cs", "Cc"]), max_size=12) | st.integers().map(
    str
)


@given(st.data(), st.integers(1, 700), st.sampled_from([1, 7, 3000]))
def test_a_cache_gives_back_what_was_written(data, rows, width):
    rng = np.random.default_rng(rows)
    features = rng.standard_normal((rows, width), np.float32)
    columns = data.draw(
        st.dictionaries(
            texts.filter(bool), st.lists(texts, min_size=1, max_size=3), min_size=1, max_size=3
        )
    )
    labels = pd.DataFrame({k: [v[i % len(v)] for i in range(rows)] for k, v in columns.items()})
    path = Path("c.h5")
    with cache_writer.claim(path) as work, cache_writer.writing(path, work, {"x": width}) as writer:
        for batch in np.split(features, np.sort(rng.integers(0, rows, 3))):
            writer.append({"x": batch})
        writer.finish(
            labels,
            skipped=labels[:0],
            landmarks=np.empty((0, 6)),
            dataset="table",
            recipe=RecipeRecord(backbone=IMPORTED, untrained=False),
            origin=Origin(),
        )
    with Cache(path) as cache:
        picks = rng.integers(0, rows, 50)
        assert np.array_equal(cache.features("x"), features)
        assert np.array_equal(cache.features("x", picks), features[picks])
        assert cache.labels.to_dict("list") == labels.to_dict("list")


def test_a_second_writer_is_told_and_leaves_the_firsts_files(cache, monkeypatch):
    monkeypatch.setattr(cache_writer, "_SECONDS_TO_WAIT", 0.1)
    features, labels = people()
    with cache_writer.claim(cache.path) as work:
        (work / "half.tmp").touch()
        with pytest.raises(AadcacheError, match="Another process"):
            aadcache.import_features(features, labels=labels, name="utkface", replace=True)
        assert (work / "half.tmp").exists()


def test_a_reader_keeps_the_old_file_during_a_rewrite(cache):
    features, labels = people(50, seed=1)
    with Cache(cache.path) as reader:
        aadcache.import_features(features, labels=labels, name="utkface", replace=True)
        assert np.array_equal(reader.features("embedding"), people(600)[0])
    assert len(aadcache.info().labels) == 50


def saved_shard():
    values = np.random.default_rng(0).normal(size=(2, 9)).astype(np.float32)
    features = {"landmarks": values[:, :3]}  # a layer may have any name
    shard = Shard(keys=["a", "b"], reasons=["", "bad"], features=features, landmarks=values[:, 3:])
    save_shard(Path(), shard)
    return shard, next(Path().glob("*.shard"))


def test_a_shard_comes_back_as_it_was_saved():
    shard, _ = saved_shard()
    [(_, loaded)] = intact_shards(Path())
    assert (loaded.keys, loaded.reasons) == (shard.keys, shard.reasons)
    assert np.array_equal(loaded.features["landmarks"], shard.features["landmarks"])
    assert np.array_equal(loaded.landmarks, shard.landmarks)


def test_any_flipped_bit_or_cut_in_a_shard_is_found():
    _, path = saved_shard()
    content = path.read_bytes()
    for position in range(len(content)):
        flipped = bytearray(content)
        flipped[position] ^= 1
        for damaged in (flipped, content[:position]):
            path.write_bytes(damaged)
            assert load_shard(path) is None


@pytest.fixture
def listings(monkeypatch):
    """Grows by one whenever the folder of runs is listed."""
    scandir, seen = os.scandir, []

    def counting(path):
        if not isinstance(path, int) and Path(path).name == "runs":
            seen.append(path)
        return scandir(path)

    monkeypatch.setattr(os, "scandir", counting)
    return seen


def test_saving_and_removing_do_not_list_the_runs_for_each_run(listings):
    ids = [f"{number:012x}" for number in range(20)]
    for id_ in ids * 2:
        write_folder(Path("data/runs", id_), {CONFIG: b""})
    assert not listings
    assert aadcache.remove_runs(ids) == ids
    assert len(listings) <= 2 and aadcache.list_runs().empty


def test_many_names_are_found_in_one_listing(listings):
    shutil.copytree(FIXTURES / "format-1", "data")
    ids = aadcache.list_runs()["id"].tolist()
    listings.clear()
    assert [run.id for run in select_runs(Path("data"), [id_[:3] for id_ in ids])] == ids
    assert len(listings) == 1
