"""A data set's own label file means the same to `import` as to `extract`."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import extract_tiny, noise_image

import aadcache
from aadcache import AadcacheError
from aadcache.datasets import load_labels, manifest, read_labels
from aadcache.store.cache import Cache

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


def cached_labels(name):
    with Cache(Path(f"data/cache/{name}.h5")) as cache:
        return cache.labels


@pytest.mark.parametrize("name", PUBLISHED)
def test_import_decodes_a_published_label_file_as_extract_does(name):
    path = label_file(name)
    aadcache.import_features(np.eye(2), labels=path, dataset=name)
    imported = cached_labels(name)
    assert imported[list(EXPECTED[name])].to_dict("list") == EXPECTED[name]

    extracted = manifest(name, Path("root"), load_labels(name, path, {}))
    extracted = extracted.drop(columns=["file", "_reason"])
    assert imported[extracted.columns].to_dict("list") == extracted.to_dict("list")


@pytest.mark.parametrize("name", [*PUBLISHED, "utkface"])
def test_a_table_in_our_own_columns_is_imported_as_it_is(name):
    own = {"file": ["a", "b"], "gender": ["male", "female"], "ethnicity": ["W", "B"]}
    own |= {"age": ["3", "40"], "bird": ["auk", "wren"], "place": ["sea", "wood"]}
    assert read_labels(name, pd.DataFrame(own), {}).to_dict("list") == own


def test_morphs_id_num_is_the_subject_beside_labels_in_words():
    table = pd.DataFrame({"id_num": ["007", "7"], "ethnicity": ["White", "Black"]})
    assert read_labels("morph", table, {})["subject"].tolist() == ["007", "7"]


def test_fairface_keeps_its_split_in_a_table_with_fewer_columns():
    table = pd.DataFrame({"file": ["train/1.jpg", "val/1.jpg"], "race": ["White", "Black"]})
    assert read_labels("fairface", table, {})["split"].tolist() == ["train", "test"]
    assert "split" not in read_labels("fairface", table[1:], {})


def test_celeba_coded_with_0_and_1_and_without_its_partition():
    Path("attributes.csv").write_text("image_id,Blond_Hair,Male\n1.jpg,0,1\n2.jpg,1,0")
    labels = read_labels("celeba", "attributes.csv", {})
    assert labels["Blond_Hair"].tolist() == ["no", "yes"]
    assert "split" not in labels


@pytest.mark.parametrize("name", PUBLISHED)
def test_extract_obeys_the_column_flags_for_a_built_in_data_set(name):
    table = load_labels(name, label_file(name), {}).assign(
        where=["val/2.jpg", "train/1.jpg"], who=["ann", "bob"], side=["Test", "Train"]
    )
    flags = {"path_column": "where", "subject_column": "who", "split_column": "side"}
    extract_tiny(name, root="root", labels=table, align="none", **flags)
    assert cached_labels(name)[["file", "subject", "split"]].to_numpy().tolist() == [
        ["val/2.jpg", "ann", "test"],
        ["train/1.jpg", "bob", "train"],
    ]


def test_a_placeholder_subject_is_refused_by_import_and_extract():
    table = pd.DataFrame({"file": [f"{row}.jpg" for row in range(100)], "subject": "unknown"})
    with pytest.raises(AadcacheError, match="'unknown' is the subject of 100 rows"):
        aadcache.import_features(np.eye(100), labels=table)
    with pytest.raises(AadcacheError, match="'unknown' is the subject of 100 rows"):
        extract_tiny(root=".", labels=table)
