"""Finding a face's eyes and mouth with YuNet (Wu, Peng and Yu, 2023), through OpenCV."""

import threading
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageOps

from aadcache.errors import AadcacheError
from aadcache.images.decode import Unusable

_MIN_SCORE = 0.7
# Portraits are found at the first size. The second finds small faces, and the third crops so
# tight that the face fills the picture.
_LONGER_SIDES = (320, 640, 160)
_CLOSE_UP = 96
_local = threading.local()  # a detector must not be shared between threads


def detector(path: Path) -> cv2.FaceDetectorYN:
    if getattr(_local, "path", None) != path:
        cv2.setNumThreads(0)  # the callers already use every core
        cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_ERROR)
        try:
            _local.detector = cv2.FaceDetectorYN.create(str(path), "", (320, 320), _MIN_SCORE)
        except cv2.error as error:
            raise AadcacheError(f"{path} is not a YuNet face detector in ONNX format.") from error
        _local.path = path
    return _local.detector


def find_landmarks(image: Image.Image, path: Path) -> np.ndarray:
    """x and y of the left eye, right eye and mouth of the largest face in an RGB picture."""
    for longer in _LONGER_SIDES:
        if faces := _faces(image, longer, path):
            return _look_again(image, faces[0], path).ravel()
    raise Unusable("no face found")


def _look_again(image: Image.Image, points: np.ndarray, path: Path) -> np.ndarray:
    """YuNet's points wander with the face's size and side. The mean of a close-up of fixed size
    and its mirror image lies nearer the truth, and costs little."""
    eyes, mouth = points[:2].mean(axis=0), points[2]
    reach = max(2 * float(np.linalg.norm(eyes - mouth)), 8)
    left, top = corner = ((eyes + mouth) / 2 - reach).round()
    close = image.crop((left, top, left + round(2 * reach), top + round(2 * reach)))
    mirrored = _faces(ImageOps.mirror(close), _CLOSE_UP, path)
    found = _faces(close, _CLOSE_UP, path) + [
        f[[1, 0, 2]] * (-1, 1) + (close.width, 0) for f in mirrored
    ]
    same = [face + corner for face in found if np.abs(face + corner - points).max() < reach / 4]
    return np.mean(same, axis=0) if same else points


def _faces(image: Image.Image, longer: int, path: Path) -> list[np.ndarray]:
    """Each face's three points, the largest face first."""
    width, height = (max(round(n * longer / max(image.size)), 32) for n in image.size)
    small = image.resize((width, height), Image.Resampling.BILINEAR, reducing_gap=2)
    detector(path).setInputSize(small.size)
    _, boxes = detector(path).detect(cv2.cvtColor(np.asarray(small), cv2.COLOR_RGB2BGR))
    faces = []
    for box in sorted([] if boxes is None else boxes, key=lambda box: -box[2] * box[3]):
        left, right, _nose, *corners = box[4:14].reshape(5, 2) * np.divide(image.size, small.size)
        faces.append(np.array([left, right, np.mean(corners, axis=0)]))
    return faces
