"""Finding the one large face of a portrait, in two or three small views of its thumbnail.

The first view shows the whole picture, and the others are close-ups of the face. This module
chooses the views and weighs the answers for a batch of pictures. Its caller runs the detector.
"""

from collections.abc import Callable

import numpy as np
from PIL import Image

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

Look = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""Runs the detector on one view each of some thumbnails, given their rows and a matrix for each.

The matrices are those of `aadcache.images.warp`. The result is (view, point, x or y): the eyes
and the mouth in pixels of the view, or NaN unless the view shows exactly one clear face.
"""


def thumbnail(image: Image.Image) -> Image.Image:
    return image.reduce(int(_reduction(max(image.size))))


def quick_landmarks(sizes: np.ndarray, look: Look) -> np.ndarray:
    """(picture, point, x or y) for pictures of these widths and heights; NaN where in doubt.

    YuNet's points vary with a face's size and the way it looks. So two close-ups are averaged, of
    which one is larger and mirrored.
    """
    longer = sizes.max(axis=1)
    reduction = _reduction(longer)
    whole_sides = longer / reduction
    middles = sizes / reduction[:, None] / 2
    first = _detect(look, np.arange(len(sizes)), _views(middles, whole_sides))

    eyes, mouths = (first[:, 0] + first[:, 1]) / 2, first[:, 2]
    eyes_to_mouth = np.hypot(*(mouths - eyes).T)
    face_in_view = eyes_to_mouth * VIEW_SIDE / whole_sides
    centres = (eyes + mouths) / 2
    reach = (middles + np.abs(centres - middles)).max(axis=1)  # to the farthest edge
    is_large = (face_in_view >= SMALLEST_FACE) & (reach <= MAX_REACH * eyes_to_mouth)
    is_close_up = (face_in_view >= NEARLY_CLOSE_UP[0]) & (face_in_view <= NEARLY_CLOSE_UP[1])

    mirrored_views = _views(centres, eyes_to_mouth * VIEW_SIDE / MIRRORED_FACE, mirror=True)
    mirrored = _detect(look, np.flatnonzero(is_large), mirrored_views)
    mirrored = mirrored[:, [1, 0, 2]]  # the left eye was seen on the right
    plain_views = _views(centres, eyes_to_mouth * VIEW_SIDE / PLAIN_FACE)
    plain = _detect(look, np.flatnonzero(is_large & ~is_close_up), plain_views)
    plain[is_close_up] = first[is_close_up]

    disagreement = np.maximum(np.abs(plain - first), np.abs(mirrored - first)).max(axis=(1, 2))
    is_settled = disagreement < MAX_DISAGREEMENT * eyes_to_mouth
    landmarks = (plain + mirrored) / 2 * reduction[:, None, None]
    landmarks[~is_settled] = np.nan
    return landmarks


def _reduction(longer_side: np.ndarray | int) -> np.ndarray:
    """The whole number by which a picture is shrunk to its thumbnail."""
    return np.ceil(longer_side / THUMBNAIL_SIDE)


def _views(centres: np.ndarray, sides: np.ndarray, *, mirror: bool = False) -> np.ndarray:
    """The matrices that show these squares of the thumbnails."""
    across = -sides if mirror else sides
    matrices = np.zeros((len(sides), 2, 3))
    matrices[:, 0, 0] = across / VIEW_SIDE
    matrices[:, 1, 1] = sides / VIEW_SIDE
    matrices[:, 0, 2] = centres[:, 0] - across / 2
    matrices[:, 1, 2] = centres[:, 1] - sides / 2
    return matrices


def _detect(look: Look, rows: np.ndarray, matrices: np.ndarray) -> np.ndarray:
    """Each picture's points in pixels of its thumbnail. Those outside `rows` get NaN."""
    points = np.full((len(matrices), 3, 2), np.nan)
    if len(rows):
        points[rows] = look(rows, matrices[rows])
    scales = matrices.diagonal(axis1=1, axis2=2)
    return points * scales[:, None] + matrices[:, None, :, 2]
