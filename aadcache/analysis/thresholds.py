"""What other decision rules would have given on the test rows.

This is for display only. Nothing is chosen from it.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from aadcache.analysis.calibration import has_probabilities
from aadcache.analysis.comparison import Comparison
from aadcache.analysis.entries import Entry
from aadcache.metrics.estimates import Estimate

_TAIL = np.geomspace(1e-4, 0.02, 6)
_QUANTILES = np.concatenate([[0], _TAIL, np.linspace(0.04, 0.96, 20), 1 - _TAIL, [1]])
"""Of each class's scores. They are dense in the tails, where rare errors are decided."""
_EXPONENTS = np.linspace(0, 1.5, 16)


@dataclass(frozen=True, kw_only=True)
class Point:
    """The figures of one decision rule, in percent, as means over the seeds."""

    accuracy: float
    worst_cell: float
    errors_by_class: np.ndarray
    """The share of each class's rows that the rule gets wrong, over all groups."""


@dataclass(frozen=True, kw_only=True)
class TradeOff:
    curve: list[Point]
    chosen: Point
    """That of the model's actual predictions. A rule that reads the group lies off the curve."""


def can_trade_off(comparison: Comparison, entry: Entry) -> bool:
    has_scores = entry.scores is not None and len(comparison.main.classes) == 2
    return has_scores or has_probabilities(entry)


def trade_off(comparison: Comparison, entry: Entry) -> TradeOff:
    rules = _thresholds if len(comparison.main.classes) == 2 else _logit_adjustments
    curve = [_point(comparison, predictions) for predictions in rules(comparison, entry)]
    return TradeOff(curve=curve, chosen=_point(comparison, entry.predictions))


def _thresholds(comparison: Comparison, entry: Entry) -> Iterator[np.ndarray]:
    """The predictions at each of many thresholds, from the lowest up."""
    if entry.scores is not None:
        scores = entry.scores[np.newaxis]
    else:
        assert entry.probabilities is not None
        scores = entry.probabilities[..., 1]
    truth = comparison.main.truth
    thresholds = [
        np.quantile(scores[:, truth == class_], _QUANTILES, method="lower")
        for class_ in np.unique(truth)
    ]
    yield np.ones(scores.shape, int)
    for threshold in np.unique(thresholds):
        yield (scores > threshold).astype(int)


def _logit_adjustments(comparison: Comparison, entry: Entry) -> Iterator[np.ndarray]:
    """Many classes have no one threshold. So favour the rare ones more and more."""
    assert entry.probabilities is not None
    class_sizes = comparison.main.rows.sum(axis=0).clip(min=1)
    for exponent in _EXPONENTS:
        yield (entry.probabilities / class_sizes**exponent).argmax(axis=-1)


def _point(comparison: Comparison, predictions: np.ndarray) -> Point:
    estimate = Estimate(comparison.main, predictions)
    return Point(
        accuracy=estimate.figures["accuracy"],
        worst_cell=estimate.figures["worst_cell"],
        errors_by_class=100 - estimate.pooled.rates.recall[0],
    )
