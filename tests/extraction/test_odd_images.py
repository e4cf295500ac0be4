"""One image never ends a job: it gives the picture that a viewer shows, or a skip with a reason."""

import os
import subprocess
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import odd_images as odd
import pandas as pd
import pytest
from helpers import Tiny, extract_tiny, features_of, noise_image, photo_folder
from odd_images import ENCODINGS, GREY, ON_ITS_SIDE, PICTURE, exif_block, mutated, saved
from PIL import Image, ImageFile, PngImagePlugin

import aadcache
from aadcache import AadcacheError
from aadcache.images import align as aligning
from aadcache.images import decode as decoding
from aadcache.images import detect
from aadcache.images.decode import decode

# pytest drops the filter that aadcache sets on import.
pytestmark = pytest.mark.filterwarnings(r"ignore::UserWarning:PIL\.\w+ImagePlugin")
needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs pipes and links")

ROOT = Path("data/table")
ODD_WIDTH = 41
MISTYPED = {
    "text resolution": (odd.X_RESOLUTION, odd.TEXT, 3, b"72"),
    "one-letter resolution": (odd.X_RESOLUTION, odd.TEXT, 2, b"7"),
    "byte resolution": (odd.X_RESOLUTION, odd.BYTE, 1, b"H"),
    "numeric make": (odd.MAKE, odd.SHORT, 1, b"\1\1"),
    "make beyond the block": (odd.MAKE, odd.TEXT, 9, b"\1\1\1\1"),
    "text pointer": (odd.EXIF_IFD, odd.TEXT, 2, b"x"),
}


def assert_is_the_picture(image):
    assert np.abs(np.asarray(image.convert("L"), int) - GREY).max() <= 3


def skips_of(info):
    return dict(zip(info.skipped["file"], info.skipped["reason"], strict=True))


def labels_for(files):
    return pd.DataFrame({"file": list(files), "gender": "male"})


def fail_on_odd_width(monkeypatch, owner, name, failure):
    original = getattr(owner, name)

    def failing(image, *arguments, **options):
        if image.width == ODD_WIDTH:
            raise failure
        return original(image, *arguments, **options)

    monkeypatch.setattr(owner, name, failing)


@pytest.fixture
def run_id():
    photo_folder(ROOT, 24)
    extract_tiny(name="training")
    return aadcache.fit(attr="ethnicity", method="linear").runs["id"][0]


@pytest.fixture
def yunet(monkeypatch):
    """A stand-in for OpenCV's detector, which finds a face in the middle of every picture."""

    def find_face(pixels):
        size = pixels.shape[1::-1]
        points = np.array([[0.4, 0.4], [0.6, 0.4], [0.5, 0.5], [0.4, 0.6], [0.6, 0.6]]) * size
        return 1, np.array([[0, 0, *size, *points.ravel(), 0.9]], np.float32)

    sizes = []
    made_up = SimpleNamespace(setInputSize=sizes.append, detect=find_face, sizes=sizes)
    monkeypatch.setattr(cv2.FaceDetectorYN, "create", lambda *_: made_up)
    monkeypatch.setattr(detect, "_of_thread", threading.local())
    Path("yunet.onnx").touch()
    return made_up


@pytest.mark.parametrize("name", ENCODINGS)
def test_every_encoding_gives_the_same_picture(name):
    for mode in ("L", "RGB"):
        assert_is_the_picture(decode(ENCODINGS[name], mode))


def test_every_encoding_is_found_in_a_data_sets_folder():
    Path("data/utkface").mkdir(parents=True)
    for name, content in ENCODINGS.items():
        Path("data/utkface", f"30_0_0_1{name}").write_bytes(content)
    assert len(extract_tiny("utkface")[0].labels) == len(ENCODINGS)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("entry", MISTYPED)
def test_a_mistyped_tag_leaves_the_picture_upright(entry, format):
    for order in "<>":
        exif = exif_block(MISTYPED[entry], order=order)
        assert_is_the_picture(decode(saved(ON_ITS_SIDE, format, quality=100, exif=exif), "L"))


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
def test_unreadable_exif_is_ignored(format):
    for block in (b"Exif\0\0no tags here", b"Exif\0\0II*\0"):
        assert_is_the_picture(decode(saved(PICTURE, format, quality=100, exif=block), "L"))


def test_odd_metadata_is_no_failure_where_warnings_are_errors():
    Path("odd.jpg").write_bytes(saved(PICTURE, "JPEG", exif=exif_block()[:-12]))
    code = "from aadcache.images.decode import decode; import pathlib; "
    code += "decode(pathlib.Path('odd.jpg').read_bytes(), 'L')"
    subprocess.run([sys.executable, "-W", "error", "-c", code], check=True)


def test_a_dark_16_bit_picture_stays_dark():
    content = saved(Image.fromarray(GREY.astype(np.uint16)), "TIFF")
    assert decode(content, "L").getextrema() == (0, 1)


def deep_png(values, significant_bits=None):
    chunks = PngImagePlugin.PngInfo()
    if significant_bits:
        chunks.add(b"sBIT", bytes([significant_bits]))
    return saved(Image.fromarray(values.astype(np.uint16)), "PNG", pnginfo=chunks)


def deep_tiff(values, maximum):
    return saved(Image.fromarray(values.astype(np.uint16)), "TIFF", tiffinfo={281: maximum})


WIDE = GREY.astype(int)
TWELVE_BITS = (WIDE * 4095 / 255).round()
DARK = (TWELVE_BITS / 257).round()
DEEP = {  # the file, its picture at 8 bits, and the depth that a warning must name
    "12 bits, shifted": (deep_png(WIDE * 16), GREY, 12),
    "12 bits, scaled": (deep_png(TWELVE_BITS), GREY, 12),
    "14 bits or dark": (deep_png(WIDE * 64), (WIDE * 64 / 257).round(), 16),
    "sBIT, at the bottom": (deep_png(WIDE * 4, 10), GREY, None),
    "sBIT, at the top and dark": (deep_png(WIDE * 16, 12), (WIDE * 16 / 257).round(), None),
    "sBIT of 16 and dark": (deep_png(TWELVE_BITS, 16), DARK, None),
    "widened and dark": (deep_png(WIDE // 17 * 257), WIDE // 17, None),
    "TIFF of 14 bits": (deep_tiff(WIDE * 64, 16383), GREY, None),
    "TIFF of 16 bits and dark": (deep_tiff(TWELVE_BITS, 65535), DARK, None),
    "dark PGM": (saved(Image.fromarray(TWELVE_BITS.astype(np.uint16)), "PPM"), DARK, None),
}


@pytest.mark.parametrize("name", DEEP)
def test_16_bits_are_read_as_the_file_says_or_else_with_a_warning(name, monkeypatch):
    content, grey, assumed = DEEP[name]
    warnings = []
    monkeypatch.setattr(decoding.log, "warning", warnings.append)
    decoding._warn_once.cache_clear()
    ROOT.mkdir(parents=True)
    (ROOT / "deep").write_bytes(content)
    Image.fromarray(grey.astype(np.uint8)).save(ROOT / "plain.png")
    deep, plain = features_of(extract_tiny(labels=labels_for(["deep", "plain.png"]))[0])
    assert np.array_equal(deep, plain)
    assert [f"as {assumed}-bit" in one for one in warnings] == ([True] if assumed else [])


@needs_linux
def test_files_that_are_no_pictures_are_skipped_by_both_commands(run_id):
    os.mkfifo(ROOT / "pipe.jpg")
    (ROOT / "device.jpg").symlink_to(os.devnull)
    (ROOT / "dangling.jpg").symlink_to("gone.jpg")
    (ROOT / "loop.jpg").symlink_to("loop.jpg")
    (ROOT / "folder.jpg").mkdir()
    (ROOT / "phone.jpg").write_bytes(b"\0\0\0\x18ftypheic")
    Image.new("L", (60_000, 1)).save(ROOT / "strip.png")
    for name, size in [("video.jpg", 1 << 30), ("huge.jpg", 3 << 30)]:
        (ROOT / name).touch()
        os.truncate(ROOT / name, size)
    noise_image(ROOT / "a:b.jpg", 0)
    expected = {
        "pipe.jpg": "not a regular file",
        "device.jpg": "not a regular file",
        "dangling.jpg": "unreadable: No such file or directory",
        "loop.jpg": "unreadable: Too many levels of symbolic links",
        "phone.jpg": "a HEIC image, which must be converted to JPEG first",
        "strip.png": "more than 1,000 times as long as it is wide",
        "video.jpg": "not an image",
        "huge.jpg": "larger than 2 GiB",
    }
    info, _ = extract_tiny(labels=labels_for([*expected, "folder.jpg", "a:b.jpg"]))
    assert skips_of(info) == expected | {"folder.jpg": "not a regular file"}

    paths = [ROOT / name for name in expected]
    table = aadcache.predict(run_id, paths, weights=Tiny(), output="out.csv")
    assert table["reason"].tolist() == list(expected.values())
    assert table["prediction"].isna().all()


@needs_linux
def test_a_name_that_is_not_utf8_is_extracted():
    noise_image(Path("data/utkface", os.fsdecode(b"30_0_0_1\xe9.jpg")), 0)
    Path("data/utkface", os.fsdecode(b"30_0_0_2\xe9.jpg")).touch()
    for _ in range(2):
        info, _ = extract_tiny("utkface")
        assert (len(info.labels), len(info.skipped)) == (1, 1)
    aadcache.info(verify=True)


@pytest.mark.parametrize(
    ("owner", "step", "failure", "reason"),
    [
        (ImageFile.ImageFile, "load", ZeroDivisionError(), "truncated or damaged image"),
        (ImageFile.ImageFile, "load", MemoryError(), "not enough memory for this image"),
        (detect, "find_landmarks", cv2.error("odd\nsize"), "failed with error: odd size"),
        (aligning, "warp", MemoryError(), "not enough memory for this image"),
    ],
)
def test_a_failure_at_any_step_is_a_skip_until_it_passes(
    monkeypatch, yunet, owner, step, failure, reason
):
    photo_folder(ROOT, 4)
    noise_image(ROOT / "2.jpg", 2, (ODD_WIDTH, 48))
    options = {"align": "detect", "detector": "yunet.onnx"}
    with monkeypatch.context() as patch:
        fail_on_odd_width(patch, owner, step, failure)
        info, _ = extract_tiny(**options)
        assert skips_of(info) == {"2.jpg": reason}
        written = info.path.stat().st_mtime_ns
        assert extract_tiny(**options)[0].path.stat().st_mtime_ns == written
    info, computed = extract_tiny(**options)
    assert (len(info.labels), computed) == (4, 1)


def test_ctrl_c_still_ends_the_job(monkeypatch):
    photo_folder(ROOT, 4)
    noise_image(ROOT / "2.jpg", 2, (ODD_WIDTH, 48))
    fail_on_odd_width(monkeypatch, ImageFile.ImageFile, "load", KeyboardInterrupt())
    with pytest.raises(KeyboardInterrupt):
        extract_tiny()


def test_a_detector_that_loads_but_cannot_detect_is_not_the_images_fault(yunet):
    def fail(_pixels):
        raise cv2.error("no such layer")

    yunet.detect = fail
    photo_folder(ROOT, 1)
    with pytest.raises(AadcacheError, match="not a YuNet"):
        extract_tiny(align="detect", detector="yunet.onnx")


def test_detection_suits_opencv_4_10(yunet, monkeypatch):
    monkeypatch.delattr(cv2.utils, "logging", raising=False)
    assert detect.find_landmarks(Image.new("RGB", (900, 30)), Path("yunet.onnx")).shape == (6,)
    assert np.min(yunet.sizes) > 32


@pytest.mark.parametrize(("seed", "align"), [(0, "none"), (1, "detect")])
def test_mutated_images_give_a_result_or_a_counted_skip(run_id, yunet, monkeypatch, seed, align):
    monkeypatch.setattr(decoding, "MAX_PIXELS", 100_000)  # a changed header may claim any size
    rng = np.random.default_rng(seed)
    files = dict(ENCODINGS)
    for name, content in ENCODINGS.items():
        for copy in range(12):
            files[f"{copy}-{name}"] = mutated(content, rng)
    names = rng.permutation(list(files)).tolist()
    for name in names:
        (ROOT / name).write_bytes(files[name])
    options = {"align": align, "detector": "yunet.onnx" if align == "detect" else None}

    info, _ = extract_tiny(labels=labels_for(names), **options)
    skips = skips_of(info)
    assert 50 < len(skips) < 250 and all(skips.values()) and not skips.keys() & ENCODINGS.keys()
    assert info.labels["file"].tolist() == [name for name in names if name not in skips]
    intact, _ = extract_tiny(labels=labels_for(ENCODINGS), name="intact", **options)
    rows = pd.Index(info.labels["file"]).get_indexer(list(ENCODINGS))
    assert np.allclose(features_of(info)[rows], features_of(intact))

    table = aadcache.predict(run_id, [ROOT / name for name in names], weights=Tiny(), **options)
    unread = table[table["prediction"].isna()]
    assert len(table) == len(names)
    assert dict(zip(unread["file"].map(os.path.basename), unread["reason"], strict=True)) == skips


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
def test_any_tag_beside_the_rotation_leaves_the_picture_upright(format):
    rng = np.random.default_rng(0)
    for _ in range(100):
        entries = [
            (tag, int(rng.integers(14)), int(rng.integers(6)), rng.bytes(int(rng.integers(5))))
            for tag in (odd.MAKE, odd.X_RESOLUTION, odd.EXIF_IFD)
        ]
        content = saved(ON_ITS_SIDE, format, quality=100, exif=exif_block(*entries))
        assert_is_the_picture(decode(content, "L"))
