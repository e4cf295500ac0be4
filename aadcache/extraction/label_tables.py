"""The two tables of an extracted cache: the rows that have features, and the skipped ones."""

from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

_SHA256_LENGTH = 64


class LabelTables(NamedTuple):
    labels: pd.DataFrame
    skipped: pd.DataFrame


def file_hashes(keys: Sequence[str]) -> list[str]:
    """The SHA-256 with which each image key starts."""
    return [key[:_SHA256_LENGTH] for key in keys]


def label_tables(manifest: pd.DataFrame, keys: list[str], reasons: list[str]) -> LabelTables:
    """`keys` and `reasons` cover the manifest's rows that had no `_reason` to begin with."""
    rows = manifest.drop(columns="sha256", errors="ignore").astype(object)
    rows.insert(1, "sha256", pd.Series("", rows.index, dtype=object))
    attempted = rows["_reason"] == ""
    rows.loc[attempted, "sha256"] = file_hashes(keys)
    rows.loc[attempted, "_reason"] = reasons
    usable = rows["_reason"] == ""
    return LabelTables(labels=rows[usable].drop(columns="_reason"), skipped=rows[~usable])
