"""The bands that `--by` and `--cut` ask for, in a report on stored runs."""

from pathlib import Path

import pandas as pd

from aadcache import tables
from aadcache.analysis.cache_rows import places_in_cache
from aadcache.analysis.comparison import RunComparison
from aadcache.errors import AadcacheError
from aadcache.protocol import groups
from aadcache.store.cache import Cache, cache_path


def band_of_each_row(
    comparison: RunComparison, data: Path, by: str, cut: groups.Rules
) -> pd.Series | None:
    """None if the bands would be the groups themselves, so that none holds two groups."""
    labels = _labels_from_predictions(comparison)
    is_in_predictions = by.casefold() in [name.casefold() for name in labels]
    if not is_in_predictions and comparison.cache_state == "current":
        labels = _labels_from_cache(comparison, data)

    by = tables.column(labels, by)
    cuts = groups.parse_cuts(cut, labels)
    if set(cuts) - {by}:
        raise AadcacheError(f"In a report, --cut applies to the column of --by, which is {by}.")
    if not cuts and comparison.attrs == (by,):
        return None
    if not cuts and by in comparison.record.reported:
        return comparison.rows[by]

    edges = cuts.get(by, comparison.task.cuts.get(by))
    bands = groups.grouped(labels[by], edges)
    groups.check_attribute(by, bands)
    return pd.Series(bands, name=by)


def _labels_from_predictions(comparison: RunComparison) -> pd.DataFrame:
    """The attributes that the runs stored. One that was cut has its numbers from before the cut."""
    stored_as = {name: name for name in comparison.record.reported}
    for name in comparison.task.cuts:
        stored_as[name] = f"{name}.value"
    labels = pd.DataFrame({name: comparison.rows[column] for name, column in stored_as.items()})
    return labels.astype(object).fillna("")


def _labels_from_cache(comparison: RunComparison, data: Path) -> pd.DataFrame:
    with Cache(cache_path(data, comparison.cache.name)) as cache:
        places = places_in_cache(comparison.runs[0], cache, comparison.rows)
        return cache.labels.iloc[places]
