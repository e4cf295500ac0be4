"""Following each method as one thing changes: --skew, --labelled, or the features."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, fields
from itertools import product
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from aadcache.analysis.comparison import Comparison, Entry, compare_pairs
from aadcache.analysis.pooling import count_labelled, group_by, series_names
from aadcache.metrics.estimates import Estimate
from aadcache.metrics.figures import FigureName
from aadcache.metrics.verdicts import Verdict
from aadcache.protocol.settings import plain
from aadcache.training.methods import of_earlier_revision

Axis = Literal["skew", "labelled"]


@dataclass(frozen=True, kw_only=True)
class Trend:
    axis: Axis
    points: list[str]
    """The axis's values as the flag spells them, from the easiest to the hardest."""
    series: dict[str, dict[str, Entry]]
    """For each method, its best setting at each point that it has."""

    @property
    def axis_name(self) -> str:
        return "labelled rows" if self.axis == "labelled" else self.axis


def trends(comparison: Comparison) -> list[Trend]:
    """One for the skew and one for the labels, if they vary."""
    skews, labels = {}, {}
    for entry in sorted(comparison.best_settings, key=lambda entry: entry.run.task.skew or 0):
        skew = entry.run.task.skew
        skews[entry] = "none" if skew is None else plain(skew)
    for entry in sorted(comparison.best_settings, key=lambda entry: -count_labelled(entry.run)):
        labelled = entry.run.task.labelled
        labels[entry] = "all" if labelled is None else str(labelled)
    found = [_trend("skew", skews), _trend("labelled", labels)]
    return [trend for trend in found if len(trend.points) > 1]


def _trend(axis: Axis, point_of: dict[Entry, str]) -> Trend:
    series: dict[str, dict[str, Entry]] = {}
    for entry, name in series_names(point_of, axis).items():
        series.setdefault(name, {})[point_of[entry]] = entry
    return Trend(axis=axis, points=list(dict.fromkeys(point_of.values())), series=series)


class Source(NamedTuple):
    """Where a model's features come from."""

    cache: str
    layer: str

    def __str__(self) -> str:
        return self.cache if self.layer == "embedding" else f"{self.cache} {self.layer}"


@dataclass(eq=False)
class BackboneResult:
    """One method on one source."""

    model: str
    source: Source
    entry: Entry
    estimate: Estimate
    against: Source | None = None
    """The first source that has this method. None for that source itself."""
    verdicts: dict[FigureName, Verdict] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class BackboneComparison:
    first: Comparison
    """All estimates are on this comparison's test rows, in their order here."""
    results: list[BackboneResult]

    def records(self) -> list[dict[str, Any]]:
        """One for each method, source and metric. The first source has no verdict."""
        first, records = self.first, []
        no_verdict = dict.fromkeys(one.name for one in fields(Verdict) if one.name != "metric")
        for result, metric in product(self.results, first.metrics):
            record = {
                "target": first.target,
                "attrs": list(first.attrs),
                "split_seed": first.run.task.split_seed,
                "model": result.model,
                **result.source._asdict(),
                "metric": metric,
                "value": result.estimate.figures[metric],
                "against": str(result.against) if result.against else None,
            }
            verdict = result.verdicts.get(metric)
            records.append(record | (verdict.record() if verdict else no_verdict))
        return records


def backbone_comparisons(comparisons: Sequence[Comparison]) -> list[BackboneComparison]:
    """One for each set of test rows on which some method was run with several sources."""
    stored = [one for one in comparisons if one.is_of_stored_rows]
    usable = [one for one in stored if not of_earlier_revision(one.run)]
    usable.sort(key=lambda one: (one.cache_state != "current", one.run.cache.name))
    if len({_source(entry) for one in usable for entry in one.best_settings}) < 2:
        return []
    found = []
    for same_rows in group_by(usable, _test_set):
        # Of several states of one cache, the first is the current one.
        by_cache = group_by(same_rows, lambda one: one.run.cache.name)
        compared = _compare([states[0] for states in by_cache])
        if any(result.verdicts for result in compared.results):
            found.append(compared)
    return found


def _compare(comparisons: Sequence[Comparison]) -> BackboneComparison:
    first = comparisons[0]
    estimates = {}
    for comparison in comparisons:
        order = np.empty(len(first.rows), int)  # where each of `first`'s rows lies in this one
        order[_sorted_rows(first).index] = _sorted_rows(comparison).index
        for entry in comparison.best_settings:
            estimates[entry] = Estimate(first.main, entry.predictions[:, order])
    names = series_names({entry: _source(entry) for entry in estimates}, "layer")

    results, pairs = {}, []
    for series in group_by(estimates, names.__getitem__):
        # A source can have one model twice: stored, and as a reference that was decided again.
        reference, *others = (same[0] for same in group_by(series, _source))
        pairs += [(entry, reference) for entry in others]
        for entry in (reference, *others):
            results[entry] = BackboneResult(names[entry], _source(entry), entry, estimates[entry])
    for entry, reference, verdict in compare_pairs(pairs, estimates.__getitem__, first.metrics):
        results[entry].against = _source(reference)
        results[entry].verdicts[verdict.metric] = verdict
    return BackboneComparison(first=first, results=list(results.values()))


def _test_set(comparison: Comparison) -> Hashable:
    """Equal for comparisons with the same files, truth and groups, in any order."""
    rows = pd.util.hash_pandas_object(_sorted_rows(comparison), index=False).to_numpy().tobytes()
    classes = tuple(comparison.main.classes)
    return comparison.target, comparison.attrs, comparison.run.task.split_seed, classes, rows


def _sorted_rows(comparison: Comparison) -> pd.DataFrame:
    main = comparison.main
    columns = {
        "file": comparison.rows["file"].to_numpy(),
        "truth": main.truth,
        "group": np.array(main.groups)[main.group],
    }
    return pd.DataFrame(columns).sort_values(list(columns))


def _source(entry: Entry) -> Source:
    return Source(entry.run.cache.name, entry.run.task.layer)
