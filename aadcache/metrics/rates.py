"""Rates by group and class, and the figures that sum them up.

Every array may have leading axes, such as one for seeds. What is undefined is NaN.
"""

from typing import Literal, NamedTuple, get_args

import numpy as np

FigureName = Literal[
    "accuracy",
    "worst_cell",
    "dob",
    "accuracy_gap",
    "equalized_odds_gap",
    "demographic_parity_gap",
    "recall",
    "false_positive_rate",
    "worst_recall",
    "worst_false_positive_rate",
]
HIGHER_IS_BETTER: tuple[FigureName, ...] = ("accuracy", "worst_cell", "recall", "worst_recall")
OF_THE_POSITIVE_CLASS: tuple[FigureName, ...] = get_args(FigureName)[-4:]


class Rates(NamedTuple):
    """All are in percent."""

    overall: np.ndarray
    accuracy: np.ndarray
    """Its shape is (..., group)."""
    recall: np.ndarray
    """This and the rest have the shape (..., group, class). Recall is a cell's accuracy."""
    false_positive_rate: np.ndarray
    precision: np.ndarray
    selection_rate: np.ndarray

    def mean(self) -> "Rates":
        """The mean over the first axis, such as the seeds."""
        return Rates(*(average(values, 0) for values in self))


def headline(rates: Rates) -> dict[FigureName, np.ndarray]:
    """The figures that sum up a model. `fmin` and `fmax` skip the rates that are undefined."""
    # The gaps between groups, for each class.
    recall_gaps = _range(rates.recall, axis=-2)
    false_positive_gaps = _range(rates.false_positive_rate, axis=-2)
    selection_gaps = _range(rates.selection_rate, axis=-2)
    odds_gaps = np.fmax(recall_gaps, false_positive_gaps)
    return {
        "accuracy": rates.overall,
        "worst_cell": np.fmin.reduce(rates.recall, axis=(-2, -1)),
        "dob": degree_of_bias(rates.accuracy),
        "accuracy_gap": _range(rates.accuracy, axis=-1),
        "equalized_odds_gap": np.fmax.reduce(odds_gaps, axis=-1),
        "demographic_parity_gap": np.fmax.reduce(selection_gaps, axis=-1),
    }


def of_class(rates: Rates, pooled: Rates, class_: int) -> dict[FigureName, np.ndarray]:
    """The figures about one class: over all rows, and in the group where each is worst."""
    return {
        "recall": pooled.recall[..., 0, class_],
        "false_positive_rate": pooled.false_positive_rate[..., 0, class_],
        "worst_recall": np.fmin.reduce(rates.recall[..., class_], axis=-1),
        "worst_false_positive_rate": np.fmax.reduce(
            rates.false_positive_rate[..., class_], axis=-1
        ),
    }


def degree_of_bias(accuracy: np.ndarray) -> np.ndarray:
    """The population standard deviation of the groups' accuracies."""
    deviations = accuracy - average(accuracy, -1)[..., None]
    spread = np.sqrt(average(deviations**2, -1))
    return np.where(np.isfinite(accuracy).sum(-1) > 1, spread, np.nan)


def average(values: np.ndarray, axis: int) -> np.ndarray:
    """`nanmean`, without its warning where all values are NaN."""
    return share(np.nansum(values, axis), np.isfinite(values).sum(axis))


def share(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """`part / whole`, or NaN where the whole is 0."""
    return part / np.where(whole > 1e-9, whole, np.nan)


def area_under_curve(positive: np.ndarray, scores: np.ndarray) -> float:
    """The chance, in percent, that a positive row outscores a negative one; ties count half."""
    negatives, positives = np.sort(scores[~positive]), scores[positive]
    beaten = negatives.searchsorted(positives, "left").sum()
    beaten_or_tied = negatives.searchsorted(positives, "right").sum()
    pairs = np.array(len(negatives) * len(positives))
    return float(100 * share((beaten + beaten_or_tied) / 2, pairs))


def _range(values: np.ndarray, axis: int) -> np.ndarray:
    """The greatest value minus the least, or NaN if fewer than two are defined."""
    width = np.fmax.reduce(values, axis=axis) - np.fmin.reduce(values, axis=axis)
    return np.where(np.isfinite(values).sum(axis) > 1, width, np.nan)
