"""Refusing rows that cannot be trained on, with the reason."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from aadcache.errors import AadcacheError, listing
from aadcache.protocol import groups
from aadcache.protocol.limits import MAX_CLASSES, check_size


def check_columns(rows: pd.DataFrame, targets: Sequence[str], attrs: Sequence[str]) -> None:
    for name in (*targets, *attrs):
        values, kind = rows[name].cat.categories, "class" if name in targets else "group"
        if len(values) < 2:
            raise AadcacheError(
                f"'{name}' has only one {kind} in the rows in use ({listing(values)}). "
                "At least two are needed: check --keep and --cut."
            )
        if kind == "group":
            groups.check_attribute(name, rows[name].array)
        elif len(values) > MAX_CLASSES:
            raise AadcacheError(
                f"'{name}' has {len(values):,} classes, and the limit is {MAX_CLASSES:,}. "
                f"If it is numeric, use --cut {name}=NUMBER."
            )


def check_strata(rows: pd.DataFrame, names: list[str], present: np.ndarray, side: str) -> None:
    every = pd.MultiIndex.from_product([rows[name].cat.categories for name in rows])
    found = {names[code] for code in np.unique(present)}
    if empty := [name for name in map(groups.JOIN.join, every) if name not in found]:
        raise AadcacheError(
            f"The paper's protocol balances over {listing(rows)}, but there are no {side} rows "
            f"for {listing(empty)}. Use --protocol all, or more data."
        )


def check_cells(rows: pd.DataFrame, targets: Sequence[str], attrs: Sequence[str]) -> None:
    codes, names = groups.combine([rows[name] for name in attrs])
    train = (rows["split"] == "train").to_numpy() & (codes >= 0)
    for target in targets:
        classes = rows[target].cat.categories
        check_size(len(names), len(classes))
        seen = np.zeros((len(names), len(classes)), bool)
        seen[codes[train], rows[target].cat.codes[train]] = True
        if empty := [f"{names[g]} with {target} {classes[c]}" for g, c in np.argwhere(~seen)]:
            raise AadcacheError(
                f"No training rows in the cell {listing(empty, 5)}. "
                "Leave such groups out with --keep, or merge them with --cut."
            )
