"""From a file's bytes to the picture that a viewer shows."""

import io
import warnings

from PIL import Image, UnidentifiedImageError

from aadcache.images.depth import is_deep, to_8_bits
from aadcache.images.orientation import EXIF_MARKER, turn_to_upright
from aadcache.images.unusable import Unusable, failure_skips_image

MAX_PIXELS = 256_000_000
NOT_AN_IMAGE = "not an image"

# Pillow's own limit refuses the photos of a 200-megapixel phone.
if Image.MAX_IMAGE_PIXELS:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)

# Pillow's decoders warn of odd metadata, which leaves the picture whole, and they name no file.
# The filter is set once, since `catch_warnings` is not safe on threads.
warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.\w+ImagePlugin")

_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "WEBP", "AVIF", "TIFF")
_TOO_LARGE = f"more than {MAX_PIXELS:,} pixels"
_DAMAGED = "truncated or damaged image"
_JPEG_START = b"\xff\xd8\xff"
_MAX_EXIF_BYTES = 2**16


def decode(content: bytes, mode: str) -> Image.Image:
    """The upright picture in mode `L` or `RGB`, with anything transparent laid over white."""
    image = open_image(content)
    with failure_skips_image(_DAMAGED):
        image.draft(mode, None)  # a JPEG's grey is its luma, so its colour need not be decoded
        image.load()
        turn = turn_to_upright(image)
        flat = _flatten(image).convert(mode)
        return flat if turn is None else flat.transpose(turn)


def open_image(content: bytes) -> Image.Image:
    """The image with only its header read."""
    with failure_skips_image(_DAMAGED):
        try:
            image = _open_despite_exif(content)
        except (Image.DecompressionBombError, Image.DecompressionBombWarning):
            raise Unusable(_TOO_LARGE) from None
        except UnidentifiedImageError:
            raise Unusable(_why_unidentified(content)) from None
    if image.width * image.height > MAX_PIXELS:
        raise Unusable(_TOO_LARGE)
    return image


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


def _open_despite_exif(content: bytes) -> Image.Image:
    """Pillow refuses a whole JPEG over some mistyped tags, so it gets a second try without them."""
    try:
        return Image.open(io.BytesIO(content), formats=_FORMATS)
    except UnidentifiedImageError:
        if not content.startswith(_JPEG_START) or EXIF_MARKER not in content:
            raise
    unmarked = content.replace(EXIF_MARKER, bytes(len(EXIF_MARKER)), 1)
    image = Image.open(io.BytesIO(unmarked), formats=["JPEG"])
    start = content.index(EXIF_MARKER)
    image.info["exif"] = content[start : start + _MAX_EXIF_BYTES]
    return image


def _why_unidentified(content: bytes) -> str:
    if content[4:12] in (b"ftypheic", b"ftypheix"):
        return "a HEIC image, which must be converted to JPEG first"
    return describe_placeholder(content) or NOT_AN_IMAGE


def _flatten(image: Image.Image) -> Image.Image:
    """The picture with 8 bits a channel and no transparency."""
    if is_deep(image):
        return to_8_bits(image)
    if image.mode == "LAB":  # Pillow converts it to RGB, but not to grey
        return image.convert("RGB")
    if image.has_transparency_data:
        return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image
