import zipfile
from pathlib import Path

import pandas as pd
import pytest
from helpers import SHARED, needs_shared, noise_image

from aadcache import AadcacheError
from aadcache.datasets import DATASETS, dataset, manifest
from aadcache.tables import read_table


def layout(files):
    for name, text in files.items():
        path = Path("root", name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    return Path("root")


def rows(name, files, *columns):
    return manifest(name, layout(files), None)[list(columns)].to_numpy().tolist()


MORPH = "id_num,picture_num,dob,doa,race,gender,facial_hair,age,age_diff,glasses,photo\n"
FAIRFACE = "file,age,gender,race,service_test\n"
SAMPLES = {
    "utkface": {"UTKFace/26_1_2_20170116174525125.jpg.chip.jpg": ""},
    "morph": {"morphII_cleaned_v2.csv": MORPH + "7,0,,,B,F,,26,,,Album2/7.JPG", "Album2/7.JPG": ""},
    "fairface": {
        "fairface_label_train.csv": FAIRFACE + "train/1.jpg,3-9,Male,Black,True",
        "fairface_label_val.csv": FAIRFACE + "val/1.jpg,Oct-19,Female,White,True",
        **{"train/1.jpg": "", "val/1.jpg": ""},
    },
    "celeba": {
        "Anno/list_attr_celeba.txt": "2\nBlond_Hair Male \n1.jpg -1  1\n2.jpg  1 -1\n",
        "Eval/list_eval_partition.txt": "2.jpg 2\n1.jpg 0\n",
        "Anno/identity_CelebA.txt": "1.jpg 28\n2.jpg 5\n",
        **{"Img/img_align_celeba/1.jpg": "", "Img/img_align_celeba/2.jpg": ""},
    },
    "waterbirds": {
        "waterbird/metadata.csv": "img_id,img_filename,y,split,place,place_filename\n"
        "1,001.Auk/a.jpg,1,2,0,/o/1.jpg",
        "waterbird/001.Auk/a.jpg": "",
    },
    "table": {"labels.csv": "image,gender,split\na.png,male,Validation", "a.png": ""},
}


@pytest.mark.parametrize("name", DATASETS)
def test_every_reader_gives_its_protocols_columns_and_real_files(name):
    root = layout(
        {**SAMPLES[name], "._a.jpg": "", ".DS_Store": "", "Thumbs.db": "", "__MACOSX/b.jpg": ""}
    )
    table, protocol = manifest(name, root, None), dataset(name).protocol
    assert {protocol.target, *protocol.attrs} <= set(table)
    assert set(table["_reason"]) == {""} and all((root / file).is_file() for file in table["file"])
    assert set(table.get("split", ["train"])) <= {"train", "val", "test"}


@pytest.mark.parametrize("name", DATASETS)
def test_a_missing_folder_says_what_is_expected_where(name):
    with pytest.raises(AadcacheError, match="no folder nowhere. Put .* there"):
        manifest(name, Path("nowhere"), None)


def test_utkface_names():
    complete = ["24_0_1_20170116220224657 .jpg.chip.jpg", "55_0_0_20170116232725357jpg.chip.jpg"]
    complete += ["1_1_4_2017011622022465.jpg", "9_0_3_201701162202246578.png"]
    lacking = ["39_1_20170116174525125.jpg.chip.jpg", "53__0_20170116184028385.jpg"]
    table = manifest("utkface", layout(dict.fromkeys(complete + lacking, "")), None).set_index(
        "file"
    )
    assert table.loc[complete, ["age", "gender", "ethnicity"]].to_numpy().tolist() == [
        ["24", "male", "Black"],
        ["55", "male", "White"],
        ["1", "female", "Other"],
        ["9", "male", "Indian"],
    ]
    assert table.index[table["_reason"] != ""].tolist() == lacking


@pytest.mark.parametrize(("size", "align"), [((200, 200), "none"), ((300, 400), "detect")])
def test_utkfaces_whole_photos_are_aligned_by_default(size, align):
    root = noise_image(Path("root/26_1_2_20170116174525125.jpg"), 0, size).parent
    assert dataset("utkface").default_align(root, manifest("utkface", root, None)) == align


def test_kaggles_three_copies_of_utkface_count_once():
    name = "26_1_2_20170116174525125.jpg.chip.jpg"
    files = {f"{folder}/{name}": "" for folder in ("UTKFace", "crop_part1", "aligned/UTKFace")}
    assert rows("utkface", files, "file") == [[f"UTKFace/{name}"]]


def test_morph_photos_are_found_despite_case_folder_and_slashes():
    lines = "007,0,,,W,M,,20,,,Album2/a.JPG\n7,0,,,U,F,,40,,,Album2\\b.JPG\n"
    lines += "8,0,,,B,F,,40,,,Album2/c.JPG"
    files = {"morph_2008_nonCommercial.csv": MORPH + lines, "a.jpg": "", "Album2/b.jpg": ""}
    assert rows("morph", files, "file", "subject", "gender", "ethnicity", "_reason") == [
        ["a.jpg", "007", "male", "White", ""],
        ["Album2/b.jpg", "7", "female", "", ""],
        ["Album2/c.JPG", "8", "female", "Black", "file not found"],
    ]


def test_a_missing_image_never_takes_another_rows_file():
    table = "file,gender\ntrain/1.jpg,male\nval/1.jpg,female\na/2.jpg,male\nb/2.jpg,female"
    found = rows("table", {"labels.csv": table, "train/1.jpg": "", "2.jpg": ""}, "_reason")
    assert [bool(reason) for (reason,) in found] == [False, True, True, True]


@pytest.mark.parametrize(
    ("saved", "meant"),
    [("03-Sep", "3-9"), ("9-Mar", "3-9"), ("Oct-19", "10-19"), ("19-Oct", "10-19")],
)
def test_fairface_ages_that_excel_took_for_dates(saved, meant):
    files = {
        **SAMPLES["fairface"],
        "fairface_label_val.csv": FAIRFACE + f"val/1.jpg,{saved},Male,White,TRUE",
    }
    assert rows("fairface", files, "split", "age") == [["train", "3-9"], ["test", meant]]


def test_celeba_as_published_and_on_kaggle():
    expected = [["train", "male", "no"], ["test", "female", "yes"]]
    assert rows("celeba", SAMPLES["celeba"], "split", "gender", "Blond_Hair") == expected
    assert rows("celeba", {}, "subject") == [["28"], ["5"]]
    Path("root").rename("published")
    kaggle = {
        "list_attr_celeba.csv": "image_id,Blond_Hair,Male\n1.jpg,-1,1\n2.jpg,1,-1",
        "list_eval_partition.csv": "image_id,partition\n1.jpg,0\n2.jpg,2",
        **{f"img_align_celeba/img_align_celeba/{n}.jpg": "" for n in (1, 2)},
    }
    assert rows("celeba", kaggle, "split", "gender", "Blond_Hair") == expected


def test_waterbirds_in_words():
    assert rows("waterbirds", SAMPLES["waterbirds"], "split", "bird", "place") == [
        ["test", "waterbird", "land"]
    ]


def test_an_unknown_code_is_refused():
    with pytest.raises(AadcacheError, match="'split' has holdout"):
        rows("table", {"labels.csv": "file,split\na.jpg,holdout"})


@needs_shared
def test_the_real_fairface_labels_resaved_in_excel():
    with zipfile.ZipFile(SHARED / "data/fairface.zip") as archive:
        archive.extractall("root", [name for name in archive.namelist() if name.endswith(".csv")])
    clean, resaved = (
        manifest("fairface", Path("root"), read_table(f"root/{folder}fairface_label_val.csv"))
        for folder in ("", "resaved-in-excel/")
    )
    pd.testing.assert_frame_equal(clean, resaved)
