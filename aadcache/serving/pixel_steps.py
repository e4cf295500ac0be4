"""The steps from an image file to a model's pixels, written out for those who lack aadcache.

Each step has its numbers as fields, and its whole `rule` in words. They restate `aadcache.images`,
and the tests hold the two to the same pixels.
"""

from typing import Any

from aadcache.images import detect, quick_pass
from aadcache.images.align import MAX_OVERSAMPLING
from aadcache.images.preprocessing import Preprocessing
from aadcache.images.warp import OPENCV_SIDE_LIMIT, Library
from aadcache.protocol.framing import Framing
from aadcache.store.recipe_record import RecipeRecord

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
_QUICK_PASS = (
    "Let reduction = ceil(longer side / thumbnail_side), and thumbnail = image.reduce(reduction). "
    "A view is a square of the thumbnail, perhaps mirrored, warped by OpenCV to view_side pixels "
    "as in the align step. Give it, as BGR, to FaceDetectorYN with the threshold rival_score. It "
    "must show exactly one face, with at least clear_score. Map that face's landmarks back to the "
    "thumbnail, and swap the eyes if the view was mirrored. The first view has the centre "
    "image.size / reduction / 2 and the side longer side / reduction. From its landmarks, let eyes "
    "be the mean of the two eyes, d = |eyes - mouth| and face = d * view_side / side, which must "
    "be at least smallest_face. Close-ups have the centre (eyes + mouth) / 2, from which no edge "
    "of the thumbnail may lie more than max_reach times eyes to mouth. The mirrored one has "
    "the side d * view_side / mirrored_face. The plain one has d * view_side / plain_face, but if "
    "face is within nearly_close_up, the first view takes its place. The coordinates of both must "
    "differ from the first view's by less than max_disagreement * d. Average the two, and multiply "
    "by reduction."
)
_DETECT = (
    "If there is a quick_pass, try it first, and go on here only if one of its conditions fails. "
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
    "min(ceil(scale), max_oversampling) and s = scale / factor. Let matrix be ((s * "
    "across.x, s * down.x, corner.x), (s * across.y, s * down.y, corner.y)), and size be (width * "
    "factor, height * factor). Warp the image, and then call reduce(factor). Beyond the photo is "
    "black. "
)
_WARP: dict[Library, str] = {
    "Pillow": "To warp, call image.transform(size, AFFINE, matrix, filter).",
    "OpenCV": (
        "To warp, replace the matrix's last column by matrix @ (0.5, 0.5, 1) - 0.5, and call "
        "cv2.warpAffine(pixels, matrix, size, flags=INTER_LINEAR | WARP_INVERSE_MAP). If a side of "
        f"the image has {OPENCV_SIDE_LIMIT} pixels or more, call Pillow's image.transform(size, "
        "AFFINE, matrix, filter) with the unchanged matrix instead."
    ),
}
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
    align = _align(framing, "Pillow")
    return [_decode(preprocessing.mode), landmarks, align, *_last_steps(preprocessing)]


def steps_with_detector(
    preprocessing: Preprocessing, framing: Framing, recipe: RecipeRecord
) -> list[Step]:
    """For a model that was trained on aligned faces. They were made grey before the warp."""
    search = _detect(recipe.detector_sha256, quick=recipe.quick_pass)
    align = _align(framing, "OpenCV" if recipe.quick_pass else "Pillow")
    first = [_decode("RGB"), search, _convert(preprocessing), align]
    return [*first, *_last_steps(preprocessing)]


def steps_to_cut_a_crop(preprocessing: Preprocessing, framing: Framing) -> list[Step]:
    """For whole photos and a model that was trained on crops. A crop is cut out in colour."""
    align = _align(framing, "Pillow", "float64")
    first = [_decode("RGB"), _detect(None, quick=False), align, _convert(preprocessing)]
    return [*first, *_last_steps(preprocessing)]


def _decode(mode: str) -> Step:
    return {"step": "decode", "mode": mode, "rule": _DECODE}


def _convert(preprocessing: Preprocessing) -> Step:
    return {"step": "convert", "mode": preprocessing.mode, "rule": _CONVERT}


def _detect(sha256: str | None, *, quick: bool) -> Step:
    return {
        "step": "detect",
        "model": "YuNet",
        "sha256": sha256,
        "quick_pass": _quick_pass() if quick else None,
        "score_threshold": detect.MIN_SCORE,
        "longer_sides": detect.LONGER_SIDES,
        "min_side": detect.MIN_SIDE,
        "close_up_side": detect.CLOSE_UP,
        "rule": _DETECT,
    }


def _quick_pass() -> Step:
    return {
        "thumbnail_side": quick_pass.THUMBNAIL_SIDE,
        "view_side": quick_pass.VIEW_SIDE,
        "rival_score": detect.RIVAL_SCORE,
        "clear_score": detect.CLEAR_SCORE,
        "smallest_face": quick_pass.SMALLEST_FACE,
        "max_reach": quick_pass.MAX_REACH,
        "plain_face": quick_pass.PLAIN_FACE,
        "mirrored_face": quick_pass.MIRRORED_FACE,
        "nearly_close_up": quick_pass.NEARLY_CLOSE_UP,
        "max_disagreement": quick_pass.MAX_DISAGREEMENT,
        "rule": _QUICK_PASS,
    }


def _align(framing: Framing, library: Library, landmark_type: str = "float32") -> Step:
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
        "library": library,
        "rule": _ALIGN + _WARP[library],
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
