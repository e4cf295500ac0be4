"""Crops with a known framing reach a face backbone aligned, in extraction and in `predict`."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from dot_faces import draw_crop, find_dots, whole_photo
from helpers import FIXTURES, Tiny, extract_tiny, noise_image, stored
from PIL import Image

import aadcache
from aadcache.datasets import dataset
from aadcache.images import detect
from aadcache.images.align import align
from aadcache.images.loader import Item, Loader
from aadcache.protocol.framing import KNOWN_FRAMINGS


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


def test_predict_frames_crops_and_photos_as_in_training(monkeypatch):
    monkeypatch.setattr(detect, "detector", lambda path: None)
    monkeypatch.setattr(detect, "find_landmarks", find_dots)
    detector = Path("dots.onnx")
    detector.touch()
    Path("root").mkdir()
    files = [f"{number:06}.png" for number in range(24)]
    for seed, file in enumerate(files):
        known_crop("celeba", seed).save(Path("root", file))
    labels = pd.DataFrame({"file": files, "gender": ["male", "female"] * 12})
    labels["ethnicity"] = ["White", "White", "Asian", "Asian"] * 6
    extract_tiny(root="root", labels=labels, align="celeba")
    options = {"protocol": "all", "set": "recipe=paper", "epochs": 20, "lr": 0.01}
    id_ = aadcache.fit(attr="ethnicity", **options).runs["id"][0]
    row = stored(id_).predictions().iloc[0]
    crop = Path("root", row["file"])

    own = aadcache.predict(id_, crop, weights=Tiny())  # needs no detector
    assert own["p_male"][0] == pytest.approx(row["p_male"], abs=1e-5)
    whole_photo(Image.open(crop)).save("photo.png")
    for flags in ({}, {"align": "detect"}):
        table = aadcache.predict(id_, "photo.png", weights=Tiny(), detector=detector, **flags)
        assert table["p_male"][0] == pytest.approx(row["p_male"], abs=0.01)
    unframed = aadcache.predict(id_, crop, weights=Tiny(), align="none")
    assert abs(unframed["p_male"][0] - row["p_male"]) > 0.01
