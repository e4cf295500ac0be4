"""When a new cache may take an old one's place without `--replace`."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from aadcache.errors import AadcacheError, listing
from aadcache.store.cache import Cache


def check_same_features(old: Cache, dataset: str, recipe: Mapping[str, Any]) -> None:
    was, now = {**old.recipe, "data set": old.dataset}, {**recipe, "data set": dataset}
    differing = [key for key in now if was.get(key) != now[key]]
    if differing == ["computation"]:
        raise AadcacheError(
            f"The cache '{old.name}' may hold other features: {_why_other_module(old)}. "
            "Use another name=, or overwrite it with replace=True."
        )
    if differing:
        changes = [f"{key} {was.get(key)!s:.40}, not {now[key]!s:.40}" for key in differing[:2]]
        raise AadcacheError(
            f"The cache '{old.name}' holds other features ({'; '.join(changes)}). "
            "Use another --name, or overwrite it with --replace."
        )


def _why_other_module(old: Cache) -> str:
    if "computation" not in old.recipe:
        return "an earlier aadcache made it, and did not record what the module computes"
    return "this module has the same weights, but its code, its arguments or PyTorch have changed"


def check_nothing_dropped(old: Cache, rows: pd.DataFrame) -> None:
    """An old row lives on if its file name or its bytes are among the new rows."""
    stays = old.labels["file"].isin(rows["file"])
    if "sha256" in old.labels and "sha256" in rows:
        stays |= old.labels["sha256"].isin(set(rows["sha256"]) - {""})
    if not stays.all():
        raise AadcacheError(
            f"This would drop {(~stays).sum():,} of the {old.rows:,} rows in the cache "
            f"'{old.name}' ({listing(old.labels['file'][~stays], 3)}). Check that all the "
            "files are there, or go ahead with --replace."
        )
