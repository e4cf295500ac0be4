"""Refusing rows that cannot be trained on, with the reason."""

from collections.abc import Sequence
from itertools import product
from typing import Literal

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
    """Refuse too many cells, or a class with no training row. A cell may well have none."""
    group_count = len(groups.combine([rows[name] for name in attrs])[1]) if attrs else 1
    train = rows[rows["split"] == "train"]
    for target in targets:
        classes = rows[target].cat.categories
        check_size(group_count, len(classes))
        absent = classes[~classes.isin(train[target].unique())]
        if len(absent):
            raise AadcacheError(
                f"No training rows have {target} {listing(absent, 5)}. "
                "Leave such classes out with --keep, or merge them with --recode or --cut."
            )


def _check_at_least_two(name: str, values: pd.Index, kind: Literal["class", "group"]) -> None:
    if len(values) < 2:
        raise AadcacheError(
            f"'{name}' has only one {kind} in the rows in use ({listing(values)}). "
            "At least two are needed: check --keep and --cut."
        )
