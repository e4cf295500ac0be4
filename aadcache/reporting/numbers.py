"""Percentages and their intervals as text."""

import math
from typing import Literal

Sign = Literal["", "+"]
"""With "+", a positive number is printed with its sign."""
UNDEFINED = "n/a"
_ROUNDING_ERROR = 1e-7
_NARROW_INTERVAL = 1.0


def number(value: float | None, digits: int = 1, sign: Sign = "") -> str:
    """With `digits` decimals, or more for a percentage so near 0 or 100 that they would hide it."""
    if value is None or math.isnan(value):
        return UNDEFINED
    return _fixed(value, max(digits, _digits_needed(value)), sign)


def ranged(value: float, low: float, high: float, sign: Sign = "") -> str:
    """A value with its interval. The bounds get more decimals if it does, or if they are close."""
    if math.isnan(low) or math.isnan(high):
        return number(value, 1, sign)
    # A difference near 0 is no low rate, so its decimals follow from its interval alone.
    is_difference = sign == "+"
    if is_difference or high - low < _NARROW_INTERVAL:
        digits = max(1, _digits_needed(min(high - low, _NARROW_INTERVAL)))
        if not is_difference:
            digits = max(digits, _digits_needed(value))
        return f"{_fixed(value, digits, sign)} [{_fixed(low, digits)}, {_fixed(high, digits)}]"
    if _digits_needed(value):
        return f"{number(value, 1, sign)} [{number(low)}, {number(high)}]"
    return f"{number(value, 1, sign)} [{_fixed(low, 1)}, {_fixed(high, 1)}]"


def percent(value: float) -> str:
    return UNDEFINED if math.isnan(value) else f"{number(value)}%"


def points(value: float) -> str:
    """A difference between percentages, in a sentence."""
    text = _fixed(value, 1)
    return "less than 0.1 points" if value > 0 and float(text) == 0 else f"{text} points"


def probably(low: float, high: float) -> str:
    """An interval in a sentence. Both ends have the decimals that its width needs."""
    digits = max(1, _digits_needed(min(high - low, _NARROW_INTERVAL)))
    if float(_fixed(low, digits)) == 0:
        return f"probably at most {_fixed(high, digits)}"
    return f"probably {_fixed(low, digits)} to {_fixed(high, digits)}"


def moved(before: float, after: float, unit: Literal["%", " points"]) -> str:
    """A change in a sentence, such as `fell from 12.0% to 9.5%`."""
    first, second = number(before), number(after)
    if first == second:
        return f"stayed at {first}{unit}"
    verb = "rose" if after > before else "fell"
    return f"{verb} from {first}{unit if unit == '%' else ''} to {second}{unit}"


def plus_or_minus(mean: float, spread: float) -> str:
    """Both get the decimals that the mean needs. Without a spread, the mean stands alone."""
    if math.isnan(mean) or math.isnan(spread):
        return number(mean)
    return f"{number(mean)} ± {_fixed(spread, max(1, _digits_needed(mean)))}"


def _fixed(value: float, digits: int, sign: Sign = "") -> str:
    return f"{value:{sign}z.{digits}f}"  # `z` prints -0.0 as 0.0


def _digits_needed(percent: float) -> int:
    """The decimals for two significant digits of its distance from 0 or 100, if that is under 1."""
    distance = min(abs(percent), abs(100 - percent))
    if _ROUNDING_ERROR < distance < 1:
        return 1 - math.floor(math.log10(distance))
    return 0
