"""Counting a cache's skipped images by group: a detector that misses one group biases an audit."""

from collections.abc import Iterable, Mapping

import pandas as pd

from aadcache.errors import AadcacheError
from aadcache.protocol import groups
from aadcache.protocol.limits import MAX_GROUPS
from aadcache.protocol.settings import Protocol
from aadcache.store.cache import Cache
from aadcache.tables import STRUCTURAL

MOST_SKIPPED = 0.05


def skipped_by_group(
    cache: Cache,
    columns: Iterable[str] | None,
    protocol: Protocol,
    cuts: Mapping[str, tuple[float, ...]] | None = None,
) -> pd.DataFrame:
    """A table of `column`, `group`, `rows` (in the cache) and `skipped`.

    Without `columns`, it covers every column whose values repeat enough to be groups.
    """
    if cuts is None:
        cuts = protocol.cuts
    label_columns = [name for name in cache.labels if name not in STRUCTURAL]
    counts = []
    for name in columns or label_columns:
        values = pd.concat([cache.labels[name], cache.skipped[name]], ignore_index=True)
        most_groups = min(MAX_GROUPS, len(values) / 2 + 1)
        if columns is None and name not in cuts and values.nunique() > most_groups:
            continue
        try:
            found = groups.grouped(values, cuts.get(name), protocol.names_for(name, cuts))
            if columns is None:
                groups.check_attribute(name, found)
        except AadcacheError:  # such a column is refused, with the reason, when a fit names it
            continue
        kept = found[: cache.rows].value_counts()
        skipped = found[cache.rows :].value_counts()
        counts += [(name, group, kept[group], skipped[group]) for group in found.categories]
    return pd.DataFrame(counts, columns=["column", "group", "rows", "skipped"])
