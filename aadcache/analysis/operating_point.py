"""Whether a model's operating point held on the test rows."""

from dataclasses import dataclass

from aadcache.analysis.comparison import Comparison
from aadcache.analysis.requirements import Status, judge_interval
from aadcache.metrics.estimates import Interval
from aadcache.metrics.grouping import Rate
from aadcache.metrics.rates import FigureName
from aadcache.protocol.operating_points import Goal, OperatingPoint

_FIGURE_OF_GOAL: dict[Goal, FigureName] = {
    "accuracy": "accuracy",
    "worst-cell": "worst_cell",
    "gap": "equalized_odds_gap",
}


@dataclass(frozen=True, kw_only=True)
class PointOnTestRows:
    """The figure that the operating point aims at, in percent, with its 95% interval."""

    goal: Goal
    value: float
    interval: Interval
    status: Status | None
    """None if the operating point sets no limit."""


def on_test_rows(comparison: Comparison) -> PointOnTestRows | None:
    """For the lead model. None without an operating point, or without its positive class."""
    lead = comparison.lead
    if not lead.operating_point:
        return None
    point = OperatingPoint.parse(lead.operating_point)
    estimate = comparison.estimate(lead)

    if point.needs_positive:
        positive = _positive_class(comparison)
        if positive is None:
            return None
        rate = Rate("false_positive_rate" if point.goal == "fpr" else "recall", positive)
        measured = estimate.pooled.proportions([rate])[0][0]
        value, interval = float(measured.value), (float(measured.lower()), float(measured.upper()))
    else:
        figure = _FIGURE_OF_GOAL[point.goal]
        value, interval = estimate.figures[figure], estimate.intervals[figure]
    status = _status(point, interval)
    return PointOnTestRows(goal=point.goal, value=value, interval=interval, status=status)


def _positive_class(comparison: Comparison) -> int | None:
    if comparison.named_positive is not None:
        return comparison.named_positive
    classes, name = list(comparison.main.classes), comparison.lead.run.settings.positive
    return classes.index(name) if name in classes else None


def _status(point: OperatingPoint, interval: Interval) -> Status | None:
    if point.limit is None:
        return None
    limit = point.limit if point.goal == "gap" else 100 * point.limit
    return judge_interval(interval, ">=" if point.goal == "recall" else "<=", limit)
