"""Rates by group and class, and the figures that sum them up.

Every array may have leading axes, such as one for seeds. What is undefined is NaN.
"""

from typing import NamedTuple

import numpy as np


class Rates(NamedTuple):
    overall: np.ndarray
    accuracy: np.ndarray
    """(..., group)"""
    recall: np.ndarray
    """(..., group, class), as are the rest. A cell's accuracy is its class's recall."""
    false_positive_rate: np.ndarray
    precision: np.ndarray
    selection_rate: np.ndarray

    def mean(self) -> "Rates":
        """Over the first axis."""
        return Rates(*(average(values, 0) for values in self))


def gaps(rates: Rates) -> dict[str, np.ndarray]:
    """The measures of how far the groups lie apart."""
    odds = np.fmax(_range(rates.recall, -2), _range(rates.false_positive_rate, -2))
    return {
        "dob": degree_of_bias(rates.accuracy),
        "accuracy_gap": _range(rates.accuracy, -1),
        "equalized_odds_gap": np.fmax.reduce(odds, axis=-1),
        "demographic_parity_gap": np.fmax.reduce(_range(rates.selection_rate, -2), axis=-1),
    }


def headline(rates: Rates) -> dict[str, np.ndarray]:
    worst = np.fmin.reduce(rates.recall, axis=(-2, -1))
    return {"accuracy": rates.overall, "worst_cell": worst, **gaps(rates)}


def degree_of_bias(accuracy: np.ndarray) -> np.ndarray:
    """The population standard deviation of the groups' accuracies."""
    spread = np.sqrt(average((accuracy - average(accuracy, -1)[..., None]) ** 2, -1))
    return np.where(np.isfinite(accuracy).sum(-1) > 1, spread, np.nan)


def average(values: np.ndarray, axis: int) -> np.ndarray:
    """`nanmean`, without its warning where all values are NaN."""
    return share(np.nansum(values, axis), np.isfinite(values).sum(axis))


def share(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return part / np.where(whole > 1e-9, whole, np.nan)


def area_under_curve(positive: np.ndarray, scores: np.ndarray) -> float:
    """The chance, in percent, that a positive row outscores a negative one; ties count half."""
    negatives, positives = np.sort(scores[~positive]), scores[positive]
    below = negatives.searchsorted(positives, "left") + negatives.searchsorted(positives, "right")
    return float(50 * share(below.sum(), np.array(len(negatives) * len(positives))))


def _range(values: np.ndarray, axis: int) -> np.ndarray:
    width = np.fmax.reduce(values, axis=axis) - np.fmin.reduce(values, axis=axis)
    return np.where(np.isfinite(values).sum(axis) > 1, width, np.nan)
