"""The bands that `--by` asks for, in a report on stored runs."""

from collections.abc import Sequence

import pandas as pd

from aadcache import tables
from aadcache.analysis.comparison import Comparison
from aadcache.analysis.from_runs import places_in_cache
from aadcache.errors import AadcacheError
from aadcache.protocol import groups, questions
from aadcache.protocol.coding import RecodeRules, parse_recodes, recoded
from aadcache.store.cache import Cache, cache_path


def add_bands(
    comparisons: Sequence[Comparison], by: str, cut: groups.Rules, recode: RecodeRules
) -> None:
    for comparison in comparisons:
        comparison.by = _band_of_each_row(comparison, by, cut, recode)
    if all(comparison.by is None for comparison in comparisons):
        raise AadcacheError(f"--by {by} is the attribute itself. Name another column.")


def _band_of_each_row(
    comparison: Comparison, by: str, cut: groups.Rules, recode: RecodeRules
) -> pd.Series | None:
    """None if the bands would be the groups themselves, so that none holds two groups."""
    run = comparison.run
    labels = _labels_from_predictions(comparison)
    if not tables.has_column(labels, by) and comparison.cache_state == "current":
        with Cache(cache_path(run.data, run.cache.name)) as cache:
            places = places_in_cache(run, cache, comparison.rows)
            labels = recoded(cache.labels.iloc[places], run.task.recodes)

    by = tables.column(labels, by)
    cuts, recodes = groups.parse_cuts(cut, labels), parse_recodes(recode, labels)
    if {*cuts, *recodes} - {by}:
        raise AadcacheError(
            f"In a report, --cut and --recode apply to the column of --by, which is {by}."
        )
    if not cuts and not recodes and by in run.record.reported:
        return None if comparison.attrs == (by,) else comparison.rows[by]

    labels = recoded(labels, recodes)
    questions.check_codes(labels, [by], run.task.recodes | recodes, run.task.keep)
    bands = groups.grouped(labels[by], cuts.get(by, run.task.cuts.get(by)))
    groups.check_attribute(by, bands)
    return pd.Series(bands, name=by)


def _labels_from_predictions(comparison: Comparison) -> pd.DataFrame:
    """The attributes that the runs stored. One that was cut has its numbers from before the cut."""
    run = comparison.run
    stored_as = {name: name for name in run.record.reported}
    for name in run.task.cuts:
        stored_as[name] = f"{name}.value"
    labels = pd.DataFrame({name: comparison.rows[column] for name, column in stored_as.items()})
    return labels.astype(object).fillna("")
