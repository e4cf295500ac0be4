"""Prepares an export's pixels from its metadata and the manual's table, without aadcache."""

import math

import cv2
import numpy as np
from PIL import Image, ImageOps


def prepare(path, steps, landmarks):
    """`landmarks` are the reader's own, or those that a detector found."""
    for step in steps:
        match step["step"]:
            case "decode":
                image = decode(path, step["mode"])
            case "known_landmarks":
                landmarks = np.array(step["points"]) * image.width / step["width"]
            case "convert":
                image = image.convert(step["mode"])
            case "align":
                image = align(image, step, landmarks)
            case "resize":
                image = resize(image, step)
            case "crop":
                left, top = (round((length - step["size"]) / 2) for length in image.size)
                image = image.crop((left, top, left + step["size"], top + step["size"]))
            case "array":
                pixels = np.atleast_3d(image).transpose(2, 0, 1)[None]
    return pixels


def decode(path, mode):
    with Image.open(path) as image:
        image.draft(mode, None)
        image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):
        values = np.asarray(image)
        white = next(white for white in (1, 255, 65535) if values.max() <= 1.1 * white)
        image = Image.fromarray((values.clip(0, white) / (white / 255)).round().astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert(mode)


def resize(image, step):
    side, resample = step["side"], Image.Resampling[step["filter"].upper()]
    if step["fit"] == "border":
        return ImageOps.pad(image, (side, side), resample, color=tuple(step["fill"]))
    if step["fit"] == "squash":
        return image.resize((side, side), resample)
    return image.resize([int(side * length / min(image.size)) for length in image.size], resample)


def align(image, step, landmarks):
    left, right, mouth = np.array(landmarks, step["landmark_type"]).reshape(3, 2).astype(float)
    middle = (left + right) / 2
    across = (right - left) / np.linalg.norm(right - left)
    down = np.array([-across[1], across[0]])
    scale = (mouth - middle) @ down / step["eyes_to_mouth"]
    corner = middle - scale * (step["eyes"][0] * across + step["eyes"][1] * down)
    factor = min(math.ceil(scale), step["max_oversampling"])
    matrix = np.column_stack([across * scale / factor, down * scale / factor, corner])
    size = (step["width"] * factor, step["height"] * factor)
    if step["library"] == "OpenCV":
        return Image.fromarray(warp_with_opencv(image, matrix, size)).reduce(factor)
    resample = Image.Resampling[step["filter"].upper()]
    return image.transform(size, Image.Transform.AFFINE, matrix.ravel(), resample).reduce(factor)


def warp_with_opencv(image, matrix, size):
    matrix = np.column_stack([matrix[:, :2], matrix @ (0.5, 0.5, 1) - 0.5])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(np.asarray(image), matrix, size, flags=flags)
