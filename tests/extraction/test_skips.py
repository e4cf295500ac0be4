"""A file that holds no usable picture is skipped, with the reason."""

import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from helpers import extract_tiny, photo_folder
from odd_images import GREY, PICTURE, saved
from PIL import Image


def reason_to_skip(content):
    photo_folder(Path("data/table"), 2)
    Path("data/table/1.jpg").write_bytes(content)
    (reason,) = extract_tiny()[0].skipped["reason"]
    return reason


def claiming(side):
    png = saved(PICTURE, "PNG")
    header = b"IHDR" + struct.pack(">II", side, side) + png[24:29]
    return png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (saved(PICTURE, "JPEG")[:-40], "truncated"),
        (b"", "empty"),
        (b"<!DOCTYPE html><html>", "HTML"),
        (b"version https://git-lfs.github.com/spec/v1\n", "LFS"),
        (bytes(128) + b"DICM" + bytes(40), "DICOM file, which must be converted"),
        (claiming(17_000), "pixels"),
        (claiming(90_000), "pixels"),
    ],
    ids=["truncated", "empty", "html", "lfs", "dicom", "large", "huge"],
)
def test_unusable_files_say_why(content, reason):
    assert reason in reason_to_skip(content)


@pytest.mark.parametrize("values", [GREY / 127 - 1, GREY / 50, GREY * np.nan, GREY * 1e9])
def test_floats_on_an_unknown_scale_are_skipped(values):
    content = saved(Image.fromarray(values.astype(np.float32)), "TIFF")
    assert "range is unknown" in reason_to_skip(content)
