"""What the alignment benchmarks share: portraits like MORPH's, and a plain way to align them."""

import argparse
import io
import itertools
from pathlib import Path

import cv2
import numpy as np

from aadcache.extraction.downloads import find_detector
from aadcache.images.align import align
from aadcache.images.decode import Unusable, decode
from aadcache.images.detect import find_landmarks
from aadcache.protocol.framing import Framing
from aadcache.store.files import data_folder

SIZES = ((200, 240), (400, 480))
EYES_AND_MOUTH = np.float32([[40, 40], [88, 40], [64, 88]])


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--source", type=Path, required=True, help="a folder of JPEG face photos")
    parser.add_argument("--detector", help="YuNet's file; by default from the data folder")


def detector_file(options: argparse.Namespace) -> Path:
    return find_detector(options.detector, data_folder(None) / "weights")


def portraits(source: Path, detector: Path, size: tuple[int, int], count: int) -> list[bytes]:
    """JPEG files of heads and shoulders, with faces of varied size and place."""
    faces = []
    for path in sorted(source.rglob("*.[jJ][pP][gG]"))[:count]:
        try:
            image = decode(path.read_bytes(), "RGB")
            faces.append((image, find_landmarks(image, detector)))
        except Unusable:
            continue
    if not faces:
        raise SystemExit(f"There is no JPEG photo of a face in {source}.")

    rng = np.random.default_rng(0)
    width, height = size
    files = []
    for image, landmarks in itertools.islice(itertools.cycle(faces), count):
        eyes = (width * rng.uniform(0.45, 0.55), height * rng.uniform(0.38, 0.5))
        framing = Framing(size=size, eyes=eyes, eyes_to_mouth=height * rng.uniform(0.17, 0.27))
        file = io.BytesIO()
        align(image, landmarks, framing, "OpenCV").save(file, "JPEG", quality=85)
        files.append(file.getvalue())
    return files


def plain_detector(detector: Path, size: tuple[int, int]) -> cv2.FaceDetectorYN:
    cv2.setNumThreads(0)
    return cv2.FaceDetectorYN.create(str(detector), "", size, 0.7)


def plain_alignment(path: Path, yunet: cv2.FaceDetectorYN) -> np.ndarray:
    """What a short script does: read the file, detect once, and warp to 128×128 grey pixels."""
    bgr = cv2.imread(str(path))
    _, faces = yunet.detect(bgr)
    if faces is None:
        return np.zeros((128, 128), np.uint8)
    left, right, _nose, *corners = faces[0, 4:14].reshape(5, 2)
    points = np.float32([left, right, np.mean(corners, axis=0)])
    matrix = cv2.getAffineTransform(points, EYES_AND_MOUTH)
    return cv2.warpAffine(cv2.cvtColor(bgr, cv2.COLOR_BGR2GRAY), matrix, (128, 128))
