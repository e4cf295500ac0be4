"""Following each method as one thing changes: the skew, the labels, or the features."""

from dataclasses import dataclass
from typing import Literal

from aadcache.analysis.comparison import Comparison
from aadcache.analysis.entries import Entry
from aadcache.analysis.pooling import series_names
from aadcache.protocol.settings import plain

Axis = Literal["skew", "labelled"]


@dataclass(frozen=True, kw_only=True)
class Trend:
    axis: Axis
    points: list[str]
    """The axis's values as the flag spells them, from the easiest to the hardest."""
    series: dict[str, dict[str, Entry]]
    """For each method, its selected model at each point that it has."""

    @property
    def axis_name(self) -> str:
        return "labelled rows" if self.axis == "labelled" else self.axis


def trends(comparison: Comparison) -> list[Trend]:
    """One for the skew and one for the labels, if they vary."""
    by_skew = sorted(comparison.selected, key=lambda entry: entry.run.task.skew or 0)
    by_labels = sorted(comparison.selected, key=_labels, reverse=True)
    found = [_trend("skew", by_skew), _trend("labelled", by_labels)]
    return [trend for trend in found if len(trend.points) > 1]


def _trend(axis: Axis, entries: list[Entry]) -> Trend:
    point_of = {entry: _point(axis, entry) for entry in entries}
    series: dict[str, dict[str, Entry]] = {}
    for entry, name in series_names(point_of, axis).items():
        series.setdefault(name, {})[point_of[entry]] = entry
    return Trend(axis=axis, points=list(dict.fromkeys(point_of.values())), series=series)


def _point(axis: Axis, entry: Entry) -> str:
    skew, labelled = entry.condition
    if axis == "skew":
        return "none" if skew is None else plain(skew)
    return "all" if labelled is None else str(labelled)


def _labels(entry: Entry) -> float:
    labelled = entry.run.task.labelled
    return float("inf") if labelled is None else labelled
