"""Scaling grey pictures of more than 8 bits, which Pillow's `convert` would clip."""

import numpy as np
from PIL import ExifTags, Image

from aadcache.images.unusable import Unusable

_UNSIGNED = (1,)
_WHITE_IS_ZERO = 0
_USUAL_WHITES = (1, 255, 65535)
_OVERSHOOT = 0.1
"""Resampling leaves floats a little outside their range: up to this share of it."""
_DARKEST = 1 / 16
"""Floats that all stay below this share of a range are probably on another scale."""


def is_deep(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def to_8_bits(image: Image.Image) -> Image.Image:
    """`image` must be as it was opened, since a TIFF's tags say what its numbers mean."""
    tags = getattr(image, "tag_v2", {})
    bits = tags.get(ExifTags.Base.BitsPerSample, (16,))[0]
    values = np.asarray(image)
    if image.mode == "F":
        white = _white_of_floats(values)
    elif bits == 32:
        if tags.get(ExifTags.Base.SampleFormat, _UNSIGNED) == _UNSIGNED:
            values = values.view(np.uint32)  # Pillow reads them as signed
        white = _white_of_32_bits(values)
    else:
        white = 2**bits - 1

    grey = (values.clip(0, white) / (white / 255)).round().astype(np.uint8)
    if tags.get(ExifTags.Base.PhotometricInterpretation) == _WHITE_IS_ZERO:
        grey = 255 - grey
    if "transparency" in image.info:
        grey[values == image.info["transparency"]] = 255
    return Image.fromarray(grey)


def _white_of_32_bits(values: np.ndarray) -> int:
    """Such a file mostly holds 8-bit or 16-bit values, saved from an array of a wider type."""
    brightest = int(values.max())
    if brightest <= 255:
        return 255
    return max(brightest, 65535)


def _white_of_floats(values: np.ndarray) -> int:
    darkest, brightest = values.min(), values.max()
    for white in _USUAL_WHITES:
        fits = -_OVERSHOOT * white <= darkest and brightest <= (1 + _OVERSHOOT) * white
        if fits and (white == 1 or brightest >= _DARKEST * white):
            return white
    raise Unusable("floating-point pixels, whose range is unknown")
