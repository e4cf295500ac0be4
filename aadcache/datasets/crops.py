"""How a data set of face crops is framed, so that new photos can be framed alike."""

import math
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from aadcache.protocol.framing import Framing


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

    def has_framing(self, size: tuple[int, int], landmarks: np.ndarray) -> bool:
        """Whether a picture with this face could be one of the crops, perhaps resized."""
        width = self.framing.size[0]
        left, right, mouth = landmarks.reshape(3, 2) * width / size[0]
        eyes = (left + right) / 2
        zoom = math.dist(eyes, mouth) / self.framing.eyes_to_mouth
        shift = math.dist(eyes, self.framing.eyes) / width
        tilt = math.degrees(math.atan2(right[1] - left[1], right[0] - left[0]))
        return (
            self.framing.has_shape(size)
            and self.zoom[0] <= zoom <= self.zoom[1]
            and shift <= self.shift
            and abs(tilt) <= self.tilt
        )
