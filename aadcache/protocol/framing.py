"""How a face is found in a picture, and where it is put."""

import math
from dataclasses import dataclass
from typing import Literal, get_args

Alignment = Literal["none", "landmarks", "detect", "celeba", "fairface-wide"]
"""Use the picture whole, or align it by the table's landmarks, a detector's, or a known framing."""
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

    @property
    def landmarks(self) -> tuple[float, ...]:
        """x and y of the left eye, the right eye and the mouth, for a face of usual proportions."""
        middle, height = self.eyes
        half = self.eyes_to_mouth / 2
        return (middle - half, height, middle + half, height, middle, height + self.eyes_to_mouth)

    def has_shape(self, size: tuple[int, int]) -> bool:
        return math.isclose(size[0] / size[1], self.size[0] / self.size[1], rel_tol=0.02)


KNOWN_FRAMINGS: dict[Alignment, Framing] = {
    # The published alignment of img_align_celeba.
    "celeba": Framing(size=(178, 218), eyes=(89, 111), eyes_to_mouth=41),
    # Worked out from the tight crops: the same cut, with dlib's padding at 1.25 in place of 0.25.
    "fairface-wide": Framing(size=(448, 448), eyes=(223, 185), eyes_to_mouth=74),
}
"""Crops that a face backbone cannot take whole. These numbers decide features: never edit them."""
