"""Ids without an extension must never lead to another row's image or features."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import noise_image

import aadcache
from aadcache import AadcacheError
from aadcache.datasets import manifest
from aadcache.store.cache import Cache
from aadcache.tables import read_table

ROOT = Path("photos")


def rows_of(files, **columns):
    for seed, file in enumerate(files):
        noise_image(ROOT / file, seed)
    return manifest("table", ROOT, read_table(pd.DataFrame(columns)))


def test_an_id_never_takes_the_image_of_an_id_in_another_case():
    rows = rows_of(["one/aB.jpg", "one/cD.jpg", "two/Cd.jpg"], file=["aB", "Ab", "cD", "Cd"])
    assert rows["file"].tolist() == ["one/aB.jpg", "Ab", "one/cD.jpg", "two/Cd.jpg"]
    assert rows["_reason"].tolist() == ["", "file not found", "", ""]


def test_a_column_of_masks_is_not_taken_for_the_images():
    files = ["a1.jpg", "a2.jpg", "a1_mask.png", "a2_mask.png"]
    with pytest.raises(AadcacheError, match="--path-column"):
        rows_of(files, id=["a1", "a2"], mask=files[2:])
    assert rows_of(files, id=["a1", "a2"], name=files[:2])["file"].tolist() == files[:2]


@pytest.mark.parametrize("extension", ["", ".JPG", ".png"])
def test_ids_are_joined_to_the_features_file_names_despite_dots_and_extensions(extension):
    features = pd.DataFrame(np.eye(3), index=["cat.1.jpg", "cat.2.jpg", "dog.1.jpg"])
    labels = pd.DataFrame({"id": ["dog.1", "cat.1", "cat.2"], "kind": ["dog", "cat", "cat"]})
    labels["id"] += extension
    aadcache.import_features(features, labels=labels)
    with Cache(Path("data/cache/table.h5")) as cache:
        assert cache.labels["kind"].tolist() == ["cat", "cat", "dog"]
