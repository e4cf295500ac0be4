"""Framing in `extract` and `predict`. A face is three dots, which a made-up detector finds."""

import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest
from dot_faces import IN_A_CROP, draw_crop, find_dots, whole_photo
from helpers import (
    FIXTURES,
    LANDMARKS,
    Tiny,
    extract_tiny,
    noise_image,
    photo_folder,
    predictions_of,
)
from PIL import Image

import aadcache
from aadcache import AadcacheError
from aadcache.datasets import DATASETS, dataset
from aadcache.images import detect
from aadcache.images.align import align
from aadcache.images.loader import Item, Loader
from aadcache.protocol.framing import KNOWN_FRAMINGS


@pytest.fixture
def detector(monkeypatch):
    monkeypatch.setattr(detect, "detector", lambda path: None)
    monkeypatch.setattr(detect, "find_landmarks", find_dots)
    Path("dots.onnx").touch()
    return "dots.onnx"


@pytest.fixture
def trained():
    """A run on UTKFace's crops, one of its test crops, and the probability that it stored."""
    Path("data/utkface").mkdir(parents=True)
    for n in range(48):
        crop = draw_crop(n)
        gender = int(np.mean(crop) > 128)  # a model of random labels would ignore the framing too
        crop.save(f"data/utkface/30_{gender}_{n // 2 % 2 * 2}_2017{n}.jpg.chip.png")
    extract_tiny("utkface")
    options = {"protocol": "all", "set": "recipe=paper", "epochs": 20, "lr": 0.01}
    id_ = aadcache.fit(attr="ethnicity", **options).runs["id"][0]
    kept = predictions_of(id_)
    row = kept.iloc[np.argmin(abs(kept["p_male"] - 0.5))]
    return id_, Path("data/utkface", row["file"]), row["p_male"]


def test_whole_photos_are_framed_as_the_crops_were(trained, detector):
    id_, path, expected = trained
    crop = Image.open(path)
    whole_photo(crop).save("square.png")
    whole_photo(crop, (400, 600)).save("oblong.png")
    whole_photo(crop).resize((200, 200)).save("as_small_as_a_crop.png")
    whole_photo(crop).rotate(20, Image.Resampling.BICUBIC).save("30_0_0_2017.png")
    crop.save("renamed.png")
    crop.resize((400, 400)).save("resized.png")
    Image.new("RGB", (200, 200), "grey").save("wall.png")
    shutil.rmtree("data/utkface")
    files = sorted(Path().glob("*.png"))

    table = aadcache.predict(id_, files, weights=Tiny(), detector=detector).set_index("file")
    assert np.allclose(table["p_male"].drop("wall.png"), expected, atol=0.005)
    assert table["p_male"]["renamed.png"] == pytest.approx(expected, abs=1e-5)
    assert table["reason"]["wall.png"] == "no face found"
    assert pd.isna(table["prediction"]["wall.png"])

    unframed = aadcache.predict(id_, "square.png", weights=Tiny(), align="none")
    assert abs(unframed["p_male"][0] - expected) > 0.02
    marks = dict(zip(LANDMARKS, (IN_A_CROP + [150, 160]).ravel(), strict=True))
    pd.DataFrame([{"file": "square.png", **marks}]).to_csv("marks.csv", index=False)
    marked = aadcache.predict(id_, "marks.csv", weights=Tiny(), align="landmarks")
    assert marked["p_male"][0] == pytest.approx(expected, abs=1e-4)


def test_only_the_data_sets_own_crops_need_no_detector(trained):
    id_, path, expected = trained
    copy = shutil.copy(path, ".")
    table = aadcache.predict(id_, [path, copy], weights=Tiny())
    assert np.allclose(table["p_male"], expected, atol=1e-5)

    whole_photo(Image.open(path)).save("photo.png")
    with pytest.raises(AadcacheError, match=r"photo\.png.*--detector.*--align none"):
        aadcache.predict(id_, [path, "photo.png"], weights=Tiny())
    with pytest.raises(AadcacheError, match="no detector at"):
        aadcache.predict(id_, path, weights=Tiny(), detector="missing.onnx")


def test_an_export_says_where_the_face_lay(trained):
    model = onnx.load(aadcache.export(trained[0], "model.onnx", weights=Tiny()))
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    assert json.loads(metadata["preprocessing"])["eyes"] == [99 / 200, 57 / 200]


@pytest.mark.parametrize("crops", [crops for name in DATASETS for crops in dataset(name).editions])
def test_a_photo_cut_to_any_edition_passes_for_one_of_its_crops(crops):
    photo = whole_photo(draw_crop(0), (1400, 900))
    assert not crops.has_framing(photo.size, find_dots(photo))
    cut = align(photo, find_dots(photo), crops.framing)
    left, right, mouth = find_dots(cut).reshape(3, 2)
    assert cut.size == crops.framing.size and crops.has_framing(cut.size, find_dots(cut))
    assert np.allclose((left + right) / 2, crops.framing.eyes, atol=1)
    assert mouth[1] - left[1] == pytest.approx(crops.framing.eyes_to_mouth, abs=1)


def test_a_tables_run_frames_photos_only_when_asked(detector):
    photo_folder(Path("data/table"), 24)
    extract_tiny()
    id_ = aadcache.fit(attr="ethnicity", method="linear").runs["id"][0]
    whole_photo(draw_crop(0)).save("square.png")
    whole_photo(draw_crop(0), (900, 500)).save("oblong.png")
    files = ["square.png", "oblong.png"]
    table = aadcache.predict(id_, files, weights=Tiny(), align="detect", detector=detector)
    assert table["p_male"][0] == pytest.approx(table["p_male"][1], abs=1e-6)
    for flags, cause in [
        ({"detector": detector}, "--detector would not be used"),
        ({"align": "faces"}, "Unknown alignment"),
        ({"key": "x"}, "--key has no use with images"),
    ]:
        with pytest.raises(AadcacheError, match=cause):
            aadcache.predict(id_, files, weights=Tiny(), **flags)


@pytest.mark.skipif(sys.platform != "linux", reason="needs pipes, and any bytes as a name")
def test_every_file_in_a_folder_keeps_its_row():
    photo_folder(Path("data/table"), 24)
    extract_tiny()
    id_ = aadcache.fit(attr="ethnicity", method="linear").runs["id"][0]
    noise_image(Path("new", os.fsdecode(b"caf\xe9.jpg")), 0)
    for name in ("phone.heic", "labels.csv", "Thumbs.db"):
        Path("new", name).write_bytes(b"\0\0\0\x18ftypheic")
    os.mkfifo("new/pipe.jpg")
    aadcache.predict(id_, "new", weights=Tiny(), output="out.csv")
    table = pd.read_csv("out.csv")
    assert table["file"].tolist() == [r"new/caf\xe9.jpg", "new/phone.heic", "new/pipe.jpg"]
    assert table["prediction"].notna().tolist() == [True, False, False]
    assert table["reason"][1:].notna().all()


def known_crop(alignment, seed=0):
    photo = whole_photo(draw_crop(seed))
    return align(photo, find_dots(photo), KNOWN_FRAMINGS[alignment])


@pytest.mark.parametrize(
    ("name", "file", "size", "expected"),
    [
        ("celeba", "1.jpg", (178, 218), "celeba"),
        ("celeba", "1.jpg", (89, 109), "celeba"),
        ("celeba", "1.jpg", (409, 687), "detect"),
        ("fairface", "1.jpg", (224, 224), "none"),
        ("fairface", "1.jpg", (448, 448), "fairface-wide"),
        ("fairface", "fairface-img-margin125-trainval/1.jpg", (224, 224), "fairface-wide"),
        ("fairface", "fairface-img-margin025-trainval/1.jpg", (448, 448), "none"),
    ],
)
def test_the_default_suits_the_edition_and_the_backbone(name, file, size, expected):
    noise_image(Path(file), 0, size)
    manifest = pd.DataFrame({"file": [file], "_reason": ""})
    assert dataset(name).default_align(Path(), manifest, face_backbone=True) == expected
    assert dataset(name).default_align(Path(), manifest) == "none"


@pytest.mark.parametrize(("size", "align"), [((200, 200), "none"), ((300, 400), "detect")])
def test_utkfaces_whole_photos_are_aligned_by_default(size, align, detector):
    Path("root").mkdir()
    draw_crop(0).resize(size).save("root/26_1_2_20170116174525125.png")
    cache, _ = extract_tiny(
        "utkface", root="root", detector=detector if align == "detect" else None
    )
    assert cache.recipe["align"] == align


@pytest.mark.parametrize("alignment", KNOWN_FRAMINGS)
def test_the_face_ends_up_where_lightcnn_expects_it(alignment):
    crop = known_crop(alignment)
    crop.save("crop.png")
    crop.resize((crop.width * 2, crop.height * 2)).save("larger.png")
    crop.resize((300, 100)).save("other.png")
    loader = Loader(aadcache.Preprocessing(size=128), alignment)
    batch = loader([Item("crop.png"), Item("larger.png"), Item("other.png")])
    for pixels in batch.pixels[:2]:
        left, right, mouth = find_dots(pixels).reshape(3, 2)
        assert np.allclose([(left + right) / 2, mouth], [(64, 40), (64, 88)], atol=1)
    assert batch.reasons[2] == f"not the shape of a {alignment} crop"


def test_lightcnn_gets_celeba_aligned_by_default():
    for number in (1, 2):
        noise_image(Path(f"root/00000{number}.jpg"), number, (178, 218))
    labels = FIXTURES / "labels/celeba-forms/zero-one/list_attr_celeba.csv"
    table = pd.read_csv(labels).assign(split="test")
    cache = aadcache.extract("celeba", root="root", labels=table, weights="random", jobs=1)
    assert (cache.recipe["align"], len(cache.labels)) == ("celeba", 2)


def test_predict_frames_crops_and_photos_as_in_training(detector):
    Path("root").mkdir()
    files = [f"{number:06}.png" for number in range(24)]
    for seed, file in enumerate(files):
        known_crop("celeba", seed).save(Path("root", file))
    labels = pd.DataFrame({"file": files, "gender": ["male", "female"] * 12})
    labels["ethnicity"] = ["White", "White", "Asian", "Asian"] * 6
    extract_tiny(root="root", labels=labels, align="celeba")
    options = {"protocol": "all", "set": "recipe=paper", "epochs": 20, "lr": 0.01}
    id_ = aadcache.fit(attr="ethnicity", **options).runs["id"][0]
    row = predictions_of(id_).iloc[0]
    crop = Path("root", row["file"])

    own = aadcache.predict(id_, crop, weights=Tiny())  # needs no detector
    assert own["p_male"][0] == pytest.approx(row["p_male"], abs=1e-5)
    whole_photo(Image.open(crop)).save("photo.png")
    for flags in ({}, {"align": "detect"}):
        table = aadcache.predict(id_, "photo.png", weights=Tiny(), detector=detector, **flags)
        assert table["p_male"][0] == pytest.approx(row["p_male"], abs=0.01)
    unframed = aadcache.predict(id_, crop, weights=Tiny(), align="none")
    assert abs(unframed["p_male"][0] - row["p_male"]) > 0.01
