"""The slices that the search proposes, each with its members among the confirming rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from aadcache.analysis.slices.conditions import Condition
from aadcache.analysis.slices.regions import Projection, find_regions
from aadcache.analysis.slices.rows import Rows
from aadcache.analysis.slices.search import as_columns, promising_rules
from aadcache.store.cache import Cache

Kind = Literal["labels", "region"]

_ROWS_READ_AT_ONCE = 16_384


@dataclass(frozen=True, kw_only=True)
class Candidate:
    kind: Kind
    truth: int | None
    """The one true class that its rows have, if it is confined to one."""
    conditions: Sequence[Condition] = ()
    members: np.ndarray
    """Places among the confirming rows. A region's most typical rows come first."""


def among_labels(
    conditions: Sequence[Condition], searched: Rows, confirming: Rows
) -> list[Candidate]:
    holds = as_columns([one.holds(searched.places) for one in conditions], len(searched))
    candidates = []
    for rule in promising_rules(holds, searched, with_pairs=True):
        chosen = [conditions[index] for index in rule.conditions]
        meets_all = np.all([one.holds(confirming.places) for one in chosen], axis=0)
        members = np.flatnonzero(meets_all & rule.has_class(confirming))
        candidates.append(
            Candidate(kind="labels", truth=rule.truth, conditions=chosen, members=members)
        )
    return candidates


def among_regions(cache: Cache, layer: str, searched: Rows, confirming: Rows) -> list[Candidate]:
    features = cache.features(layer, searched.places)
    projection = Projection.fit(features, searched)
    regions, inside = find_regions(projection(features), searched)
    rules = promising_rules(inside, searched, with_pairs=False)
    if not rules:
        return []

    points = _projected(cache, layer, confirming.places, projection)
    candidates = []
    for rule in rules:
        depth = regions[rule.conditions[0]].depth(points)
        members = np.flatnonzero((depth > 0) & rule.has_class(confirming))
        deepest_first = members[np.argsort(-depth[members], kind="stable")]
        candidates.append(Candidate(kind="region", truth=rule.truth, members=deepest_first))
    return candidates


def _projected(cache: Cache, layer: str, places: np.ndarray, projection: Projection) -> np.ndarray:
    """Read in the cache's order and in batches, so that the full features never fill the memory."""
    points = np.empty((len(places), projection.matrix.shape[1]), np.float32)
    order = np.argsort(places)
    for start in range(0, len(order), _ROWS_READ_AT_ONCE):
        batch = order[start : start + _ROWS_READ_AT_ONCE]
        points[batch] = projection(cache.features(layer, places[batch]))
    return points
