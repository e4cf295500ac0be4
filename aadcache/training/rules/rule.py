"""What a decision rule is, and how it is applied."""

import math
from typing import Any, NamedTuple

import numpy as np


class Rule(NamedTuple):
    offsets: np.ndarray
    """(guessed group, class). A model that guesses no group has one row."""
    explanation: str


def merits(calibrated: Any, guesses: Any, offsets: Any, guess_offsets: Any) -> Any:
    """A rule predicts the class with the highest merit. This takes arrays or tensors alike."""
    if guess_offsets is None:
        return calibrated + offsets
    return calibrated + offsets + guesses @ guess_offsets


def rounded_up(value: float) -> float:
    """To two significant digits."""
    step = 10.0 ** (math.floor(math.log10(value)) - 1)
    return math.ceil(value / step) * step
