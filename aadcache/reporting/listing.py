"""The list of runs, as text."""

import pandas as pd

from aadcache.reporting.blocks import Table
from aadcache.reporting.render import text

_ALWAYS = ("id", "cache", "target", "attrs", "method", "lambda", "seed")
_NEVER = ("created", "n_train", "split_unit", "untrained_backbone")


def render(runs: pd.DataFrame) -> str:
    if runs.empty:
        return "No runs.\n"
    runs = runs.assign(attrs=runs["attrs"].map(",".join))
    columns = _columns_to_show(runs)
    cells = runs[columns].map(_cell).to_numpy().tolist()
    return text.render([Table(f"Runs: {len(runs):,}", columns, cells)]) + "\n"


def _columns_to_show(runs: pd.DataFrame) -> list[str]:
    """Further columns appear only if they tell the runs apart, or show that one is out of date."""
    columns = list(_ALWAYS)
    for name in runs.columns.difference([*_ALWAYS, *_NEVER]):
        if runs[name].nunique() > 1:
            columns.append(name)
    columns += [
        name for name in ("skew", "labelled", "operating_point") if runs[name].notna().any()
    ]
    if (runs["cache_state"] != "current").any():
        columns.append("cache_state")
    if runs["earlier_revision"].any():
        columns.append("earlier_revision")
    return list(dict.fromkeys(columns))


def _cell(value: object) -> str:
    if pd.isna(value):
        return ""
    return f"{value:g}" if isinstance(value, float) else str(value)
