"""The list of runs, as text."""

import pandas as pd

from aadcache.reporting import text
from aadcache.reporting.blocks import Table

_ALWAYS = ("id", "cache", "target", "attrs", "method", "lambda", "seed")


def render(runs: pd.DataFrame) -> str:
    """Other columns appear only where they tell the runs apart."""
    if runs.empty:
        return "No runs.\n"
    runs = runs.assign(attrs=runs["attrs"].map(",".join))
    facts = ("created", "n_train", "split_unit", "untrained_backbone")
    varying = [
        name for name in runs.columns.difference([*_ALWAYS, *facts]) if runs[name].nunique() > 1
    ]
    stale = ["cache_state"] * bool((runs["cache_state"] != "current").any())
    earlier = ["earlier_revision"] if runs["earlier_revision"].any() else []
    shown = runs[list(dict.fromkeys([*_ALWAYS, *varying, *stale, *earlier]))]
    cells = shown.map(lambda v: "" if pd.isna(v) else f"{v:g}" if isinstance(v, float) else str(v))
    return (
        text.render([Table(f"Runs: {len(runs):,}", list(shown), cells.to_numpy().tolist())]) + "\n"
    )
