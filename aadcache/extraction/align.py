"""Turning and scaling a face to where LightCNN-29 expects it."""

import math

import numpy as np
from PIL import Image

from aadcache.extraction.decode import Unusable

# In a square of side 1: the point between the eyes, and how far below it the mouth lies.
EYES = (64 / 128, 40 / 128)
EYES_TO_MOUTH = 48 / 128
_MAX_OVERSAMPLING = 16


def align(image: Image.Image, landmarks: np.ndarray, side: int) -> Image.Image:
    """Level the eyes and scale by their height above the mouth. Beyond the photo is black.

    `landmarks` holds x and y of the left eye, the right eye and the mouth, as seen in the picture.
    """
    if not np.isfinite(landmarks).all():
        raise Unusable("no landmarks")
    left, right, mouth = landmarks.astype(float).reshape(3, 2)
    eyes, angle = (left + right) / 2, math.atan2(right[1] - left[1], right[0] - left[0])
    across = np.array([math.cos(angle), math.sin(angle)])
    down = np.array([-across[1], across[0]])
    drop = (mouth - eyes) @ down
    if drop < 2 or not ((eyes >= 0).all() and (eyes <= image.size).all()):
        raise Unusable("landmarks swapped, or not on this picture's scale")
    span = drop / EYES_TO_MOUTH
    corner = eyes - span * (EYES[0] * across + EYES[1] * down)
    # An affine warp only samples, so a large face is warped large and then averaged down.
    factor = min(math.ceil(span / side), _MAX_OVERSAMPLING)
    matrix = np.column_stack([across, down]) * span / (side * factor)
    warped = image.transform(
        (side * factor, side * factor),
        Image.Transform.AFFINE,
        np.column_stack([matrix, corner]).ravel().tolist(),
        Image.Resampling.BILINEAR,
    )
    return warped.reduce(factor)
