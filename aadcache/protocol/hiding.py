"""Hiding the attribute on all but some of the training and validation rows."""

import numpy as np
import pandas as pd

from aadcache.errors import AadcacheError
from aadcache.protocol import split
from aadcache.protocol.allocation import Allocation
from aadcache.protocol.identities import Identities
from aadcache.protocol.settings import Task


def with_hidden_labels(
    rows: pd.DataFrame, allocation: Allocation, identities: Identities, task: Task
) -> pd.DataFrame:
    """The rows, with the attribute on only `task.labelled` of those that are not for testing.

    They are chosen by hash, so a larger count keeps the rows of a smaller one.
    """
    if task.labelled is None:
        return rows
    hidden = allocation.sides != "test"
    candidates = np.flatnonzero(allocation.in_use & hidden & has_attribute(rows, task))
    if task.labelled > len(candidates):
        raise AadcacheError(
            f"--labelled {task.labelled} is more than the {len(candidates):,} training and "
            "validation rows that have the attribute. Lower it, or write `all`."
        )
    keys = split.shuffle_keys(identities.images[candidates], task.split_seed, "labelled")
    shuffled = candidates[np.argsort(keys, kind="stable")]
    hidden[shuffled[: task.labelled]] = False
    return without_attribute(rows, hidden, task)


def has_attribute(rows: pd.DataFrame, task: Task) -> np.ndarray:
    """Which rows have a value for each of the task's attributes."""
    return rows[list(task.attrs)].notna().all(axis=1).to_numpy()


def without_attribute(rows: pd.DataFrame, hidden: np.ndarray, task: Task) -> pd.DataFrame:
    """Blank the attributes where `hidden` is true, and the numbers that they were cut from."""
    rows = rows.copy()
    for name in task.attrs:
        rows[name] = rows[name].mask(hidden)
        if f"{name}.value" in rows:
            rows[f"{name}.value"] = rows[f"{name}.value"].mask(hidden, "")
    return rows
