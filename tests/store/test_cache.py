import stat
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from helpers import extract_tiny, people, photo_folder
from hypothesis import given
from hypothesis import strategies as st

import aadcache
from aadcache import AadcacheError
from aadcache.store import cache_writer
from aadcache.store.cache import Cache
from aadcache.store.records import IMPORTED, Origin, RecipeRecord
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


def test_plain_h5py_reads_it_and_only_its_owner_may(cache):
    features, labels = people(600)
    with h5py.File(cache.path) as file:
        assert file["features/embedding"].dtype == np.float32
        assert np.array_equal(file["features/embedding"][:], features)
        assert file["labels/gender"].asstr()[:].tolist() == labels["gender"].tolist()
        assert file["labels/age"][:].tolist() == labels["age"].tolist()
    aadcache.fit(epochs=1)
    assert {stat.S_IMODE(path.stat().st_mode) & 0o077 for path in Path("data").rglob("*")} == {0}


@pytest.mark.parametrize("damage", ["flip", "zero", "cut"])
def test_damage_anywhere_is_refused_or_touches_nothing_that_is_read(cache, damage):
    whole, refused = cache.path.read_bytes(), 0
    with Cache(cache.path) as good:
        features, labels = good.features("embedding"), good.labels
    for place in range(0, len(whole), len(whole) // 150):
        patch = {"flip": bytes([whole[place] ^ 4]), "zero": bytes(512), "cut": b""}[damage]
        cache.path.write_bytes(
            whole[:place] + patch + (whole[place + len(patch) :] if patch else b"")
        )
        try:
            with Cache(cache.path) as damaged:
                damaged.verify()
                assert np.array_equal(damaged.features("embedding"), features)
                assert damaged.labels.equals(labels) and damaged.digest == cache.digest
        except AadcacheError as error:
            assert "utkface.h5" in str(error)
            refused += 1
    assert refused > 100


def test_commands_refuse_a_damaged_block(cache, run):
    with h5py.File(cache.path, "r+") as file:
        file["features/embedding"][300, 2] += 1
    for command in ("info --verify", "fit"):
        assert "utkface.h5 is damaged" in run(command, status=1).stderr


def test_a_newer_format_says_to_upgrade(cache, run):
    with h5py.File(cache.path, "r+") as file:
        file.attrs["format_version"] = 2
    assert "Upgrade aadcache" in run("info", status=1).stderr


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


@pytest.mark.parametrize("name", ["../x", "a/b", ".hidden", "/tmp/x"])
def test_a_name_cannot_leave_the_cache_folder(name):
    features, labels = people(20)
    with pytest.raises(AadcacheError, match="cannot name a cache"):
        aadcache.import_features(features, labels=labels, name=name)
    assert not list(Path().iterdir())


@pytest.mark.parametrize("array", ["features/embedding", "checksums/embedding"])
def test_extracting_again_repairs_damaged_features_or_checksums(array):
    photo_folder(Path("data/table"), 8)
    cache, _ = extract_tiny()
    with h5py.File(cache.path, "r+") as file:
        file[array][0] = 7
    assert extract_tiny()[1] == 8
    assert aadcache.info(verify=True).digest == cache.digest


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
