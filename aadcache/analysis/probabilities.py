"""A model's probabilities: whether they come true, and what other decision rules would give.

All figures are in percent, on the test rows. They are for display: nothing is chosen from them.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np

from aadcache.analysis.comparison import Comparison, Entry
from aadcache.metrics.estimates import Estimate
from aadcache.metrics.grouping import FEWEST_SHOWN

_MOST_BINS = 10
_FEWEST_ROWS_IN_A_BIN = 30

_TAIL = np.geomspace(1e-4, 0.02, 6)
_QUANTILES = np.concatenate([[0], _TAIL, np.linspace(0.04, 0.96, 20), 1 - _TAIL, [1]])
"""Of each class's scores. They are dense in the tails, where rare errors are decided."""
_EXPONENTS = np.linspace(0, 1.5, 16)  # of the class sizes that probabilities are divided by


@dataclass(frozen=True, kw_only=True)
class Bins:
    """Rows sorted by their probability into bins of about equal size: a reliability curve."""

    rows: np.ndarray
    predicted: np.ndarray
    """Each bin's mean probability."""
    observed: np.ndarray
    """The share of each bin's rows that are of the class."""

    @classmethod
    def of(cls, probabilities: np.ndarray, is_of_class: np.ndarray) -> "Bins":
        count = np.clip(len(probabilities) // _FEWEST_ROWS_IN_A_BIN, 1, _MOST_BINS)
        edges = np.quantile(probabilities, np.arange(1, count) / count, method="lower")
        # Equal probabilities share a bin, so some bins may be empty. Those are dropped.
        _, bin_of_row = np.unique(np.searchsorted(edges, probabilities), return_inverse=True)
        rows = np.bincount(bin_of_row)
        return cls(
            rows=rows,
            predicted=100 * np.bincount(bin_of_row, probabilities) / rows,
            observed=100 * np.bincount(bin_of_row, is_of_class) / rows,
        )

    @property
    def error(self) -> float:
        """The expected calibration error (ECE)."""
        return float(np.average(np.abs(self.predicted - self.observed), weights=self.rows))


@dataclass(kw_only=True)
class Calibration:
    """One class's probabilities in one group. The figures are NaN if the group is too small."""

    group: int
    class_: int
    rows: int
    mean_predicted: float = np.nan
    observed: float = np.nan
    error: float = np.nan
    """The mean of each seed's own expected calibration error."""
    curve: Bins | None = None
    """The first seed's."""


def has_probabilities(entry: Entry) -> bool:
    return entry.probabilities is not None and bool(np.isfinite(entry.probabilities).all())


def by_group(comparison: Comparison, entry: Entry) -> list[Calibration]:
    """A result for each group and class. There are none without probabilities."""
    if entry.probabilities is None or not has_probabilities(entry):
        return []
    main, results = comparison.main, []
    # Of two classes one is enough, since the other's probabilities are the rest.
    classes = [comparison.class_of_interest] if len(main.classes) == 2 else range(len(main.classes))
    for group, class_ in product(range(len(main.groups)), classes):
        in_group = main.group == group
        result = Calibration(group=group, class_=class_, rows=int(in_group.sum()))
        results.append(result)
        if main.group_subjects[group] >= FEWEST_SHOWN:
            by_seed = entry.probabilities[:, in_group, class_]
            is_of_class = main.truth[in_group] == class_
            curves = [Bins.of(probabilities, is_of_class) for probabilities in by_seed]
            result.mean_predicted = 100 * float(by_seed.mean())
            result.observed = 100 * float(is_of_class.mean())
            result.error = float(np.mean([curve.error for curve in curves]))
            result.curve = curves[0]
    return results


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
