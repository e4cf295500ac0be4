"""How a face is found in a picture, and where it is put."""

from dataclasses import dataclass
from typing import Literal, get_args

Alignment = Literal["none", "landmarks", "detect"]
"""Use the picture whole, align it by the table's landmarks, or align it by a face detector's."""
ALIGNMENTS: tuple[Alignment, ...] = get_args(Alignment)


@dataclass(frozen=True, kw_only=True)
class Framing:
    """Where an upright face lies in a picture, in pixels."""

    size: tuple[int, int]
    """The picture's width and height."""
    eyes: tuple[float, float]
    """x and y of the point between the eyes."""
    eyes_to_mouth: float
    """How far below the eyes the mouth lies."""
