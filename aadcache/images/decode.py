"""From a file's bytes to the picture that a viewer shows."""

import io
import struct

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

MAX_PIXELS = 256_000_000

# Pillow's own limit refuses the photos of a 200-megapixel phone.
if Image.MAX_IMAGE_PIXELS:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)

_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "WEBP", "AVIF", "TIFF")
_TOO_LARGE = f"more than {MAX_PIXELS:,} pixels"


class Unusable(Exception):
    """An image that must be skipped. The message is the reason."""


def decode(content: bytes, mode: str) -> Image.Image:
    """The upright picture in mode `L` or `RGB`, with anything transparent laid over white."""
    try:
        image: Image.Image = Image.open(io.BytesIO(content), formats=_FORMATS)
        if image.width * image.height > MAX_PIXELS:
            raise Unusable(_TOO_LARGE)
        image.draft(mode, None)  # a JPEG's grey is its luma, so its colour need not be decoded
        image.load()
        if image.getexif().get(ExifTags.Base.Orientation, 1) != 1:
            image = ImageOps.exif_transpose(image)
        return _flatten(image).convert(mode)
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise Unusable(_TOO_LARGE) from None
    except UnidentifiedImageError:
        raise Unusable(describe_placeholder(content) or "not an image") from None
    except (OSError, ValueError, SyntaxError, EOFError, struct.error):
        raise Unusable("truncated or damaged image") from None


def describe_placeholder(head: bytes) -> str | None:
    """Name what a failed download or checkout usually leaves in a file's place."""
    if not head:
        return "an empty file"
    if head.startswith(b"version https://git-lfs"):
        return "a Git LFS pointer"
    if head[:200].lstrip().lower().startswith((b"<!doctype", b"<html")):
        return "an HTML page"
    return None


def _flatten(image: Image.Image) -> Image.Image:
    """The picture with 8 bits a channel and no transparency."""
    if image.mode == "F":
        raise Unusable("floating-point pixels, whose range is unknown")
    if image.mode.startswith("I"):  # 16 bits, which `convert` would clip
        return Image.fromarray((np.asarray(image).clip(0, 65535) / 257).round().astype(np.uint8))
    if image.has_transparency_data:
        return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image
