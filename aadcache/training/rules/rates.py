"""The threshold that gives one class a false-positive rate or a recall."""

from collections.abc import Sequence

import numpy as np

from aadcache.errors import AadcacheError
from aadcache.protocol.operating_points import OperatingPoint
from aadcache.training.predictor import HeldOut
from aadcache.training.rules.rule import Rule, rounded_up


def for_rate(
    held_out: HeldOut, point: OperatingPoint, classes: Sequence[str], positive: str
) -> Rule:
    """Move one class's threshold until its false positives, or its misses, are few enough."""
    index = classes.index(positive)
    best_other = np.delete(held_out.logits, index, axis=1).max(axis=1)
    margins = held_out.logits[:, index] - best_other
    is_positive = held_out.labels == index

    at_risk, sign = (~is_positive, 1) if point.goal == "fpr" else (is_positive, -1)
    highest = highest_allowed(sign * margins[at_risk], held_out.weights[at_risk], point)
    # The step is larger than float32's rounding, so that tied rows stay on their side.
    threshold = sign * (highest + 1e-4 * (1 + abs(highest)))

    offsets = np.zeros((1, len(classes)))
    offsets[0, index] = -threshold
    flagged = held_out.weights * (margins > threshold)
    recall = _percent(flagged[is_positive], held_out.weights[is_positive])
    false_positives = _percent(flagged[~is_positive], held_out.weights[~is_positive])
    return Rule(
        offsets,
        f"At {point}, it found {recall} of the held-out rows of {positive}, and took "
        f"{false_positives} of the others for {positive}.",
    )


def highest_allowed(scores: np.ndarray, weights: np.ndarray, point: OperatingPoint) -> float:
    """The score above which few enough new rows will lie. Such rows are the errors.

    As in conformal prediction, a new row is counted beside the known ones, and as an error.
    """
    assert point.limit is not None
    if not len(scores):
        raise AadcacheError(f"{point} cannot be reached: too few rows are held out to measure it.")
    negated, place = np.unique(-scores, return_inverse=True)
    totals = np.bincount(place, weights)
    above = np.cumsum(totals) - totals
    new_row = weights.mean()
    error_rates = (above + new_row) / (weights.sum() + new_row)

    allowed = point.limit if point.goal == "fpr" else 1 - point.limit
    if allowed < error_rates[0] - 1e-12:
        least = rounded_up(error_rates[0])
        nearest = OperatingPoint(point.goal, least if point.goal == "fpr" else 1 - least)
        raise AadcacheError(
            f"{point} cannot be reached: {len(scores):,} held-out rows are too few to place such a "
            f"threshold. The nearest point is {nearest}."
        )
    return float(-negated[error_rates <= allowed + 1e-12][-1])


def _percent(part: np.ndarray, whole: np.ndarray) -> str:
    return f"{part.sum() / whole.sum():.1%}" if len(whole) else "none"
