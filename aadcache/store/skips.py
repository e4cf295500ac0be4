"""Counting a cache's skipped images by group: a detector that misses one group biases an audit."""

from collections.abc import Iterable, Mapping

import pandas as pd

from aadcache.errors import AadcacheError
from aadcache.protocol import groups
from aadcache.protocol.settings import DatasetDefaults
from aadcache.store.cache import Cache
from aadcache.tables import STRUCTURAL
from aadcache.tables.cells import is_number

MOST_SKIPPED = 0.05  # as a share of the images, overall or in one group


def labels_with_skipped(cache: Cache) -> pd.DataFrame:
    """The cache's labels, followed by those of the skipped images.

    A table's line such as "Total" names no image, so it is among the skipped ones. Its words are
    blanked in columns of numbers, which could otherwise no longer be cut into bands.
    """
    if cache.skipped.empty:
        return cache.labels
    skipped = cache.skipped[cache.labels.columns].copy()
    for name in cache.labels.columns.difference(STRUCTURAL):
        if groups.can_cut(cache.labels[name]):
            is_known = skipped[name].isin(cache.labels[name].unique())
            skipped[name] = skipped[name].where(is_known | skipped[name].map(is_number), "")
    return pd.concat([cache.labels, skipped], ignore_index=True)


def skipped_by_group(
    cache: Cache,
    columns: Iterable[str] | None,
    protocol: DatasetDefaults,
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
        most_groups = min(groups.MAX_GROUPS, len(values) / 2 + 1)  # so two rows a group, or more
        if columns is None and name not in cuts and values.nunique() > most_groups:
            continue
        try:
            group_of = groups.grouped(values, cuts.get(name), protocol.names_for(name, cuts))
            if columns is None:
                groups.check_attribute(name, group_of)
        except AadcacheError:  # such a column is refused, with the reason, when a fit names it
            continue
        kept = group_of[: cache.rows].value_counts()
        skipped = group_of[cache.rows :].value_counts()
        counts += [(name, group, kept[group], skipped[group]) for group in group_of.categories]
    return pd.DataFrame(counts, columns=["column", "group", "rows", "skipped"])
