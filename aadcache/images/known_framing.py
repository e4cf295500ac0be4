"""Landmarks without a detector, for crops whose publisher put every face in one place."""

import numpy as np

from aadcache.images.unusable import Unusable
from aadcache.protocol.framing import KNOWN_FRAMINGS, Alignment


def known_landmarks(alignment: Alignment, size: tuple[int, int]) -> np.ndarray:
    """Where the eyes and the mouth lie in such a crop, which may have been resized."""
    framing = KNOWN_FRAMINGS[alignment]
    if not framing.has_shape(size):
        raise Unusable(f"not the shape of a {alignment} crop")
    return (np.array(framing.landmarks) * size[0] / framing.size[0]).astype(np.float32)
