"""Turning and scaling a face to a set place in the picture."""

import math
from typing import Literal

import numpy as np
from PIL import Image

from aadcache.images.decode import Unusable
from aadcache.protocol.framing import Framing

MAX_OVERSAMPLING = 16

Library = Literal["Pillow", "OpenCV"]
"""OpenCV is several times as fast. Pillow rounds down, so its pixels are half a level darker."""

OPENCV_SIDE_LIMIT = 32767
"""OpenCV 4 warps only pictures whose sides are shorter than this."""


def standard_framing(side: int) -> Framing:
    """LightCNN-29's framing, which extraction uses for every backbone, in a square of `side`."""
    return Framing(
        size=(side, side), eyes=(side * 64 / 128, side * 40 / 128), eyes_to_mouth=side * 48 / 128
    )


def align(
    image: Image.Image, landmarks: np.ndarray, framing: Framing, library: Library = "Pillow"
) -> Image.Image:
    """Level the eyes and scale by their height above the mouth. Beyond the photo is black.

    `landmarks` holds x and y of the left eye, the right eye and the mouth, as seen in the picture.
    """
    if not np.isfinite(landmarks).all():
        raise Unusable("no landmarks")
    left, right, mouth = landmarks.astype(float).reshape(3, 2)
    eyes = (left + right) / 2
    angle = math.atan2(right[1] - left[1], right[0] - left[0])
    # Unit vectors along the line of the eyes, and from there towards the mouth.
    across = np.array([math.cos(angle), math.sin(angle)])
    down = np.array([-across[1], across[0]])
    eyes_to_mouth = (mouth - eyes) @ down
    eyes_in_picture = (eyes >= 0).all() and (eyes <= image.size).all()
    if eyes_to_mouth < 2 or not eyes_in_picture:
        raise Unusable("landmarks swapped, or not on this picture's scale")
    width, height = framing.size
    # The result's width and its top left corner, measured in the photo.
    span = eyes_to_mouth / (framing.eyes_to_mouth / width)
    corner = eyes - span * (framing.eyes[0] / width * across + framing.eyes[1] / width * down)
    # An affine warp only samples, so a large face is warped large and then averaged down.
    factor = min(math.ceil(span / width), MAX_OVERSAMPLING)
    axes = np.column_stack([across, down]) * span / (width * factor)
    matrix = np.column_stack([axes, corner])
    return warp(image, matrix, (width * factor, height * factor), library).reduce(factor)


def warp(
    image: Image.Image, matrix: np.ndarray, size: tuple[int, int], library: Library
) -> Image.Image:
    """An affine warp with bilinear sampling. Beyond the picture is black.

    The 2×3 matrix takes a point of the result to its place in the source. Pixel (0, 0) covers the
    square from (0, 0) to (1, 1), as in Pillow.
    """
    if library == "OpenCV" and max(image.size) < OPENCV_SIDE_LIMIT:
        return Image.fromarray(warp_array(np.asarray(image), matrix, size))
    coefficients = matrix.ravel().tolist()
    return image.transform(size, Image.Transform.AFFINE, coefficients, Image.Resampling.BILINEAR)


def warp_array(pixels: np.ndarray, matrix: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    import cv2

    # OpenCV counts from the middle of the first pixel.
    shifted = matrix.copy()
    shifted[:, 2] = matrix @ (0.5, 0.5, 1) - 0.5
    return cv2.warpAffine(pixels, shifted, size, flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)
