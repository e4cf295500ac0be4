"""Labels that come as JSON, in Hugging Face's layout, or as the names of folders."""

import gzip
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import extract_tiny, noise_image

import aadcache
from aadcache import AadcacheError

ROOT = Path("photos")
ROWS = [
    {"file": "a.jpg", "subject": "007", "face": {"age": 30}, "smile": True},
    {"file": "b.jpg", "subject": 7, "face": {"age": None}, "smile": False},
    {"file": "c.jpg", "subject": 2**60 + 1, "face": {"age": 41.5}},
    {"file": "d.jpg", "subject": None, "face": {"age": float("nan")}, "smile": True},
]


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def photos(*files):
    for seed, file in enumerate(files):
        noise_image(ROOT / file, seed)


def extracted(**options):
    return extract_tiny(root=ROOT, **options)[0].labels.drop(columns="sha256").to_dict("list")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.json", json.dumps(ROWS, indent=2).encode()),
        ("t.json", lines(ROWS).encode()),
        ("t.JSONL", lines(ROWS).replace("\n", "\r\n\r\n").encode("utf-8-sig")),
        ("t.jsonl.gz", gzip.compress(lines(ROWS).encode(), mtime=0)),
    ],
    ids=["list", "lines", "windows", "compressed"],
)
def test_json_keeps_its_values_as_typed(name, content):
    Path(name).write_bytes(content)
    assert aadcache.import_features(np.eye(4), labels=name).labels.to_dict("list") == {
        "file": ["a.jpg", "b.jpg", "c.jpg", "d.jpg"],
        "subject": ["007", "7", str(2**60 + 1), ""],
        "face.age": ["30", "", "41.5", ""],
        "smile": ["true", "false", "", "true"],
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (pd.DataFrame(ROWS).to_json(), "an object for each row"),
        ('[["a.jpg", 1], ["b.jpg", 0]]', "an object for each row"),
        (lines(ROWS)[:-9], "not valid JSON.*line 4"),
        ("[]", "no rows"),
    ],
    ids=["columns", "lists", "cut off", "empty"],
)
def test_json_that_is_no_table_is_refused(text, message):
    Path("t.json").write_text(text)
    with pytest.raises(AadcacheError, match=message):
        aadcache.import_features(np.eye(4), labels="t.json")


def test_hugging_faces_metadata_is_found():
    photos("a.png", "b.png")
    rows = [{"file_name": "a.png", "smile": "yes"}, {"file_name": "b.png", "smile": "no"}]
    (ROOT / "metadata.jsonl").write_text(lines(rows))
    expected = {"file": ["a.png", "b.png"], "smile": ["yes", "no"]}
    assert extracted() == extracted(labels=ROOT / "metadata.jsonl") == expected


def test_each_split_may_have_its_own_metadata():
    photos("test/1.png", "train/1.png")
    for side, who in (("test", "aB"), ("train", "Ab")):
        (ROOT / side / "metadata.jsonl").write_text(lines([{"file_name": "1.png", "who": who}]))
    assert extracted(subject_column="who") == {
        "file": ["test/1.png", "train/1.png"],
        "subject": ["aB", "Ab"],
        "split": ["test", "train"],
    }
    (ROOT / "train/metadata.csv").write_text("file_name,who\n1.png,c\n")
    with pytest.raises(AadcacheError, match="another table covers.*--labels"):
        extracted()


@pytest.mark.parametrize("path_column", ["image", None])
@pytest.mark.parametrize("wrapped", [True, False])
def test_pictures_inside_a_table_are_refused(path_column, wrapped):
    photos("a.png", "b.jpg")
    pictures = [path.read_bytes() for path in ROOT.iterdir()]
    cells = [{"bytes": one, "path": "x.png"} if wrapped else one for one in pictures]
    pd.DataFrame({"image": cells, "label": [0, 1]}).to_parquet("t.parquet")
    with pytest.raises(AadcacheError, match="pictures themselves.*out as files"):
        extracted(labels="t.parquet", path_column=path_column)


@pytest.mark.parametrize(
    ("files", "split"),
    [
        (["cat/1.jpg", "dog/1.jpg"], None),
        (["pets/cat/1.jpg", "pets/dog/1.jpg"], None),
        (["Test/cat/1.jpg", "training/dog/1.jpg"], ["test", "train"]),
        (["cat/test/1.jpg", "dog/train/1.jpg"], ["test", "train"]),
    ],
)
def test_folders_give_the_label_and_the_split(files, split):
    photos(*files)
    (ROOT / "README.txt").write_text("Pets.")
    expected = {"file": files, "label": ["cat", "dog"]} | ({"split": split} if split else {})
    assert extracted() == expected


def test_a_picture_that_needs_converting_is_counted_in_its_class():
    photos("007/1.jpg", "7/1.jpg")
    (ROOT / "007/2.HEIC").write_bytes(b"\0\0\0\x18ftypheic")
    cache = extract_tiny(root=ROOT, subject_column="none")[0]
    assert cache.labels["label"].tolist() == ["007", "7"]
    assert cache.skipped["label"].tolist() == ["007"]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["train/1.jpg", "test/2.jpg"], "which of its folders"),
        (["cat/1.jpg", "dog/1.jpg", "test/1.jpg"], "which of its folders"),
        (["male/old/1.jpg", "female/young/1.jpg"], "which of its folders"),
        (["train/cat/1.jpg", "extra/dog/1.jpg"], "which of its folders"),
        (["train/cat/1.jpg", "train/dog/1.jpg", "test/1.jpg"], "different depths"),
        (["1.jpg", "cat/1.jpg", "dog/1.jpg"], "different depths"),
        (["images/1.jpg"], "no labels.csv"),
    ],
)
def test_folders_with_two_readings_are_refused(files, message):
    photos(*files)
    with pytest.raises(AadcacheError, match=f"{message}.*--labels"):
        extracted()


def test_folders_are_not_taken_for_classes_beside_a_table():
    photos("part_1/1.jpg", "part_2/2.jpg")
    (ROOT / "truth.csv").write_text("file,ill\n1.jpg,0\n2.jpg,1\n")
    with pytest.raises(AadcacheError, match="truth.csv.*--labels"):
        extracted()
