"""How the face data sets that come as crops are framed, so that photos can be framed alike."""

import math
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from aadcache.images.align import Framing
from aadcache.store.runs import Run


@dataclass(frozen=True, kw_only=True)
class Crops:
    """One edition of a data set: its usual framing, and how far its own crops stray from it."""

    framing: Framing
    names: str
    """A regular expression for the end of a crop's path."""
    zoom: tuple[float, float]
    """The smallest and largest face, as multiples of the usual one."""
    shift: float
    """How far the eyes may lie from their usual place, as a share of the picture's width."""
    tilt: float
    """How far the eyes may be from level, in degrees."""

    def has_name(self, path: Path) -> bool:
        return bool(re.search(self.names, path.as_posix(), re.IGNORECASE))

    def has_shape(self, size: tuple[int, int]) -> bool:
        width, height = self.framing.size
        return math.isclose(size[0] / size[1], width / height, rel_tol=0.02)

    def has_framing(self, size: tuple[int, int], landmarks: np.ndarray) -> bool:
        """Whether a picture with this face could be one of the crops, perhaps resized."""
        width = self.framing.size[0]
        left, right, mouth = landmarks.reshape(3, 2) * width / size[0]
        eyes = (left + right) / 2
        zoom = math.dist(eyes, mouth) / self.framing.eyes_to_mouth
        shift = math.dist(eyes, self.framing.eyes) / width
        tilt = math.degrees(math.atan2(right[1] - left[1], right[0] - left[0]))
        return (
            self.has_shape(size)
            and self.zoom[0] <= zoom <= self.zoom[1]
            and shift <= self.shift
            and abs(tilt) <= self.tilt
        )


_FAIRFACE_NAMES = r"/(train|val)/\d+\.\w+$"

# UTKFace's and FairFace's usual framings are the medians of what our detector finds in them.
# FairFace has many profiles, which stray far. Its wide edition is the same cut with dlib's padding
# at 1.25 in place of 0.25, and is worked out from that. CelebA's is its published alignment.
EDITIONS = {
    "utkface": [
        Crops(
            framing=Framing(size=(200, 200), eyes=(99, 57), eyes_to_mouth=81),
            names=r"/\d+_\d*_\d+[^/]*$",
            zoom=(0.78, 1.35),
            shift=0.12,
            tilt=8,
        )
    ],
    "fairface": [
        Crops(
            framing=Framing(size=(224, 224), eyes=(111, 66), eyes_to_mouth=87),
            names=_FAIRFACE_NAMES,
            zoom=(0.65, 2),
            shift=0.45,
            tilt=30,
        ),
        Crops(
            framing=Framing(size=(448, 448), eyes=(223, 185), eyes_to_mouth=74),
            names=_FAIRFACE_NAMES,
            zoom=(0.65, 2),
            shift=0.2,
            tilt=30,
        ),
    ],
    "celeba": [
        Crops(
            framing=Framing(size=(178, 218), eyes=(89, 111), eyes_to_mouth=41),
            names=r"/\d{6}\.\w+$",
            zoom=(0.75, 1.6),
            shift=0.08,
            tilt=12,
        )
    ],
}


def training_crops(run: Run) -> Crops | None:
    """The crops that a run was trained on, unaligned; None if it was trained on anything else.

    A run does not record its images' size. If they are still in place, one of them tells which
    edition it was. If not, it is taken to be the data set's usual one.
    """
    cache = run.cache
    if cache.recipe.is_imported or cache.recipe.align != "none" or cache.dataset not in EDITIONS:
        return None
    editions = EDITIONS[cache.dataset]
    size = picture_size(training_root(run) / run.predictions(["file"])["file"].iloc[0])
    if size is None:
        return editions[0]
    same_size = [crops for crops in editions if crops.framing.size == size]
    same_shape = [crops for crops in editions if crops.has_shape(size)]
    return next(iter(same_size + same_shape), None)


def training_root(run: Run) -> Path:
    return Path(run.cache.origin.root or "")


def picture_size(path: Path) -> tuple[int, int] | None:
    """Width and height from a file's header, or None if it is not a picture."""
    if not path.is_file():
        return None
    try:
        with Image.open(path) as image:
            return image.size
    except (OSError, ValueError, Image.DecompressionBombError):
        return None
