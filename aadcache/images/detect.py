"""Finding a face's eyes and mouth with YuNet (Wu, Peng and Yu, 2023), through OpenCV."""

import threading
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageOps

from aadcache.errors import AadcacheError
from aadcache.images.unusable import NO_FACE, Unusable

MIN_SCORE = 0.7
# Portraits are found at the first size. The second finds small faces, and the third crops so
# tight that the face fills the picture.
LONGER_SIDES = (320, 640, 160)
CLOSE_UP = 96
MIN_SIDE = 33
"""In a picture with a side of 32 pixels or fewer, OpenCV 4.10 finds faces that are not there."""


class _Loaded(threading.local):
    """Each thread loads its own detector, since one must not be shared between threads."""

    path: Path | None = None
    detector: cv2.FaceDetectorYN


_local = _Loaded()


def detector(path: Path) -> cv2.FaceDetectorYN:
    if _local.path != path:
        cv2.setNumThreads(0)  # the callers already use every core
        if hasattr(cv2.utils, "logging"):  # from OpenCV 4.13; earlier ones load it in silence
            cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_ERROR)
        try:
            _local.detector = _load_and_try(path)
        except cv2.error as error:
            raise AadcacheError(f"{path} is not a YuNet face detector in ONNX format.") from error
        _local.path = path
    return _local.detector


def _load_and_try(path: Path) -> cv2.FaceDetectorYN:
    """Another ONNX model may load too. Its failure must not be blamed on the first image."""
    loaded = cv2.FaceDetectorYN.create(str(path), "", (320, 320), MIN_SCORE)
    loaded.setInputSize((CLOSE_UP, CLOSE_UP))
    loaded.detect(np.zeros((CLOSE_UP, CLOSE_UP, 3), np.uint8))
    return loaded


def find_landmarks(image: Image.Image, path: Path) -> np.ndarray:
    """x and y of the left eye, right eye and mouth of the largest face in an RGB picture."""
    for longer in LONGER_SIDES:
        if faces := _faces(image, longer, path):
            return _refine(image, faces[0], path).ravel()
    raise Unusable(NO_FACE)


def _refine(image: Image.Image, points: np.ndarray, path: Path) -> np.ndarray:
    """Detect again in a close-up and in its mirror image, and average the two.

    YuNet's points vary with the size of a face and the way it looks. The average is more accurate.
    """
    eyes, mouth = points[:2].mean(axis=0), points[2]
    radius = max(2 * float(np.linalg.norm(eyes - mouth)), 8)
    corner = ((eyes + mouth) / 2 - radius).round()
    left, top = corner
    side = round(2 * radius)
    close_up = image.crop((left, top, left + side, top + side))

    faces = _faces(close_up, CLOSE_UP, path)
    for face in _faces(ImageOps.mirror(close_up), CLOSE_UP, path):
        faces.append(_mirrored(face, close_up.width))
    in_photo = [face + corner for face in faces]
    same_face = [face for face in in_photo if np.abs(face - points).max() < radius / 4]
    return np.mean(same_face, axis=0) if same_face else points


def _mirrored(points: np.ndarray, width: int) -> np.ndarray:
    """The points in the mirror image, where the left eye becomes the right one."""
    left, right, mouth = points * (-1, 1) + (width, 0)
    return np.array([right, left, mouth])


def _faces(image: Image.Image, longer: int, path: Path) -> list[np.ndarray]:
    """Each face's eyes and mouth, the largest face first. `longer` is the side to detect at."""
    width, height = (max(round(side * longer / max(image.size)), MIN_SIDE) for side in image.size)
    small = image.resize((width, height), Image.Resampling.BILINEAR, reducing_gap=2)
    detector(path).setInputSize(small.size)
    _, boxes = detector(path).detect(cv2.cvtColor(np.asarray(small), cv2.COLOR_RGB2BGR))
    if boxes is None:
        return []
    scale = np.divide(image.size, small.size)
    faces = []
    # A box is x, y, width and height, followed by x and y of five points.
    for box in sorted(boxes, key=lambda box: -box[2] * box[3]):
        left, right, _nose, *mouth_corners = box[4:14].reshape(5, 2) * scale
        faces.append(np.array([left, right, np.mean(mouth_corners, axis=0)]))
    return faces
