"""Label files as people bring them to `extract` and `import`, each with its right result."""

import hashlib
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import FIXTURES, extract_tiny, noise_image

import aadcache
from aadcache import AadcacheError
from aadcache.datasets import load_labels, manifest, read_labels
from aadcache.store.cache import Cache

CASES = FIXTURES / "labels"


def cached_labels(name="table"):
    with Cache(Path(f"data/cache/{name}.h5")) as cache:
        return cache.labels


def table_manifest(labels, root="root", **rename):
    return manifest("table", Path(root), load_labels("table", labels, rename))


@pytest.mark.parametrize("form", ["both", "nocount", "pandas", "zero-one"])
def test_celeba_in_its_usual_forms(form):
    extract_tiny("celeba", root=CASES / "celeba-forms" / form)
    assert cached_labels("celeba")[["file", "split", "gender"]].to_numpy().tolist() == [
        ["img_align_celeba/000001.jpg", "train", "male"],
        ["img_align_celeba/000002.jpg", "test", "female"],
    ]


@pytest.mark.parametrize("name", ["list_attr_celeba.txt", "list_eval_partition.txt"])
def test_a_web_page_in_a_label_files_place_is_named(name):
    shutil.copytree(CASES / "celeba-forms/nocount", "root")
    shutil.copy(CASES / "celeba-forms/html/list_attr_celeba.txt", Path("root", name))
    with pytest.raises(AadcacheError, match=f"{name} is a web page"):
        manifest("celeba", Path("root"), None)


def test_celebas_editions_are_never_mixed_and_may_be_png():
    root = Path(shutil.copytree(CASES / "celeba-forms/both", "root"))
    shutil.rmtree(root / "img_align_celeba")
    noise_image(root / "img_align_celeba_png/000001.png", 0)
    assert manifest("celeba", root, None)[["file", "_reason"]].to_numpy().tolist() == [
        ["img_align_celeba_png/000001.png", ""],
        ["img_align_celeba_png/000002.jpg", "file not found"],
    ]


def test_morphs_labels_must_agree_with_the_file_names():
    path = CASES / "morph-shifted-age/morph2_train.csv"
    with pytest.raises(AadcacheError, match="ages .* disagree .* by 16 years"):
        manifest("morph", path.parent, None)
    with pytest.raises(AadcacheError, match="by 16 years"):
        read_labels("morph", path, {})

    corrected = pd.read_csv(path).assign(age=[22, 33, 40, 60])
    assert read_labels("morph", corrected, {})["age"].tolist() == ["22", "33", "40", "60"]
    with pytest.raises(AadcacheError, match="genders .* disagree"):
        read_labels("morph", corrected.assign(gender=list("FFMM")), {})


@pytest.mark.parametrize("flags", [{"path_column": "image_id"}, {}])
def test_ids_without_an_extension_are_found_in_any_folder(flags):
    extract_tiny(labels=CASES / "no-extension/labels.csv", **flags)
    assert cached_labels()["file"].tolist() == ["part_1/IMG_01.jpg", "part_2/IMG_02.jpg"]


def test_an_id_with_two_files_is_found_only_if_they_are_copies():
    for file, seed in {
        "x/a.jpg": 0,
        "y/a.jpg": 0,
        "x/b.jpg": 1,
        "x/b.png": 2,
        "c/c.1.jpg": 3,
    }.items():
        noise_image(Path("root", file), seed)
    rows = table_manifest(pd.DataFrame({"file": ["a", "b", "c.1", "c", "d/" * 3000]}))
    assert rows["file"][rows["_reason"] == ""].tolist() == ["x/a.jpg", "c/c.1.jpg"]


def test_an_unnamed_column_of_image_names_is_the_file():
    extract_tiny(labels=CASES / "unnamed-first-column/labels.csv")
    assert cached_labels()["Male"].tolist() == ["1", "1", "-1", "-1"]


def test_row_numbers_are_not_taken_for_the_names_of_images():
    for number in range(4):
        noise_image(Path(f"root/{number}.jpg"), number)
    with pytest.raises(AadcacheError, match="--path-column"):
        table_manifest(pd.DataFrame({"row": range(4), "gender": "male"}))


def test_fitzpatrick17k_as_published():
    hashes = [hashlib.md5(bytes([number])).hexdigest() for number in range(4)]
    for seed, name in enumerate(hashes):
        noise_image(Path(f"root/images/{name}.jpg"), seed)
    table = pd.DataFrame({"md5hash": hashes, "fitzpatrick_scale": [1, -1, 6, 3]})
    table["url"] = [f"https://example.org/{number}.jpg" for number in range(4)]
    table["url_alphanum"] = [f"httpsexampleorg{number}jpg.jpg" for number in range(4)]
    table.to_csv("fitzpatrick17k.csv")

    rows = table_manifest("fitzpatrick17k.csv")
    assert rows["file"].tolist() == [f"images/{name}.jpg" for name in hashes]
    imported = read_labels("table", "fitzpatrick17k.csv", {})
    for labels in (rows, imported):
        assert labels["fitzpatrick_scale"].tolist() == ["1", "-1", "6", "3"]


@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("waterbirds", "metadata.csv"),
        ("celeba", "list_attr_celeba.txt"),
        ("fairface", "fairface.csv"),
    ],
)
def test_import_reads_a_data_sets_own_file(name, file):
    folder = CASES / "import-dataset-labels"
    aadcache.import_features(folder / "f.npy", labels=folder / file, dataset=name)
    labels = cached_labels(name)
    assert len(labels) == 96
    if name == "fairface":
        runs = aadcache.fit(attr="race", method="linear", jobs=1).runs
        assert runs[["n_train", "n_test"]].to_numpy().tolist() == [[80, 16]]


def test_import_takes_utkfaces_labels_from_its_names():
    names = pd.DataFrame({"file": ["UTKFace/26_1_2_2017.jpg.chip.jpg", "39_1_2017.jpg.chip.jpg"]})
    aadcache.import_features(np.eye(2), labels=names, dataset="utkface")
    labels = cached_labels("utkface")[["age", "gender", "ethnicity"]]
    assert labels.to_numpy().tolist() == [["26", "female", "Asian"], ["", "", ""]]


def test_features_in_another_order_are_joined_by_file():
    folder = CASES / "import-order"
    for name in ("labels", "labels-sorted"):
        aadcache.import_features(
            folder / "features.parquet", labels=folder / f"{name}.csv", name=name
        )
    pd.testing.assert_frame_equal(cached_labels("labels"), cached_labels("labels-sorted"))


def test_a_full_stop_makes_no_new_class():
    folder = CASES / "two-spellings"
    aadcache.import_features(folder / "f.npy", labels=folder / "labels.csv")
    assert set(cached_labels()["income"]) == {"<=50K", ">50K"}
