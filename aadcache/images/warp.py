"""Affine warps with bilinear sampling. Beyond the picture is black.

A matrix has two rows and three columns, and takes a point of the result to its place in the
source. Pixel (0, 0) covers the square from (0, 0) to (1, 1), as in Pillow.
"""

from typing import Literal

import numpy as np
from PIL import Image

Library = Literal["Pillow", "OpenCV"]
"""OpenCV is several times as fast. Pillow rounds down, so its pixels are half a level darker."""

OPENCV_SIDE_LIMIT = 32767
"""OpenCV 4 warps only pictures whose sides are shorter than this."""


def warp(
    image: Image.Image, matrix: np.ndarray, size: tuple[int, int], library: Library
) -> Image.Image:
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
