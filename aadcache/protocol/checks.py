"""Refusing rows that cannot be trained on, with the reason."""

from collections.abc import Sequence
from itertools import product
from typing import Literal

import numpy as np
import pandas as pd

from aadcache.errors import AadcacheError, listing
from aadcache.protocol import groups
from aadcache.protocol.limits import MAX_CLASSES, check_size


def check_columns(rows: pd.DataFrame, targets: Sequence[str], attrs: Sequence[str]) -> None:
    """Refuse a target or an attribute that has too few or too many values."""
    for name in targets:
        classes = rows[name].cat.categories
        _check_at_least_two(name, classes, "class")
        if len(classes) > MAX_CLASSES:
            raise AadcacheError(
                f"'{name}' has {len(classes):,} classes, and the limit is {MAX_CLASSES:,}. "
                f"If it is numeric, use --cut {name}=NUMBER."
            )
    for name in attrs:
        _check_at_least_two(name, rows[name].cat.categories, "group")
        groups.check_attribute(name, rows[name].array)


def check_strata(rows: pd.DataFrame, side: str) -> None:
    """Refuse one side's rows if they lack some combination of their columns' categories."""
    columns = [rows[name] for name in rows]
    _, present = groups.combine(columns)
    combinations = product(*(column.cat.categories for column in columns))
    expected = [groups.JOIN.join(combination) for combination in combinations]
    empty = [name for name in expected if name not in present]
    if empty:
        raise AadcacheError(
            f"The paper's protocol balances over {listing(rows)}, but there are no {side} rows "
            f"for {listing(empty)}. Use --protocol all, or more data."
        )


def check_cells(rows: pd.DataFrame, targets: Sequence[str], attrs: Sequence[str]) -> None:
    """Refuse rows in which some group has no training row of some class."""
    group_codes, group_names = groups.combine([rows[name] for name in attrs])
    train = (rows["split"] == "train").to_numpy() & (group_codes >= 0)
    for target in targets:
        classes = rows[target].cat.categories
        check_size(len(group_names), len(classes))
        has_rows = np.zeros((len(group_names), len(classes)), bool)
        has_rows[group_codes[train], rows[target].cat.codes[train]] = True
        empty = [
            f"{group_names[group]} with {target} {classes[label]}"
            for group, label in np.argwhere(~has_rows)
        ]
        if empty:
            raise AadcacheError(
                f"No training rows in the cell {listing(empty, 5)}. "
                "Leave such groups out with --keep, or merge them with --cut."
            )


def _check_at_least_two(name: str, values: pd.Index, kind: Literal["class", "group"]) -> None:
    if len(values) < 2:
        raise AadcacheError(
            f"'{name}' has only one {kind} in the rows in use ({listing(values)}). "
            "At least two are needed: check --keep and --cut."
        )
