"""The metadata, read as the manual says, gives the very pixels that our loader does."""

import json
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
import pytest
from export_reader import prepare
from helpers import FIXTURES, noise_image
from PIL import ExifTags, Image

from aadcache.extraction.backbones.lightcnn29 import PREPROCESSING as LIGHTCNN
from aadcache.images import detect
from aadcache.images.loader import Item, Loader
from aadcache.images.preprocessing import Preprocessing
from aadcache.serving.export import onnx_metadata
from aadcache.serving.framing import loader_of
from aadcache.store.runs import Run

RECIPES = {
    "lightcnn": LIGHTCNN,
    "timm": Preprocessing(size=224, crop=0.95, interpolation="bicubic"),
    "padded": Preprocessing(size=33, resize="border", crop=0.9, mean=(0.5, 0.2, 0.9)),
}
LANDMARKS = (101.3, 120.27, 215.0, 131.0, 150.0, 262.5)


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """One picture as a plain JPEG, on its side with an EXIF tag, transparent, and deeper."""
    folder = tmp_path_factory.mktemp("photos")
    with Image.open(noise_image(folder / "plain.jpg", seed=0, size=(317, 402))) as picture:
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = 6
        picture.save(folder / "turned.jpg", exif=exif)
        grey = picture.convert("L")
        Image.merge("RGBA", [*picture.split(), grey]).save(folder / "alpha.png")
        Image.fromarray(np.asarray(grey, np.uint16) * 250).save(folder / "deep.png")
        Image.fromarray(np.asarray(grey, np.int32)).save(folder / "wide.tif", exif=exif)
        Image.fromarray(np.asarray(grey, np.float32) / 250).save(folder / "float.tif")
    return sorted(folder.iterdir())


@pytest.fixture
def detector(monkeypatch):
    """It finds `LANDMARKS` in every picture."""
    monkeypatch.setattr(detect, "detector", lambda path: None)
    monkeypatch.setattr(detect, "find_landmarks", lambda *_: np.array(LANDMARKS))
    Path("yunet.onnx").touch()
    return Path("yunet.onnx")


def run_with(preprocessing, align="none", dataset="table", quick_pass=False):
    """A stored run, as if its cache had been extracted with this recipe."""
    run = Run.load(FIXTURES / "format-1" / "runs" / "1c90458f0d4c")
    recipe = msgspec.structs.replace(
        run.cache.recipe,
        backbone="lightcnn29",
        preprocessing=preprocessing.to_json(),
        align=align,
        quick_pass=quick_pass,
    )
    cache = msgspec.structs.replace(run.cache, recipe=recipe, dataset=dataset)
    return replace(run, record=msgspec.structs.replace(run.record, cache=cache))


def described(run):
    return json.loads(onnx_metadata(run, from_pixels=True)["preprocessing"])


def assert_same_pixels(steps, loader, photos):
    batch = loader([Item(str(photo), LANDMARKS) for photo in photos])
    assert not any(batch.reasons)
    rebuilt = np.concatenate([prepare(photo, steps, LANDMARKS) for photo in photos])
    assert rebuilt.dtype == np.uint8
    np.testing.assert_array_equal(rebuilt, batch.pixels.transpose(0, 3, 1, 2))


def loader_of_predict(run, photos, detector):
    preprocessing = Preprocessing.from_json(run.cache.recipe.preprocessing)
    items = [Item(str(photo)) for photo in photos]
    return loader_of(run, items, preprocessing, alignment=None, detector=detector, folder=Path())


@pytest.mark.parametrize(
    ("align", "quick_pass"),
    [("none", False), ("landmarks", False), ("detect", False), ("detect", True)],
)
@pytest.mark.parametrize("recipe", RECIPES)
def test_the_steps_give_the_pixels_of_training(photos, detector, recipe, align, quick_pass):
    run = run_with(RECIPES[recipe], align, quick_pass=quick_pass)
    loader = loader_of_predict(run, photos, detector if align == "detect" else None)
    assert loader.quick_pass == quick_pass
    assert_same_pixels(described(run)["steps"], loader, photos)


@pytest.mark.parametrize("dataset", ["utkface", "celeba"])
def test_a_model_of_crops_has_the_steps_that_predict_takes_for_photos(photos, detector, dataset):
    run = run_with(LIGHTCNN, dataset=dataset)
    loader = loader_of_predict(run, photos, detector)
    assert_same_pixels(described(run)["steps_for_photos"], loader, photos)


def test_the_released_keys_stay():
    released = {"input", "align", "eyes", "eyes_to_mouth", "aspect", *LIGHTCNN.to_json()}
    assert released <= described(run_with(LIGHTCNN)).keys()


def test_the_detectors_step_names_its_passes():
    for quick_pass in (False, True):
        _, search, *_ = described(run_with(LIGHTCNN, "detect", quick_pass=quick_pass))["steps"]
        assert (search["step"], search["model"]) == ("detect", "YuNet")
        assert (search["quick_pass"] is not None) == quick_pass


def test_the_operating_point_is_stated():
    run = run_with(LIGHTCNN)
    settings = replace(run.settings, operating_point="fpr=0.01", positive="male")
    run = replace(run, record=msgspec.structs.replace(run.record, settings=settings))
    metadata = onnx_metadata(run, from_pixels=False)
    assert (metadata["operating_point"], metadata["positive"]) == ("fpr=0.01", "male")


def test_a_model_of_a_known_framing_has_the_steps_for_crops_and_photos(photos, detector):
    run = run_with(LIGHTCNN, "celeba", "celeba")
    crops = [
        noise_image(Path(f"{width}.jpg"), 0, (width, width * 218 // 178)) for width in (178, 300)
    ]
    assert_same_pixels(described(run)["steps"], Loader(LIGHTCNN, "celeba"), crops)
    loader = loader_of_predict(run, photos, detector)
    assert_same_pixels(described(run)["steps_for_photos"], loader, photos)
