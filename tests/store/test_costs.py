"""What the store costs follows what it holds."""

import tracemalloc

import h5py
import numpy as np
import pytest
from helpers import people
from xxhash import xxh3_64_intdigest

import aadcache
from aadcache import AadcacheError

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
        assert f'["note", {xxh3_64_intdigest(padded.view(np.uint8))}]' in file["record"].asstr()[0]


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
