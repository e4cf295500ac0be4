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
    assert point.limit is not None
    index = classes.index(positive)
    best_other = np.delete(held_out.logits, index, axis=1).max(axis=1)
    margins = held_out.logits[:, index] - best_other
    is_positive = held_out.labels == index

    if point.goal == "fpr":
        at_risk, sign, allowed = ~is_positive, 1, point.limit
    else:
        at_risk, sign, allowed = is_positive, -1, 1 - point.limit
    if not at_risk.any():
        raise AadcacheError(f"{point} cannot be reached: too few rows are held out to measure it.")
    # From here on, a row at risk is an error if its score is above the threshold.
    scores, weights = sign * margins[at_risk], held_out.weights[at_risk]
    thresholds, error_rates = _thresholds_and_expected_errors(scores, weights)
    if allowed < error_rates[0] - 1e-12:
        least = rounded_up(error_rates[0])
        nearest = OperatingPoint(point.goal, least if point.goal == "fpr" else 1 - least)
        raise AadcacheError(
            f"{point} cannot be reached: {len(scores):,} held-out rows are too few to place such a "
            f"threshold. The nearest point is {nearest}."
        )
    threshold = sign * thresholds[error_rates <= allowed + 1e-12][-1]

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


def _thresholds_and_expected_errors(
    scores: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Thresholds just above each distinct score, falling, and the share of new rows above each.

    As in conformal prediction, a new row is counted beside the known ones, and as an error.
    """
    distinct, place = np.unique(-scores, return_inverse=True)
    totals = np.bincount(place, weights)
    above = np.cumsum(totals) - totals
    new_row = weights.mean()
    # The step is larger than float32's rounding, so that tied rows stay on their side.
    thresholds = -distinct + 1e-4 * (1 + np.abs(distinct))
    return thresholds, (above + new_row) / (weights.sum() + new_row)


def _percent(part: np.ndarray, whole: np.ndarray) -> str:
    return f"{part.sum() / whole.sum():.1%}" if len(whole) else "none"
