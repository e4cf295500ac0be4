"""Finding the one large face of a portrait, in two or three small views of its thumbnail.

The first view shows the whole picture, and the others are close-ups of the face. This module
chooses the views and weighs the answers. Its caller runs the detector.
"""

import math
from collections.abc import Callable

import numpy as np

THUMBNAIL_SIDE = 192
VIEW_SIDE = 96

# These are distances from the eyes to the mouth, in pixels of a view.
PLAIN_FACE = 21
MIRRORED_FACE = 27
SMALLEST_FACE = 14
"""For a face that is smaller in the first view, the thumbnail has too little detail."""
NEARLY_CLOSE_UP = (18, 26)
"""A first view with a face of this size serves as the plain close-up."""

MAX_REACH = 3.75
"""How far the picture may reach from a face's centre, as a multiple of eyes to mouth.

Beyond that there is room for a larger face, which the first view may miss if it is tilted.
"""
MAX_DISAGREEMENT = 0.5
"""How far a close-up's points may lie from the first view's, as a share of eyes to mouth."""

Look = Callable[[np.ndarray], np.ndarray]
"""Runs the detector on the view of the thumbnail that a matrix for `warp` gives.

The result has the eyes and the mouth in pixels of the view, or NaN without exactly one clear face.
"""


def reduction(size: tuple[int, int]) -> int:
    """The whole number by which a picture is shrunk to its thumbnail."""
    return math.ceil(max(size) / THUMBNAIL_SIDE)


def quick_landmarks(size: tuple[int, int], look: Look) -> np.ndarray | None:
    """The eyes and the mouth in a picture of this size, or None if they are in doubt.

    YuNet's points vary with a face's size and the way it looks. So two close-ups are averaged, of
    which one is larger and mirrored.
    """
    whole_side = max(size) / reduction(size)
    middle = np.array(size) / reduction(size) / 2
    first = _in_square(look, middle, whole_side)

    eyes, mouth = first[:2].mean(axis=0), first[2]
    eyes_to_mouth = np.hypot(*(mouth - eyes))
    face_in_view = eyes_to_mouth * VIEW_SIDE / whole_side
    centre = (eyes + mouth) / 2
    reach = (middle + np.abs(centre - middle)).max()  # to the farthest edge
    if not (face_in_view >= SMALLEST_FACE and reach <= MAX_REACH * eyes_to_mouth):
        return None

    mirrored = _in_square(look, centre, eyes_to_mouth * VIEW_SIDE / MIRRORED_FACE, mirror=True)
    if NEARLY_CLOSE_UP[0] <= face_in_view <= NEARLY_CLOSE_UP[1]:
        plain = first
    else:
        plain = _in_square(look, centre, eyes_to_mouth * VIEW_SIDE / PLAIN_FACE)
    if np.abs([plain - first, mirrored - first]).max() < MAX_DISAGREEMENT * eyes_to_mouth:
        return (plain + mirrored) / 2 * reduction(size)
    return None


def _in_square(look: Look, centre: np.ndarray, side: float, mirror: bool = False) -> np.ndarray:
    """The points that are seen in a square of the thumbnail, in the thumbnail's pixels."""
    sides = np.array([-side if mirror else side, side])
    scale, corner = sides / VIEW_SIDE, centre - sides / 2
    points = look(np.column_stack([np.diag(scale), corner])) * scale + corner
    return points[[1, 0, 2]] if mirror else points  # in a mirror, the left eye is on the right
