"""Reading which way up a picture is from its EXIF tag, whatever state the other tags are in."""

import struct

from PIL import ExifTags, Image

EXIF_MARKER = b"Exif\0\0"

_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_BYTE_ORDERS = {b"II": "<", b"MM": ">"}
_ENTRY_BYTES = 12
_SHORT = 3


def turn_to_upright(image: Image.Image) -> Image.Transpose | None:
    """Unlike `ImageOps.exif_transpose`, this writes no tags back, which fails on mistyped ones."""
    orientation = _from_exif_block(image.info.get("exif")) or _from_any_metadata(image)
    return _TURNS.get(orientation or 1)


def _from_exif_block(block: object) -> int | None:
    """Read this one tag. Pillow gives up at the first tag that points outside the block."""
    if not isinstance(block, bytes):
        return None
    block = block.removeprefix(EXIF_MARKER)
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


def _from_any_metadata(image: Image.Image) -> int | None:
    """Pillow also looks in XMP and in a PNG's text. Viewers ignore metadata that is unreadable."""
    try:
        return image.getexif().get(ExifTags.Base.Orientation)
    except (SyntaxError, ValueError, TypeError, struct.error):
        return None
