"""From a file's bytes to the picture that a viewer shows, or to the reason for skipping it."""

import functools
import io
import re
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from aadcache.errors import AadcacheError
from aadcache.progress import log

MAX_PIXELS = 256_000_000
NOT_AN_IMAGE = "not an image"
NO_FACE = "no face found"

# Pillow's own limit refuses the photos of a 200-megapixel phone.
if Image.MAX_IMAGE_PIXELS:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)

# Pillow's decoders warn of odd metadata, which leaves the picture whole, and they name no file.
# The filter is set once, since `catch_warnings` is not safe on threads.
warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.\w+ImagePlugin")

_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "WEBP", "AVIF", "TIFF")
_TOO_LARGE = f"more than {MAX_PIXELS:,} pixels"
_JPEG_START = b"\xff\xd8\xff"
_MAX_EXIF_BYTES = 2**16
_EXIF_MARKER = b"Exif\0\0"

_TURNS = {  # by EXIF's orientation; 1 is upright
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_BYTE_ORDERS = {b"II": "<", b"MM": ">"}
_ENTRY_BYTES = 12  # one tag in an EXIF directory
_SHORT = 3  # EXIF's type of a 16-bit number

_UNSIGNED = (1,)  # a value of TIFF's SampleFormat
_WHITE_IS_ZERO = 0  # a value of TIFF's PhotometricInterpretation
_SIGNIFICANT_BITS = re.compile(rb"\0\0\0\x01sBIT([\x01-\x10])")  # a grey PNG's chunk
_BITS_BY_MAXIMUM = {2**bits - 1: bits for bits in range(8, 17)}
_USUAL_WHITES = (1, 255, 65535)
_OVERSHOOT = 0.1
"""Resampling leaves floats a little outside their range: up to this share of it."""
_DARKEST = 1 / 16
"""Floats that all stay below this share of a range are probably on another scale."""


class Unusable(Exception):
    """An image that must be skipped. The message is the reason."""


@contextmanager
def failure_skips_image(reason: str | None = None) -> Iterator[None]:
    """Turn whatever fails in the work on one image into `Unusable`.

    Decoders raise almost any exception on a damaged file, so no list of them would be complete.
    Without a `reason`, the exception's own words are given.
    """
    try:
        yield
    except (Unusable, AadcacheError, ImportError):
        raise  # a bad detector or installation is not the image's fault
    except MemoryError as error:
        raise Unusable("not enough memory for this image") from error
    except Exception as error:
        words = " ".join(str(error).split())
        raise Unusable(reason or f"failed with {type(error).__name__}: {words:.200}") from error


def decode(content: bytes, mode: str) -> Image.Image:
    """The upright picture in mode `L` or `RGB`, with anything transparent laid over white."""
    with failure_skips_image("truncated or damaged image"):
        image = _open(content)
        image.draft(mode, None)  # a JPEG's grey is its luma, so its colour need not be decoded
        image.load()
        turn = _turn_to_upright(image)
        flat = _flatten(image, content).convert(mode)
        return flat if turn is None else flat.transpose(turn)


def starts_like_an_image(head: bytes) -> bool:
    """Whether a file's first bytes are the signature of a format that we read."""
    Image.init()
    for name in _FORMATS:
        _, has_signature = Image.OPEN[name]
        if has_signature and has_signature(head):
            return True
    return False


def describe_placeholder(head: bytes) -> str | None:
    """Name what a failed download or checkout usually leaves in a file's place."""
    if not head:
        return "an empty file"
    if head.startswith(b"version https://git-lfs"):
        return "a Git LFS pointer"
    if head[:200].lstrip().lower().startswith((b"<!doctype", b"<html")):
        return "an HTML page"
    return None


def _open(content: bytes) -> Image.Image:
    """The image with only its header read."""
    try:
        image = _open_despite_exif(content)
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise Unusable(_TOO_LARGE) from None
    except UnidentifiedImageError:
        if content[4:12] in (b"ftypheic", b"ftypheix"):
            raise Unusable("a HEIC image, which must be converted to JPEG first") from None
        if content[128:132] == b"DICM":
            raise Unusable("a DICOM file, which must be converted to PNG first") from None
        raise Unusable(describe_placeholder(content) or NOT_AN_IMAGE) from None
    if image.width * image.height > MAX_PIXELS:
        raise Unusable(_TOO_LARGE)
    return image


def _open_despite_exif(content: bytes) -> Image.Image:
    """Pillow refuses a whole JPEG over some mistyped tags, so it gets a second try without them."""
    try:
        return Image.open(io.BytesIO(content), formats=_FORMATS)
    except UnidentifiedImageError:
        if not content.startswith(_JPEG_START) or _EXIF_MARKER not in content:
            raise
    unmarked = content.replace(_EXIF_MARKER, bytes(len(_EXIF_MARKER)), 1)
    image = Image.open(io.BytesIO(unmarked), formats=["JPEG"])
    start = content.index(_EXIF_MARKER)
    image.info["exif"] = content[start : start + _MAX_EXIF_BYTES]
    return image


def _flatten(image: Image.Image, content: bytes) -> Image.Image:
    """The picture with 8 bits a channel and no transparency."""
    if image.mode.startswith(("I", "F")):
        return _to_8_bits(image, content)
    if image.mode == "LAB":  # Pillow converts it to RGB, but not to grey
        return image.convert("RGB")
    if image.has_transparency_data:
        return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image


def _turn_to_upright(image: Image.Image) -> Image.Transpose | None:
    """Unlike `ImageOps.exif_transpose`, this writes no tags back, which fails on mistyped ones."""
    orientation = _from_exif_block(image.info.get("exif"))
    # Pillow also looks in XMP and in a PNG's text. Viewers ignore metadata that is unreadable.
    with suppress(SyntaxError, ValueError, TypeError, struct.error):
        orientation = orientation or image.getexif().get(ExifTags.Base.Orientation)
    return _TURNS.get(orientation or 1)


def _from_exif_block(block: object) -> int | None:
    """Read this one tag. Pillow gives up at the first tag that points outside the block."""
    if not isinstance(block, bytes):
        return None
    block = block.removeprefix(_EXIF_MARKER)
    try:
        order = _BYTE_ORDERS[block[:2]]
        (directory,) = struct.unpack_from(f"{order}I", block, 4)
        (entries,) = struct.unpack_from(f"{order}H", block, directory)
        for entry in range(entries):
            start = directory + 2 + entry * _ENTRY_BYTES
            tag, kind, count, value = struct.unpack_from(f"{order}HHIH", block, start)
            if (tag, kind, count) == (ExifTags.Base.Orientation, _SHORT, 1):
                return value
    except (KeyError, struct.error):
        return None
    return None


def _to_8_bits(image: Image.Image, content: bytes) -> Image.Image:
    """Scale deep grey, which Pillow's `convert` would clip. A TIFF's tags say what it means."""
    tags = getattr(image, "tag_v2", {})
    bits = tags.get(ExifTags.Base.BitsPerSample, (16,))[0]
    values = np.asarray(image)
    if image.mode == "F":
        white = _white_of_floats(values)
    elif bits == 32:
        if tags.get(ExifTags.Base.SampleFormat, _UNSIGNED) == _UNSIGNED:
            values = values.view(np.uint32)  # Pillow reads them as signed
        # Such a file mostly holds 8-bit or 16-bit values, saved from an array of a wider type.
        brightest = int(values.max())
        white = 255 if brightest <= 255 else max(brightest, 65535)
    else:
        white = 2**bits - 1

    used = _bits_in_use(image, content, values) if white == 65535 and image.mode != "F" else 16
    if used < 16:
        grey = (values.clip(0) >> (used - 8)).astype(np.uint8)
    else:
        grey = (values.clip(0, white) / (white / 255)).round().astype(np.uint8)
    if tags.get(ExifTags.Base.PhotometricInterpretation) == _WHITE_IS_ZERO:
        grey = 255 - grey
    if "transparency" in image.info:
        grey[values == image.info["transparency"]] = 255
    return Image.fromarray(grey)


def _bits_in_use(image: Image.Image, content: bytes, values: np.ndarray) -> int:
    """How many of 16 bits span black to white. Scanners and cameras often fill only the low 12."""
    needed = int(values.max()).bit_length()
    if image.format == "PPM":
        return 16  # Pillow has already scaled it by the maximum in its header
    maximum = getattr(image, "tag_v2", {}).get(ExifTags.Base.MaxSampleValue, (0,))[0]
    if maximum in _BITS_BY_MAXIMUM and values.max() <= maximum:
        return _BITS_BY_MAXIMUM[maximum]
    if image.format == "PNG" and (chunk := _SIGNIFICANT_BITS.search(content.split(b"IDAT", 1)[0])):
        # The standard puts these bits at the top. A writer that did not has used the lowest ones.
        stated = max(ord(chunk[1]), 8)
        is_at_the_bottom = needed <= stated and (values % 2 ** (16 - stated) > 1).any()
        return stated if is_at_the_bottom else 16
    is_widened = not (values % 257).any()  # 8 bits become 16 by multiplying them by 257
    if needed > 14 or is_widened:
        return 16
    assumed = 12 if 8 < needed <= 12 else 16
    _warn_once(
        f"Some 16-bit pictures use only their low bits, and do not say which value is white. They "
        f"are read as {assumed}-bit pictures, with white at {2**assumed - 1:,}. If that is wrong, "
        "convert all the pictures to 8 bits, and extract those."
    )
    return assumed


@functools.cache
def _warn_once(message: str) -> None:
    log.warning(message)


def _white_of_floats(values: np.ndarray) -> int:
    """The value that means white: the first of 1, 255 and 65535 whose range suits the pixels."""
    darkest, brightest = values.min(), values.max()
    for white in _USUAL_WHITES:
        fits = -_OVERSHOOT * white <= darkest and brightest <= (1 + _OVERSHOOT) * white
        if fits and (white == 1 or brightest >= _DARKEST * white):
            return white
    raise Unusable("floating-point pixels, whose range is unknown")
