"""What the store costs follows what it holds."""

import os
import shutil
import tracemalloc
from pathlib import Path

import h5py
import numpy as np
import pytest
from helpers import FIXTURES, people

import aadcache
from aadcache import AadcacheError
from aadcache.store.files import checksum
from aadcache.store.runs import CONFIG, write_folder
from aadcache.store.selection import select_runs

LONG = "é" * 5_000


def with_one_long_cell(rows):
    features, labels = people(rows, width=10)
    labels["note"] = "short"
    labels.loc[rows // 2, "note"] = LONG
    return aadcache.import_features(features, labels=labels)


def test_one_long_cell_takes_neither_disk_nor_memory():
    with_one_long_cell(20).path.unlink()  # so that imports are not counted
    tracemalloc.start()
    try:
        cache = with_one_long_cell(4_000)  # 40 MB when padded
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert cache.path.stat().st_size < 500_000 and peak < 10_000_000
    assert cache.labels["note"][2_000] == LONG
    assert len(cache.render()) < 5_000


def test_a_compressed_column_keeps_its_values_and_the_first_releases_checksum():
    cache = with_one_long_cell(300)
    cells = cache.labels["note"].tolist()
    padded = np.array([cell.encode() for cell in cells])
    with h5py.File(cache.path) as file:
        assert file["labels/note"].compression
        assert file["labels/note"].asstr()[:].tolist() == cells
        assert f'["note", {checksum(padded.view(np.uint8))}]' in file["record"].asstr()[0]


@pytest.mark.parametrize("patch", [b"\x55", bytes(200)])
def test_damage_to_a_compressed_column_is_refused(patch):
    path = with_one_long_cell(300).path
    with h5py.File(path) as file:
        offset = file["labels/note"].id.get_chunk_info(1).byte_offset
    with path.open("r+b") as file:
        file.seek(offset + 30)
        file.write(patch)
    with pytest.raises(AadcacheError, match="table.h5 is damaged"):
        aadcache.info()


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
