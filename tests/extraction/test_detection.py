"""The quick pass, and the reuse of the faces that were found."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import extract_tiny, features_of, landmarks_of
from made_up_yunet import portrait, save_yunet
from PIL import Image

from aadcache import Preprocessing
from aadcache.extraction.extract import Extraction
from aadcache.images import detect
from aadcache.images.align import OPENCV_SIDE_LIMIT, warp
from aadcache.images.detect import VIEW_SIDE
from aadcache.images.loader import Item

ROOT = Path("data/table")
TWO_FACES = ((0.17, 0.17, 0.17), (0.83, 0.83, 0.17))


@pytest.fixture
def yunet():
    return save_yunet()


@pytest.fixture
def options(yunet):
    """For extracting four portraits, a picture with two faces, one with none, and a broken file."""
    for seed, size in enumerate([(200, 240), (400, 480), (150, 100), (601, 777)]):
        portrait(ROOT / f"{seed}.png", seed, size)
    portrait(ROOT / "4.png", 4, (300, 300), TWO_FACES)
    portrait(ROOT / "5.png", 5, patches=())
    (ROOT / "6.png").write_text("not a picture")
    labels = pd.DataFrame({"file": [f"{row}.png" for row in range(7)], "gender": "male"})
    return {"labels": labels, "align": "detect", "detector": yunet}


@pytest.fixture
def searched(monkeypatch):
    """The size of each picture in which OpenCV looked for a face."""
    sizes = []
    find_landmarks = detect.find_landmarks

    def counting(image, *arguments):
        sizes.append(image.size)
        return find_landmarks(image, *arguments)

    monkeypatch.setattr(detect, "find_landmarks", counting)
    return sizes


def contents(info):
    return landmarks_of(info), features_of(info, next(iter(info.layers)))


@pytest.fixture
def quick_pass(monkeypatch):
    """Gives the points and the number of views, with a detector that sees `face` exactly.

    In a mirrored view, it is `drift` pixels off.
    """

    def run(size, face, drift=0):
        views = []

        def boxes(matrix, path):
            views.append(matrix)
            left, right, mouth = (face / 3 - matrix[:, 2]) / matrix.diagonal()
            if matrix[0, 0] < 0:
                left, right, mouth = right + drift, left + drift, mouth + drift
            return np.r_[0, 0, 0, 0, left, right, mouth, mouth, mouth, 1][None]

        monkeypatch.setattr(detect, "warp_array", lambda pixels, matrix, size: matrix)
        monkeypatch.setattr(detect, "_boxes", boxes)
        return detect._quick_pass(Image.new("RGB", size), Path()), len(views)

    return run


@pytest.mark.parametrize(("eyes_to_mouth", "passes"), [(105, 2), (80, 3), (180, 3)])
def test_a_large_face_is_settled_where_it_lies(eyes_to_mouth, passes, quick_pass):
    face = np.array([[150, 170], [250, 176], [197, 173 + eyes_to_mouth]])
    found, views = quick_pass((400, 480), face)
    assert np.allclose(found, face) and views == passes


@pytest.mark.parametrize(("eyes_to_mouth", "drift"), [(60, 0), (105, 15)])
def test_a_small_face_or_views_that_disagree_settle_nothing(eyes_to_mouth, drift, quick_pass):
    face = np.array([[170, 170], [230, 170], [200, 170 + eyes_to_mouth]])
    assert quick_pass((400, 480), face, drift)[0] is None


def test_a_face_with_room_for_a_larger_one_beside_it_settles_nothing(quick_pass):
    assert quick_pass((560, 400), np.array([[395, 148], [485, 148], [440, 240]]))[0] is None


def test_only_what_is_in_doubt_gets_the_full_search(options, monkeypatch):
    sides = []
    boxes = detect._boxes

    def recording(bgr, path):
        sides.append(max(bgr.shape))
        return boxes(bgr, path)

    monkeypatch.setattr(detect, "_boxes", recording)
    detect.find_landmarks(Image.open(ROOT / "1.png"), options["detector"])
    assert sides == [VIEW_SIDE, VIEW_SIDE]
    detect.find_landmarks(Image.open(ROOT / "4.png"), options["detector"])
    assert sides[2:4] == [VIEW_SIDE, 320]


@pytest.mark.parametrize("width", [200, OPENCV_SIDE_LIMIT])
def test_both_libraries_warp_alike(width):
    image = Image.open(portrait("noise.png", 0, (200, 60), ())).crop((0, 0, width, 60))
    matrix = np.array([[0.7, -0.2, 30.3], [0.2, 0.7, 4.6]])
    by_opencv = np.asarray(warp(image, matrix, (50, 50), "OpenCV"), int)
    assert np.abs(by_opencv - np.asarray(warp(image, matrix, (50, 50), "Pillow"))).max() <= 1


def test_faces_found_once_serve_another_backbone(options, searched):
    other = {**options, "preprocessing": Preprocessing(size=8, mean=(0.5,))}
    alone, _ = extract_tiny(**other, root=ROOT, data="elsewhere")
    extract_tiny(**options)
    searched.clear()
    second, _ = extract_tiny(**other, name="second")
    assert searched == []
    assert second.skipped["reason"].tolist() == ["no face found", "not an image"]
    for reused, fresh in zip(contents(second), contents(alone), strict=True):
        np.testing.assert_array_equal(reused, fresh)


def test_faces_are_reused_only_for_the_same_bytes_and_detector(options, searched):
    extract_tiny(**options)
    searched.clear()
    shutil.copy(ROOT / "0.png", ROOT / "2.png")
    portrait(ROOT / "0.png", 9, (220, 240))
    extract_tiny(**options, name="changed")
    assert searched == [(220, 240)]

    searched.clear()
    extract_tiny(**{**options, "detector": save_yunet("other.onnx", seed=1)}, name="other")
    assert len(searched) == 6


def test_a_second_cache_reads_each_file_once(options, monkeypatch):
    extract_tiny(**options)
    paths = []
    read = Item.read

    def counting(item):
        paths.append(item.path)
        return read(item)

    monkeypatch.setattr(Item, "read", counting)
    extract_tiny(**options, name="second")
    assert len(paths) == len(set(paths)) == 7


def test_workers_get_the_known_faces(options, searched, monkeypatch):
    def in_this_process(work, tasks, *_where):
        return [work(task, "cpu") for task in tasks]

    monkeypatch.setattr("aadcache.extraction.extract.spread", in_this_process)
    first, _ = extract_tiny(**options)
    searched.clear()
    second, _ = extract_tiny(**options, name="second", device="cpu,cpu")
    assert searched == []
    np.testing.assert_array_equal(landmarks_of(second), landmarks_of(first))


def test_a_cache_made_without_the_quick_pass_never_mixes_with_it(options, monkeypatch):
    run = Extraction.run

    def run_without_it(extraction):
        run(replace(extraction, recipe=replace(extraction.recipe, quick_pass=False)))

    with monkeypatch.context() as patch:
        patch.setattr(Extraction, "run", run_without_it)
        whole, _ = extract_tiny(**options, root=ROOT, data="elsewhere")
        extract_tiny(**{**options, "labels": options["labels"][:2]})

    quick, _ = extract_tiny(**options, name="quick")
    assert not np.allclose(contents(quick)[0][0], contents(whole)[0][0], atol=0.1)
    extended, computed = extract_tiny(**options)
    assert computed == 3
    for kept, expected in zip(contents(extended), contents(whole), strict=True):
        np.testing.assert_array_equal(kept, expected)
    assert extract_tiny(**options, replace=True)[1] == 0
    replaced, _ = extract_tiny(**options, replace=True, preprocessing=Preprocessing(size=8, std=2))
    np.testing.assert_array_equal(contents(replaced)[0], contents(quick)[0])


def test_a_damaged_cache_lends_no_faces(options, searched):
    first, _ = extract_tiny(**options)
    landmarks = contents(first)[0].tobytes()
    first.path.write_bytes(first.path.read_bytes().replace(landmarks, bytes(len(landmarks))))
    searched.clear()
    second, _ = extract_tiny(**options, name="second")
    assert len(searched) == 6 and contents(second)[0].tobytes() == landmarks
