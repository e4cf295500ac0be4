"""A face is three coloured dots, which a stand-in for the detector finds."""

import numpy as np
from PIL import Image, ImageDraw

from aadcache.images.decode import Unusable

DOTS = [(255, 0, 0), (0, 255, 0), (0, 0, 255)]
IN_A_CROP = np.array([[59, 57], [139, 57], [99, 138]])


def find_dots(image, *_options):
    pixels = np.asarray(image, int)
    dots = [np.argwhere(np.abs(pixels - colour).sum(axis=2) < 40) for colour in DOTS]
    if not all(map(len, dots)):
        raise Unusable("no face found")
    return np.concatenate([dot.mean(axis=0)[::-1] + 0.5 for dot in dots])


def draw_crop(seed):
    coarse = np.random.default_rng(seed).integers(60, 200, (4, 4, 3), np.uint8)
    image = Image.fromarray(coarse).resize((200, 200), Image.Resampling.BICUBIC)
    for (x, y), colour in zip(IN_A_CROP, DOTS, strict=True):
        ImageDraw.Draw(image).ellipse((x - 8, y - 8, x + 7, y + 7), colour)
    return image


def whole_photo(crop, size=(500, 500)):
    photo = Image.new("RGB", size, "white")
    photo.paste(crop, (150, 160))
    return photo
