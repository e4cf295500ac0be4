"""The steps from an image file to a model's pixels, written out for those who lack aadcache.

Each step has its numbers as fields, and its whole `rule` in words. They restate `aadcache.images`,
and the tests hold the two to the same pixels.
"""

from typing import Any

from aadcache.images.align import MAX_OVERSAMPLING
from aadcache.images.detect import CLOSE_UP, LONGER_SIDES, MIN_SCORE, MIN_SIDE
from aadcache.images.preprocessing import Preprocessing
from aadcache.protocol.framing import Framing

Step = dict[str, Any]

_DECODE = (
    "Open the file with Pillow, and call image.draft(mode, None), so that a JPEG's grey is its "
    "own luma. Scale grey of more than 8 bits so that white is 255, clip it, and round. White is "
    "2 ** bits - 1 for 12 or 16 bits. For 32-bit integers it is 255 if no value is larger, and "
    "else the larger of 65535 and the largest value. For floats it is the first of 1, 255 and "
    "65535 that no value exceeds by more than a tenth. Invert such grey if its TIFF says "
    "WhiteIsZero. Convert LAB to RGB. Lay anything transparent over white with "
    "Image.alpha_composite. Then call image.convert(mode), and turn the picture upright by its "
    "EXIF orientation, whatever the other tags hold. Colour profiles are ignored."
)
_CONVERT = "Call image.convert(mode). Grey is (299 R + 587 G + 114 B) / 1000."
_GIVEN_LANDMARKS = (
    "Take x and y of the left eye, the right eye and the middle of the mouth from your own labels, "
    "in pixels of the upright image. Left is as seen in the picture."
)
_DETECT = (
    "To detect at a length, resize the picture so that its longer side has that length (each side "
    "rounded, and at least min_side) with Pillow's bilinear filter and reducing_gap=2. Give it, "
    "as BGR, to OpenCV's FaceDetectorYN with score_threshold, and scale the points back. "
    "A face's landmarks are its first point (the left eye, as seen), its second (the right "
    "eye), and the mean of its last two (the mouth). Detect at each of longer_sides until a face "
    "is found, and take the one with the largest box. "
    "To refine it, let eyes be the mean of the two eyes, and "
    "radius = max(2 * |eyes - mouth|, 8). Crop the square of side round(2 * radius) whose top left "
    "corner is round((eyes + mouth) / 2 - radius). Detect at close_up_side in it and in its mirror "
    "image. Map those faces back, with x = side - x and the eyes swapped for the mirror image. "
    "Average the ones whose coordinates are all within radius / 4 of the first landmarks. If there "
    "are none, keep the first."
)
_ALIGN = (
    "Round the landmarks to landmark_type, and then compute in float64. "
    "Let middle be the mean of the two eyes, across the unit vector from the left eye to the "
    "right, and down = (-across.y, across.x). Let scale = dot(mouth - middle, down) / "
    "eyes_to_mouth, corner = middle - scale * (eyes[0] * across + eyes[1] * down), factor = "
    "min(ceil(scale), max_oversampling) and s = scale / factor. Call image.transform((width * "
    "factor, height * factor), AFFINE, (s * across.x, s * down.x, corner.x, s * across.y, "
    "s * down.y, corner.y), filter), and then reduce(factor). Beyond the photo is black."
)
_RESIZE = {
    "center": (
        "With short as the image's shorter side, call Pillow's image.resize((int(side * width / "
        "short), int(side * height / short)), filter)."
    ),
    "squash": "Call Pillow's image.resize((side, side), filter), whatever the image's shape.",
    "border": (
        "Call Pillow's ImageOps.pad(image, (side, side), filter, color=fill), which fits the "
        "longer side and pads evenly."
    ),
}
_ANTIALIASING = " Pillow antialiases when it shrinks, so OpenCV's resize gives other pixels."
_CROP = (
    "Cut out size by size pixels, from left = round((width - size) / 2) and top = "
    "round((height - size) / 2). Halves round to the even number, and beyond the image is black."
)
_ARRAY = (
    "Give the pixels as uint8 from 0 to 255, with the axes (batch, channel, row, column). Do not "
    "scale them: the model computes (pixels / 255 - mean) / std itself."
)


def unaligned_steps(preprocessing: Preprocessing) -> list[Step]:
    return [_decode(preprocessing.mode), *_last_steps(preprocessing)]


def steps_with_given_landmarks(preprocessing: Preprocessing, framing: Framing) -> list[Step]:
    landmarks = {"step": "landmarks", "rule": _GIVEN_LANDMARKS}
    return [_decode(preprocessing.mode), landmarks, _align(framing), *_last_steps(preprocessing)]


def steps_with_detector(
    preprocessing: Preprocessing, framing: Framing, detector_sha256: str | None
) -> list[Step]:
    """For a model that was trained on aligned faces. They were made grey before the warp."""
    first = [_decode("RGB"), _detect(detector_sha256), _convert(preprocessing), _align(framing)]
    return [*first, *_last_steps(preprocessing)]


def steps_to_cut_a_crop(preprocessing: Preprocessing, framing: Framing) -> list[Step]:
    """For whole photos and a model that was trained on crops. A crop is cut out in colour."""
    first = [_decode("RGB"), _detect(None), _align(framing, "float64"), _convert(preprocessing)]
    return [*first, *_last_steps(preprocessing)]


def _decode(mode: str) -> Step:
    return {"step": "decode", "mode": mode, "rule": _DECODE}


def _convert(preprocessing: Preprocessing) -> Step:
    return {"step": "convert", "mode": preprocessing.mode, "rule": _CONVERT}


def _detect(sha256: str | None) -> Step:
    return {
        "step": "detect",
        "model": "YuNet",
        "sha256": sha256,
        "score_threshold": MIN_SCORE,
        "longer_sides": LONGER_SIDES,
        "min_side": MIN_SIDE,
        "close_up_side": CLOSE_UP,
        "rule": _DETECT,
    }


def _align(framing: Framing, landmark_type: str = "float32") -> Step:
    width, height = framing.size
    return {
        "step": "align",
        "landmark_type": landmark_type,
        "width": width,
        "height": height,
        "eyes": framing.eyes,
        "eyes_to_mouth": framing.eyes_to_mouth,
        "max_oversampling": MAX_OVERSAMPLING,
        "filter": "bilinear",
        "rule": _ALIGN,
    }


def _last_steps(preprocessing: Preprocessing) -> list[Step]:
    resize: Step = {
        "step": "resize",
        "fit": preprocessing.resize,
        "side": preprocessing.side,
        "filter": preprocessing.interpolation,
    }
    if preprocessing.resize == "border":
        resize["fill"] = preprocessing.fill
    resize["rule"] = _RESIZE[preprocessing.resize] + _ANTIALIASING
    channels = ["R", "G", "B"] if preprocessing.mode == "RGB" else ["grey"]
    return [
        resize,
        {"step": "crop", "size": preprocessing.size, "rule": _CROP},
        {"step": "array", "channels": channels, "rule": _ARRAY},
    ]
