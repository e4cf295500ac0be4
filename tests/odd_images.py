"""One picture in many encodings, and ways to damage them."""

import io
import struct

import numpy as np
from PIL import Image

_RAMP = np.linspace(0, 255, 32 * 48).reshape(32, 48)
GREY = _RAMP.astype(np.uint8)
PICTURE = Image.fromarray(GREY).convert("RGB")
ON_ITS_SIDE = PICTURE.transpose(Image.Transpose.ROTATE_90)

MAKE, ORIENTATION, X_RESOLUTION, RESOLUTION_UNIT, EXIF_IFD = 0x10F, 0x112, 0x11A, 0x128, 0x8769
BYTE, TEXT, SHORT = 1, 2, 3


def saved(image, format, **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def exif_block(*entries, order="<"):
    """EXIF that turns `ON_ITS_SIDE` upright. An entry is a tag, a type, a count and four bytes."""
    turn = (ORIENTATION, SHORT, 1, struct.pack(f"{order}H", 6))
    inches = (RESOLUTION_UNIT, SHORT, 1, struct.pack(f"{order}H", 2))
    table = [struct.pack(f"{order}HHI4s", *entry) for entry in sorted([turn, inches, *entries])]
    header = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HIH", 42, 8, len(table))
    return b"Exif\0\0" + header + b"".join(table) + bytes(4)


def _grey(values, dtype, format="TIFF", **options):
    return saved(Image.fromarray(values.astype(dtype)), format, **options)


def _unsigned_32_bits():
    """Pillow writes only signed ones, so the SampleFormat tag is changed afterwards."""
    content = _grey((GREY.astype(np.uint32) * 0x01010101).view(np.int32), np.int32)
    signed, unsigned = (struct.pack("<HHIH", 339, SHORT, 1, value) for value in (2, 1))
    return content.replace(signed, unsigned)


def _white_is_zero():
    content = _grey((255 - GREY.astype(int)) * 257, np.uint16)
    black, white = (struct.pack("<HHIH", 262, SHORT, 1, value) for value in (1, 0))
    return content.replace(black, white)


ENCODINGS = {
    "plain.jfif": saved(PICTURE, "JPEG", quality=98),
    "progressive.jpg": saved(PICTURE, "JPEG", quality=98, progressive=True),
    "cmyk.jpg": saved(PICTURE.convert("CMYK"), "JPEG", quality=98),
    "really-png.jpg": saved(PICTURE, "PNG"),
    "turned.jpg": saved(ON_ITS_SIDE, "JPEG", quality=98, exif=exif_block()),
    "turned.png": saved(ON_ITS_SIDE, "PNG", exif=exif_block()),
    "turned.webp": saved(ON_ITS_SIDE, "WEBP", lossless=True, exif=exif_block()),
    "turned.avif": saved(ON_ITS_SIDE, "AVIF", quality=100, exif=exif_block()),
    "turned.tif": saved(ON_ITS_SIDE, "TIFF", exif=exif_block()),
    "palette.png": saved(PICTURE.quantize(method=Image.Quantize.MEDIANCUT), "PNG"),
    "grey-alpha.png": saved(PICTURE.convert("LA"), "PNG"),
    "animated.gif": saved(PICTURE, "GIF", save_all=True, append_images=[PICTURE.rotate(180)]),
    "plain.bmp": saved(PICTURE, "BMP"),
    "plain.ppm": saved(PICTURE, "PPM"),
    "lzw.tif": saved(PICTURE, "TIFF", compression="tiff_lzw"),
    "lab.tif": saved(PICTURE.convert("LAB"), "TIFF"),
    "16-bit.png": _grey(GREY.astype(int) * 257, np.uint16, "PNG"),
    "16-bit.pgm": _grey(GREY.astype(int) * 257, np.uint16, "PPM"),
    "16-bit-big-endian.tif": _grey(GREY.astype(int) * 257, ">u2"),
    "16-bit-white-is-zero.tif": _white_is_zero(),
    "32-bit-to-255.tif": _grey(GREY, np.int32),
    "32-bit-to-65535.tif": _grey(GREY.astype(int) * 257, np.int32),
    "32-bit-unsigned.tif": _unsigned_32_bits(),
    "float-to-1.tif": _grey(GREY / 255, np.float32),
    "float-to-255.tif": _grey(GREY, np.float32),
}


def mutated(content, rng):
    """The file cut short, with a stretch lost or zeroed, or with bytes changed."""
    start = int(rng.integers(len(content)))
    end = start + int(rng.integers(1, 40))
    match rng.choice(["cut", "lose", "zero", "header", "anywhere"]):
        case "cut":
            return content[:start]
        case "lose":
            return content[:start] + content[end:]
        case "zero":
            return content[:start] + bytes(end - start) + content[end:]
        case "header":
            places = rng.integers(min(len(content), 160), size=2)
        case _:
            places = rng.integers(len(content), size=4)
    changed = bytearray(content)
    for place in places:
        changed[place] = rng.integers(256)
    return bytes(changed)
