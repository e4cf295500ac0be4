import stat
from pathlib import Path

import h5py
import numpy as np
import pytest
from helpers import extract_tiny, features_of, people, photo_folder

import aadcache
from aadcache import AadcacheError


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
    features = features_of(cache)
    for place in range(0, len(whole), len(whole) // 150):
        patch = {"flip": bytes([whole[place] ^ 4]), "zero": bytes(512), "cut": b""}[damage]
        cache.path.write_bytes(
            whole[:place] + patch + (whole[place + len(patch) :] if patch else b"")
        )
        try:
            damaged = aadcache.info(verify=True)
            assert np.array_equal(features_of(damaged), features)
            assert damaged.labels.equals(cache.labels) and damaged.digest == cache.digest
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
