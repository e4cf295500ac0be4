"""Finding a face's eyes and mouth with YuNet (Wu, Peng and Yu, 2023), through OpenCV.

A quick pass settles the one large face of a portrait, in two or three small views of a thumbnail:
the whole picture, and then close-ups of the face. Whatever it leaves in doubt gets the full search.
"""

import math
import threading
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageOps

from aadcache.errors import AadcacheError
from aadcache.images.align import warp_array
from aadcache.images.decode import NO_FACE, Unusable

MAX_OVERLAP = 0.3
"""Two boxes whose intersection over union is larger show the same face."""

# The full search.
MIN_SCORE = 0.7
LONGER_SIDES = (320, 640, 160)
"""Most faces are found at the first size, small ones at the next, and tight crops at the last."""
CLOSE_UP = 96  # the side, in pixels, at which a face is detected again
MIN_SIDE = 33
"""In a picture with a side of 32 pixels or fewer, OpenCV 4.10 finds faces that are not there."""

# The quick pass. A face's size is the distance from its eyes to its mouth, in pixels of a view.
THUMBNAIL_SIDE = 192
VIEW_SIDE = 96
CLEAR_SCORE = 0.85
"""A face must score this much. The points of tilted faces, which score less, would be misplaced."""
RIVAL_SCORE = 0.3
"""A second face with this score leaves the picture in doubt, since it may be the largest."""
PLAIN_FACE = 21  # the face's size in the close-up that is not mirrored
MIRRORED_FACE = 27  # and in the mirrored one
SMALLEST_FACE = 14
"""For a face that is smaller in the first view, the thumbnail has too little detail."""
NEARLY_CLOSE_UP = (18, 26)
"""A first view with a face of this size serves as the plain close-up."""
MAX_REACH = 3.75
"""How far the picture may reach from a face's centre, as a multiple of the face's size.

Beyond that there is room for a larger face, which the first view may miss if it is tilted.
"""
MAX_DISAGREEMENT = 0.5
"""How far a close-up's points may lie from the first view's, as a share of the face's size."""

# OpenCV gives a row for each face: x, y, width and height, x and y of five points, and a score.
_POINTS = slice(4, 14)
_SCORE = 14

_of_thread = threading.local()


def detector(path: Path) -> cv2.FaceDetectorYN:
    """Each thread loads its own, since one must not be shared between threads."""
    if getattr(_of_thread, "path", None) != path:
        cv2.setNumThreads(0)  # the callers already use every core
        if hasattr(cv2.utils, "logging"):  # from OpenCV 4.13; earlier ones load it in silence
            cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_ERROR)
        try:
            loaded = cv2.FaceDetectorYN.create(str(path), "", (320, 320), RIVAL_SCORE, MAX_OVERLAP)
            # Another ONNX model may load too. Its failure must not be blamed on the first image.
            loaded.setInputSize((CLOSE_UP, CLOSE_UP))
            loaded.detect(np.zeros((CLOSE_UP, CLOSE_UP, 3), np.uint8))
        except cv2.error as error:
            raise AadcacheError(f"{path} is not a YuNet face detector in ONNX format.") from error
        _of_thread.path, _of_thread.detector = path, loaded
    return _of_thread.detector


def find_landmarks(image: Image.Image, path: Path, quick_pass: bool = True) -> np.ndarray:
    """x and y of the left eye, right eye and mouth of the largest face in an RGB picture."""
    if quick_pass and (points := _quick_pass(image, path)) is not None:
        return points.ravel()
    for longer in LONGER_SIDES:
        if faces := _faces(image, longer, path):
            return _refine(image, faces[0], path).ravel()
    raise Unusable(NO_FACE)


def _quick_pass(image: Image.Image, path: Path) -> np.ndarray | None:
    """The eyes and the mouth, or None if they are in doubt.

    As in `_refine`, two close-ups are averaged. Here the mirrored one is also the larger.
    """
    reduction = math.ceil(max(image.size) / THUMBNAIL_SIDE)
    thumbnail = _as_bgr(image.reduce(reduction))
    whole_side = max(image.size) / reduction
    middle = np.array(image.size) / reduction / 2
    first = _only_face(thumbnail, middle, whole_side, path)
    if first is None:
        return None

    eyes, mouth = first[:2].mean(axis=0), first[2]
    eyes_to_mouth = np.hypot(*(mouth - eyes))
    face_in_view = eyes_to_mouth * VIEW_SIDE / whole_side
    centre = (eyes + mouth) / 2
    reach = (middle + np.abs(centre - middle)).max()  # to the farthest edge
    if face_in_view < SMALLEST_FACE or reach > MAX_REACH * eyes_to_mouth:
        return None

    span = eyes_to_mouth * VIEW_SIDE
    mirrored = _only_face(thumbnail, centre, span / MIRRORED_FACE, path, mirror=True)
    is_close_up = NEARLY_CLOSE_UP[0] <= face_in_view <= NEARLY_CLOSE_UP[1]
    plain = first if is_close_up else _only_face(thumbnail, centre, span / PLAIN_FACE, path)
    if plain is None or mirrored is None:
        return None
    if np.abs([plain - first, mirrored - first]).max() >= MAX_DISAGREEMENT * eyes_to_mouth:
        return None
    return (plain + mirrored) / 2 * reduction


def _only_face(
    thumbnail: np.ndarray, centre: np.ndarray, side: float, path: Path, mirror: bool = False
) -> np.ndarray | None:
    """The points in the thumbnail of the face in this square, if it has one clear face alone."""
    sides = np.array([-side if mirror else side, side])
    scale, corner = sides / VIEW_SIDE, centre - sides / 2
    view = warp_array(thumbnail, np.column_stack([np.diag(scale), corner]), (VIEW_SIDE, VIEW_SIDE))
    boxes = _boxes(view, path)
    if len(boxes) != 1 or boxes[0, _SCORE] < CLEAR_SCORE:
        return None
    points = _eyes_and_mouth(boxes[:, _POINTS].reshape(1, 5, 2))[0] * scale + corner
    return points[[1, 0, 2]] if mirror else points  # in a mirror, the left eye is on the right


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
        right_eye, left_eye, mouth = face * (-1, 1) + (close_up.width, 0)
        faces.append(np.array([left_eye, right_eye, mouth]))
    in_photo = [face + corner for face in faces]
    same_face = [face for face in in_photo if np.abs(face - points).max() < radius / 4]
    return np.mean(same_face, axis=0) if same_face else points


def _faces(image: Image.Image, longer: int, path: Path) -> list[np.ndarray]:
    """Each face's eyes and mouth, the largest face first. `longer` is the side to detect at."""
    width, height = (max(round(side * longer / max(image.size)), MIN_SIDE) for side in image.size)
    small = image.resize((width, height), Image.Resampling.BILINEAR, reducing_gap=2)
    boxes = _boxes(_as_bgr(small), path)
    boxes = boxes[boxes[:, _SCORE] >= MIN_SCORE]
    largest_first = np.argsort(-boxes[:, 2] * boxes[:, 3], kind="stable")
    points = boxes[largest_first, _POINTS].reshape(-1, 5, 2)
    return list(_eyes_and_mouth(points * np.divide(image.size, small.size)))


def _boxes(bgr: np.ndarray, path: Path) -> np.ndarray:
    """One pass of the detector. It finds faces down to `RIVAL_SCORE`."""
    yunet = detector(path)
    yunet.setInputSize((bgr.shape[1], bgr.shape[0]))
    _, boxes = yunet.detect(bgr)
    return np.empty((0, _SCORE + 1), np.float32) if boxes is None else boxes


def _eyes_and_mouth(points: np.ndarray) -> np.ndarray:
    """From YuNet's five points of each face: the eyes, the nose and the corners of the mouth."""
    landmarks = points[:, :3].astype(float)
    landmarks[:, 2] = points[:, 3:].mean(axis=1, dtype=float)
    return landmarks


def _as_bgr(image: Image.Image) -> np.ndarray:
    return cv2.cvtColor(np.asarray(image), cv2.COLOR_RGB2BGR)
