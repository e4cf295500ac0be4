"""`extract` reads each data set's files as people bring them, each with its right result."""

import hashlib
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import FIXTURES, SHARED, choices, extract_tiny, needs_shared, noise_image

import aadcache
from aadcache import AadcacheError

CASES = FIXTURES / "labels"
IMAGE = None
MORPH = "id_num,picture_num,dob,doa,race,gender,facial_hair,age,age_diff,glasses,photo\n"
FAIRFACE = "file,age,gender,race,service_test\n"
SAMPLES = {
    "utkface": {"UTKFace/26_1_2_20170116174525125.jpg.chip.jpg": IMAGE},
    "morph": {
        "morphII_cleaned_v2.csv": MORPH + "7,0,,,B,F,,26,,,Album2/7.JPG",
        "Album2/7.JPG": IMAGE,
    },
    "fairface": {
        "fairface_label_train.csv": FAIRFACE + "train/1.jpg,3-9,Male,Black,True",
        "fairface_label_val.csv": FAIRFACE + "val/1.jpg,Oct-19,Female,White,True",
        "train/1.jpg": IMAGE,
        "val/1.jpg": IMAGE,
    },
    "celeba": {
        "Anno/list_attr_celeba.txt": "2\nBlond_Hair Male \n1.jpg -1  1\n2.jpg  1 -1\n",
        "Eval/list_eval_partition.txt": "2.jpg 2\n1.jpg 0\n",
        "Anno/identity_CelebA.txt": "1.jpg 28\n2.jpg 5\n",
        "Img/img_align_celeba/1.jpg": IMAGE,
        "Img/img_align_celeba/2.jpg": IMAGE,
    },
    "waterbirds": {
        "waterbird/metadata.csv": "img_id,img_filename,y,split,place,place_filename\n"
        "1,001.Auk/a.jpg,1,2,0,/o/1.jpg",
        "waterbird/001.Auk/a.jpg": IMAGE,
    },
    "table": {"labels.csv": "image,gender,split\na.png,male,Validation", "a.png": IMAGE},
}


def lay_out(files):
    """Write texts, and a picture of its own for each IMAGE, under root/."""
    for seed, (name, text) in enumerate(files.items()):
        path = Path("root", name)
        path.parent.mkdir(parents=True, exist_ok=True)
        if text is IMAGE:
            noise_image(path, seed)
        else:
            path.write_text(text)


def extracted(name="table", root="root", **options):
    return extract_tiny(name, root=root, align="none", replace=True, **options)[0]


def cells(table, *columns):
    return table[list(columns)].to_numpy().tolist()


PROTOCOL_COLUMNS = {
    "utkface": {"gender", "ethnicity", "age"},
    "morph": {"gender", "ethnicity", "age"},
    "fairface": {"gender", "ethnicity", "age"},
    "celeba": {"Blond_Hair", "gender"},
    "waterbirds": {"bird", "place"},
    "table": {"gender"},
}


def test_every_reader_has_a_sample():
    assert set(choices(lambda: extracted("unknown"))) == set(SAMPLES)


@pytest.mark.parametrize("name", SAMPLES)
def test_every_reader_gives_its_protocols_columns_and_real_files(name):
    lay_out(SAMPLES[name])
    lay_out(dict.fromkeys(["._a.jpg", ".DS_Store", "Thumbs.db", "__MACOSX/b.jpg"], ""))
    cache = extracted(name)
    assert PROTOCOL_COLUMNS[name] <= set(cache.labels)
    assert cache.skipped.empty
    assert all(Path("root", file).is_file() for file in cache.labels["file"])
    assert set(cache.labels.get("split", ["train"])) <= {"train", "val", "test"}


@pytest.mark.parametrize("name", SAMPLES)
def test_a_missing_folder_says_what_is_expected_where(name):
    with pytest.raises(AadcacheError, match="no folder nowhere. Put .* there"):
        extracted(name, "nowhere")


def test_utkface_names():
    complete = ["24_0_1_20170116220224657 .jpg.chip.jpg", "55_0_0_20170116232725357jpg.chip.jpg"]
    complete += ["1_1_4_2017011622022465.jpg", "9_0_3_201701162202246578.png"]
    lacking = ["39_1_20170116174525125.jpg.chip.jpg", "53__0_20170116184028385.jpg"]
    lay_out(dict.fromkeys(complete + lacking, IMAGE))
    cache = extracted("utkface")
    assert cells(cache.labels.set_index("file").loc[complete], "age", "gender", "ethnicity") == [
        ["24", "male", "Black"],
        ["55", "male", "White"],
        ["1", "female", "Other"],
        ["9", "male", "Indian"],
    ]
    assert cache.skipped["file"].tolist() == lacking


def test_kaggles_three_copies_of_utkface_count_once():
    name = "26_1_2_20170116174525125.jpg.chip.jpg"
    lay_out({f"{folder}/{name}": IMAGE for folder in ("UTKFace", "crop_part1", "aligned/UTKFace")})
    assert cells(extracted("utkface").labels, "file") == [[f"UTKFace/{name}"]]


def test_morph_photos_are_found_despite_case_folder_and_slashes():
    lines = "007,0,,,W,M,,20,,,Album2/a.JPG\n7,0,,,U,F,,40,,,Album2\\b.JPG\n"
    lines += "8,0,,,B,F,,40,,,Album2/c.JPG"
    lay_out({"morph_2008_nonCommercial.csv": MORPH + lines, "a.jpg": IMAGE, "Album2/b.jpg": IMAGE})
    cache = extracted("morph")
    assert cells(cache.labels, "file", "subject", "gender", "ethnicity") == [
        ["a.jpg", "007", "male", "White"],
        ["Album2/b.jpg", "7", "female", ""],
    ]
    assert cells(cache.skipped, "file", "subject", "gender", "ethnicity", "reason") == [
        ["Album2/c.JPG", "8", "female", "Black", "file not found"]
    ]


@pytest.mark.parametrize(
    ("saved", "meant"),
    [("03-Sep", "3-9"), ("9-Mar", "3-9"), ("Oct-19", "10-19"), ("19-Oct", "10-19")],
)
def test_fairface_ages_that_excel_took_for_dates(saved, meant):
    lay_out(SAMPLES["fairface"])
    lay_out({"fairface_label_val.csv": FAIRFACE + f"val/1.jpg,{saved},Male,White,TRUE"})
    labels = extracted("fairface").labels
    assert cells(labels, "split", "age") == [["train", "3-9"], ["test", meant]]


@needs_shared
def test_the_real_fairface_labels_resaved_in_excel():
    with zipfile.ZipFile(SHARED / "data/fairface.zip") as archive:
        archive.extractall("root", [name for name in archive.namelist() if name.endswith(".csv")])
    noise_image(Path("root", pd.read_csv("root/fairface_label_val.csv")["file"][0]), 0)
    clean, resaved = (
        extracted("fairface", labels=f"root/{folder}fairface_label_val.csv")
        for folder in ("", "resaved-in-excel/")
    )
    pd.testing.assert_frame_equal(clean.labels, resaved.labels)
    pd.testing.assert_frame_equal(clean.skipped, resaved.skipped)


def test_celeba_as_published_and_on_kaggle():
    expected = [["train", "male", "no"], ["test", "female", "yes"]]
    lay_out(SAMPLES["celeba"])
    labels = extracted("celeba").labels
    assert cells(labels, "split", "gender", "Blond_Hair") == expected
    assert labels["subject"].tolist() == ["28", "5"]

    shutil.rmtree("root")
    lay_out({f"img_align_celeba/img_align_celeba/{n}.jpg": IMAGE for n in (1, 2)})
    lay_out({"list_attr_celeba.csv": "image_id,Blond_Hair,Male\n1.jpg,-1,1\n2.jpg,1,-1"})
    lay_out({"list_eval_partition.csv": "image_id,partition\n1.jpg,0\n2.jpg,2"})
    assert cells(extracted("celeba").labels, "split", "gender", "Blond_Hair") == expected


@pytest.mark.parametrize("form", ["both", "nocount", "pandas", "zero-one"])
def test_celeba_in_its_usual_forms(form):
    labels = extracted("celeba", CASES / "celeba-forms" / form).labels
    assert cells(labels, "file", "split", "gender") == [
        ["img_align_celeba/000001.jpg", "train", "male"],
        ["img_align_celeba/000002.jpg", "test", "female"],
    ]


@pytest.mark.parametrize("name", ["list_attr_celeba.txt", "list_eval_partition.txt"])
def test_a_web_page_in_a_label_files_place_is_named(name):
    shutil.copytree(CASES / "celeba-forms/nocount", "root")
    shutil.copy(CASES / "celeba-forms/html/list_attr_celeba.txt", Path("root", name))
    with pytest.raises(AadcacheError, match=f"{name} is a web page"):
        extracted("celeba")


def test_celebas_editions_are_never_mixed_and_may_be_png():
    shutil.copytree(CASES / "celeba-forms/both", "root")
    shutil.rmtree("root/img_align_celeba")
    lay_out({"img_align_celeba_png/000001.png": IMAGE})
    cache = extracted("celeba")
    assert cells(cache.labels, "file") == [["img_align_celeba_png/000001.png"]]
    assert cells(cache.skipped, "file", "reason") == [
        ["img_align_celeba_png/000002.jpg", "file not found"]
    ]


def test_waterbirds_in_words():
    lay_out(SAMPLES["waterbirds"])
    labels = extracted("waterbirds").labels
    assert cells(labels, "split", "bird", "place") == [["test", "waterbird", "land"]]


def test_an_unknown_code_is_refused():
    lay_out({"labels.csv": "file,split\na.jpg,holdout"})
    with pytest.raises(AadcacheError, match="'split' has holdout"):
        extracted()


def test_a_missing_image_never_takes_another_rows_file():
    table = "file,gender\ntrain/1.jpg,male\nval/1.jpg,female\na/2.jpg,male\nb/2.jpg,female"
    lay_out({"labels.csv": table, "train/1.jpg": IMAGE, "2.jpg": IMAGE})
    assert extracted().skipped["file"].tolist() == ["val/1.jpg", "a/2.jpg", "b/2.jpg"]


@pytest.mark.parametrize("flags", [{"path_column": "image_id"}, {}])
def test_ids_without_an_extension_are_found_in_any_folder(flags):
    cache, _ = extract_tiny(labels=CASES / "no-extension/labels.csv", **flags)
    assert cache.labels["file"].tolist() == ["part_1/IMG_01.jpg", "part_2/IMG_02.jpg"]


def test_an_id_with_two_files_is_found_only_if_they_are_copies():
    lay_out(dict.fromkeys(["x/a.jpg", "x/b.jpg", "x/b.png", "c/c.1.jpg", "y/a.jpg"], IMAGE))
    shutil.copy("root/x/a.jpg", "root/y/a.jpg")
    cache = extracted(labels=pd.DataFrame({"file": ["a", "b", "c.1", "c", "d/" * 3000]}))
    assert cache.labels["file"].tolist() == ["x/a.jpg", "c/c.1.jpg"]


def test_an_id_never_takes_the_image_of_an_id_in_another_case():
    lay_out(dict.fromkeys(["one/aB.jpg", "one/cD.jpg", "two/Cd.jpg"], IMAGE))
    cache = extracted(labels=pd.DataFrame({"file": ["aB", "Ab", "cD", "Cd"]}))
    assert cache.labels["file"].tolist() == ["one/aB.jpg", "one/cD.jpg", "two/Cd.jpg"]
    assert cells(cache.skipped, "file", "reason") == [["Ab", "file not found"]]


def test_a_column_of_masks_is_not_taken_for_the_images():
    images, masks = ["a1.jpg", "a2.jpg"], ["a1_mask.png", "a2_mask.png"]
    lay_out(dict.fromkeys(images + masks, IMAGE))
    with pytest.raises(AadcacheError, match="--path-column"):
        extracted(labels=pd.DataFrame({"id": ["a1", "a2"], "mask": masks}))
    cache = extracted(labels=pd.DataFrame({"id": ["a1", "a2"], "name": images}))
    assert cache.labels["file"].tolist() == images


def test_an_unnamed_column_of_image_names_is_the_file():
    cache, _ = extract_tiny(labels=CASES / "unnamed-first-column/labels.csv")
    assert cache.labels["Male"].tolist() == ["1", "1", "-1", "-1"]


def test_row_numbers_are_not_taken_for_the_names_of_images():
    lay_out({f"{number}.jpg": IMAGE for number in range(4)})
    with pytest.raises(AadcacheError, match="--path-column"):
        extracted(labels=pd.DataFrame({"row": range(4), "gender": "male"}))


def test_fitzpatrick17k_as_published():
    hashes = [hashlib.md5(bytes([number])).hexdigest() for number in range(4)]
    files = [f"images/{name}.jpg" for name in hashes]
    lay_out(dict.fromkeys(files, IMAGE))
    table = pd.DataFrame({"md5hash": hashes, "fitzpatrick_scale": [1, -1, 6, 3]})
    table["url"] = [f"https://example.org/{number}.jpg" for number in range(4)]
    table["url_alphanum"] = [f"httpsexampleorg{number}jpg.jpg" for number in range(4)]
    table.to_csv("fitzpatrick17k.csv")

    labels = extracted(labels="fitzpatrick17k.csv").labels
    assert labels["file"].tolist() == files
    imported = aadcache.import_features(np.eye(4), labels="fitzpatrick17k.csv", name="imported")
    for table in (labels, imported.labels):
        assert table["fitzpatrick_scale"].tolist() == ["1", "-1", "6", "3"]
