"""A data set's own label file means the same to `import` as to `extract`."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import FIXTURES, extract_tiny, noise_image

import aadcache
from aadcache import AadcacheError

CASES = FIXTURES / "labels"
PUBLISHED = {
    "morph": {
        "morph_2008_nonCommercial.csv": "id_num,race,gender,age,photo\n"
        "007,B,F,26,train/1.jpg\n7,W,M,40,val/2.jpg"
    },
    "fairface": {
        "labels.csv": "file,age,gender,race,service_test\n"
        "train/1.jpg,3-9,Male,Black,True\nval/2.jpg,Oct-19,Female,White,True"
    },
    "celeba": {
        "Anno/list_attr_celeba.txt": "2\nBlond_Hair Male \n1.jpg -1  1\n2.jpg  1 -1\n",
        "Eval/list_eval_partition.txt": "2.jpg 2\n1.jpg 0\n",
        "Anno/identity_CelebA.txt": "1.jpg 28\n2.jpg 5\n",
    },
    "waterbirds": {
        "metadata.csv": "img_id,img_filename,y,split,place\n1,train/1.jpg,1,0,0\n2,val/2.jpg,0,1,1"
    },
}
EXPECTED = {
    "morph": {"subject": ["007", "7"], "ethnicity": ["Black", "White"]},
    "fairface": {"split": ["train", "test"], "ethnicity": ["Black", "White"]},
    "celeba": {"split": ["train", "test"], "subject": ["28", "5"], "gender": ["male", "female"]},
    "waterbirds": {"split": ["train", "val"], "bird": ["waterbird", "landbird"]},
}


def label_file(name):
    """Lay the data set out, with two images."""
    for file, text in PUBLISHED[name].items():
        Path("root", file).parent.mkdir(parents=True, exist_ok=True)
        Path("root", file).write_text(text)
    noise_image(Path("root/train/1.jpg"), 1)
    noise_image(Path("root/val/2.jpg"), 2)
    return Path("root", next(iter(PUBLISHED[name])))


def imported(name, labels, rows=2):
    return aadcache.import_features(np.eye(rows), labels=labels, dataset=name, replace=True).labels


@pytest.mark.parametrize("name", PUBLISHED)
def test_import_decodes_a_published_label_file_as_extract_does(name):
    path = label_file(name)
    labels = imported(name, path)
    assert labels[list(EXPECTED[name])].to_dict("list") == EXPECTED[name]

    cache, _ = extract_tiny(name, root="root", labels=path, align="none", replace=True)
    extracted = cache.labels.drop(columns=["file", "sha256"], errors="ignore")
    assert labels[extracted.columns].to_dict("list") == extracted.to_dict("list")


@pytest.mark.parametrize("name", [*PUBLISHED, "utkface"])
def test_a_table_in_our_own_columns_is_imported_as_it_is(name):
    own = {"file": ["a", "b"], "gender": ["male", "female"], "ethnicity": ["W", "B"]}
    own |= {"age": ["3", "40"], "bird": ["auk", "wren"], "place": ["sea", "wood"]}
    assert imported(name, pd.DataFrame(own)).to_dict("list") == own


def test_morphs_id_num_is_the_subject_beside_labels_in_words():
    table = pd.DataFrame({"id_num": ["007", "7"], "ethnicity": ["White", "Black"]})
    assert imported("morph", table)["subject"].tolist() == ["007", "7"]


def test_fairface_keeps_its_split_in_a_table_with_fewer_columns():
    table = pd.DataFrame({"file": ["train/1.jpg", "val/1.jpg"], "race": ["White", "Black"]})
    assert imported("fairface", table)["split"].tolist() == ["train", "test"]
    assert "split" not in imported("fairface", table[1:], rows=1)


def test_celeba_coded_with_0_and_1_and_without_its_partition():
    Path("attributes.csv").write_text("image_id,Blond_Hair,Male\n1.jpg,0,1\n2.jpg,1,0")
    labels = imported("celeba", "attributes.csv")
    assert labels["Blond_Hair"].tolist() == ["no", "yes"]
    assert "split" not in labels


@pytest.mark.parametrize("name", PUBLISHED)
def test_extract_obeys_the_column_flags_for_a_built_in_data_set(name):
    path = label_file(name)
    if name == "celeba":
        path.write_text("image_id,Blond_Hair,Male\n1.jpg,-1,1\n2.jpg,1,-1")
    table = pd.read_csv(path, dtype=str).assign(
        where=["val/2.jpg", "train/1.jpg"], who=["ann", "bob"], side=["Test", "Train"]
    )
    flags = {"path_column": "where", "subject_column": "who", "split_column": "side"}
    cache, _ = extract_tiny(name, root="root", labels=table, align="none", **flags)
    assert cache.labels[["file", "subject", "split"]].to_numpy().tolist() == [
        ["val/2.jpg", "ann", "test"],
        ["train/1.jpg", "bob", "train"],
    ]


def test_a_placeholder_subject_is_refused_by_import_and_extract():
    table = pd.DataFrame({"file": [f"{row}.jpg" for row in range(100)], "subject": "unknown"})
    with pytest.raises(AadcacheError, match="'unknown' is the subject of 100 rows"):
        aadcache.import_features(np.eye(100), labels=table)
    with pytest.raises(AadcacheError, match="'unknown' is the subject of 100 rows"):
        extract_tiny(root=".", labels=table)


def test_morphs_labels_must_agree_with_the_file_names():
    path = CASES / "morph-shifted-age/morph2_train.csv"
    with pytest.raises(AadcacheError, match="ages .* disagree .* by 16 years"):
        extract_tiny("morph", root=path.parent)
    with pytest.raises(AadcacheError, match="by 16 years"):
        imported("morph", path, rows=4)

    corrected = pd.read_csv(path).assign(age=[22, 33, 40, 60])
    assert imported("morph", corrected, rows=4)["age"].tolist() == ["22", "33", "40", "60"]
    with pytest.raises(AadcacheError, match="genders .* disagree"):
        imported("morph", corrected.assign(gender=list("FFMM")), rows=4)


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
    labels = aadcache.info(name).labels
    assert len(labels) == 96
    if name == "fairface":
        runs = aadcache.fit(attr="race", method="linear", jobs=1).runs
        assert runs[["n_train", "n_test"]].to_numpy().tolist() == [[80, 16]]


def test_import_takes_utkfaces_labels_from_its_names():
    names = pd.DataFrame({"file": ["UTKFace/26_1_2_2017.jpg.chip.jpg", "39_1_2017.jpg.chip.jpg"]})
    aadcache.import_features(np.eye(2), labels=names, dataset="utkface")
    labels = aadcache.info("utkface").labels[["age", "gender", "ethnicity"]]
    assert labels.to_numpy().tolist() == [["26", "female", "Asian"], ["", "", ""]]


def test_features_in_another_order_are_joined_by_file():
    folder = CASES / "import-order"
    for name in ("labels", "labels-sorted"):
        aadcache.import_features(
            folder / "features.parquet", labels=folder / f"{name}.csv", name=name
        )
    pd.testing.assert_frame_equal(
        aadcache.info("labels").labels, aadcache.info("labels-sorted").labels
    )


def test_a_full_stop_makes_no_new_class():
    folder = CASES / "two-spellings"
    aadcache.import_features(folder / "f.npy", labels=folder / "labels.csv")
    assert set(aadcache.info().labels["income"]) == {"<=50K", ">50K"}


@pytest.mark.parametrize("extension", ["", ".JPG", ".png"])
def test_ids_are_joined_to_the_features_file_names_despite_dots_and_extensions(extension):
    features = pd.DataFrame(np.eye(3), index=["cat.1.jpg", "cat.2.jpg", "dog.1.jpg"])
    labels = pd.DataFrame({"id": ["dog.1", "cat.1", "cat.2"], "kind": ["dog", "cat", "cat"]})
    labels["id"] += extension
    with pytest.raises(AadcacheError, match="--path-column"):
        aadcache.import_features(features, labels=labels)
    aadcache.import_features(features, labels=labels, path_column="id")
    assert aadcache.info().labels["kind"].tolist() == ["cat", "cat", "dog"]
