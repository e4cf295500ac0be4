import io
import os
import zipfile
from pathlib import Path

import numpy as np
import pytest
from helpers import LANDMARKS, SHARED, extract_tiny, landmarks_of, needs_shared
from PIL import Image, ImageDraw

from aadcache.images.align import align, standard_framing
from aadcache.images.decode import Unusable, decode

PICTURE = Image.fromarray(
    np.repeat(np.linspace(0, 255, 32 * 48).reshape(32, 48, 1), 3, 2).astype(np.uint8)
)


def saved(image, format, **options):
    image.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def rotated():
    exif = Image.Exif()
    exif[0x0112] = 6
    return saved(PICTURE.rotate(90, expand=True), "JPEG", exif=exif, quality=98)


@pytest.mark.parametrize("mode", ["L", "RGB"])
@pytest.mark.parametrize(
    "content",
    [
        rotated(),
        saved(PICTURE.convert("CMYK"), "JPEG", quality=98),
        saved(PICTURE.quantize(method=Image.Quantize.MEDIANCUT), "PNG"),
        saved(PICTURE.convert("RGBA"), "PNG"),
        saved(Image.fromarray(np.asarray(PICTURE)[..., 0].astype(np.uint16) * 257), "PNG"),
        saved(PICTURE, "WEBP", lossless=True),
    ],
    ids=["exif", "cmyk", "palette", "alpha", "16-bit", "webp"],
)
def test_decoding_gives_what_a_viewer_shows(content, mode):
    assert (
        np.abs(np.asarray(decode(content, mode), int) - np.asarray(PICTURE.convert(mode))).max()
        <= 3
    )


def test_what_lies_under_transparency_is_not_seen():
    assert decode(saved(Image.new("RGBA", (4, 4), (9, 9, 9, 0)), "PNG"), "L").getextrema() == (
        255,
        255,
    )


def test_alignment_puts_eyes_and_mouth_on_the_template():
    left, right, mouth = np.array([300.0, 300]), np.array([460.0, 420]), np.array([260.0, 520])
    image = Image.new("RGB", (700, 800))
    for point, colour in zip((left, right, mouth), ("red", "lime", "blue"), strict=True):
        ImageDraw.Draw(image).ellipse([*(point - 12), *(point + 11)], fill=colour)
    spots = np.asarray(align(image, np.r_[left, right, mouth], standard_framing(128)), float)
    grid = np.mgrid[:128, :128][::-1] + 0.5
    found = [(grid * spots[..., c]).sum((1, 2)) / spots[..., c].sum() for c in range(3)]
    assert np.allclose(found, [(40, 40), (88, 40), (64, 88)], atol=0.3)
    with pytest.raises(Unusable, match="swapped"):
        align(image, np.r_[right, left, mouth], standard_framing(128))


@needs_shared
@pytest.mark.skipif(
    "AADCACHE_TEST_DETECTOR" not in os.environ, reason="set AADCACHE_TEST_DETECTOR to YuNet's file"
)
def test_the_detector_agrees_with_londons_landmarks():
    with zipfile.ZipFile(SHARED / "data/london.zip") as archive:
        archive.extractall("data/table")
    info, _ = extract_tiny(align="detect", detector=Path(os.environ["AADCACHE_TEST_DETECTOR"]))
    given = info.labels[list(LANDMARKS)].to_numpy(float).reshape(-1, 3, 2)
    distances = np.linalg.norm(landmarks_of(info).reshape(-1, 3, 2) - given, axis=2)
    drop = given[:, 2, 1] - given[:, :2, 1].mean(1)
    distances *= 48 / drop[:, None]
    assert len(given) == 26 and distances.mean() < 2.5 and distances.max() < 7
