"""What the searches for a rule share."""

import math
from typing import NamedTuple

import numpy as np


class Rule(NamedTuple):
    offsets: np.ndarray
    """(guessed group, class). A model that guesses no group has one row."""
    explanation: str


def rounded_up(value: float) -> float:
    """To two significant digits."""
    step = 10.0 ** (math.floor(math.log10(value)) - 1)
    return math.ceil(value / step) * step
