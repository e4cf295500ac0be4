"""Finding a face's eyes and mouth with YuNet (Wu, Peng and Yu, 2023), through OpenCV."""

import threading
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from aadcache.errors import AadcacheError
from aadcache.extraction.decode import Unusable

_MIN_SCORE = 0.7
# Portraits are found at the first size. The second finds small faces, and the third crops so
# tight that the face fills the picture.
_LONGER_SIDES = (320, 640, 160)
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
        width, height = (max(round(n * longer / max(image.size)), 32) for n in image.size)
        small = image.resize((width, height), Image.Resampling.BILINEAR, reducing_gap=2)
        detector(path).setInputSize(small.size)
        _, faces = detector(path).detect(cv2.cvtColor(np.asarray(small), cv2.COLOR_RGB2BGR))
        if faces is not None:
            face = max(faces, key=lambda box: box[2] * box[3])
            left, right, _nose, *corners = face[4:14].reshape(5, 2)
            points = np.array([left, right, np.mean(corners, axis=0)])
            return (points * np.divide(image.size, small.size)).ravel()
    raise Unusable("no face found")
