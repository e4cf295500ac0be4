"""When a new cache may take an old one's place without `--replace`."""

import pandas as pd

from aadcache.errors import AadcacheError, listing
from aadcache.store.cache import Cache
from aadcache.store.records import RecipeRecord


def check_same_features(old: Cache, dataset: str, recipe: RecipeRecord) -> None:
    before = old.recipe.to_json() | {"data set": old.dataset}
    now = recipe.to_json() | {"data set": dataset}
    differing = [key for key in now if before.get(key) != now[key]]
    if differing == ["computation"]:
        raise AadcacheError(
            f"The cache '{old.name}' may hold other features. This module has the same weights, "
            "but its code, its arguments or PyTorch have changed, or an earlier aadcache made "
            "the cache. Use another name=, or overwrite it with replace=True."
        )
    if differing:
        changes = [f"{key} {before.get(key)!s:.40}, not {now[key]!s:.40}" for key in differing]
        raise AadcacheError(
            f"The cache '{old.name}' holds other features ({'; '.join(changes[:2])}). "
            "Use another --name, or overwrite it with --replace."
        )


def check_nothing_dropped(old: Cache, rows: pd.DataFrame) -> None:
    """Refuse to lose an old row. It is kept if its file name or its bytes are in `rows`."""
    stays = old.labels["file"].isin(rows["file"])
    if "sha256" in old.labels and "sha256" in rows:
        stays |= old.labels["sha256"].isin(set(rows["sha256"]) - {""})
    if not stays.all():
        raise AadcacheError(
            f"This would drop {(~stays).sum():,} of the {old.rows:,} rows in the cache "
            f"'{old.name}' ({listing(old.labels['file'][~stays], 3)}). Check that all the "
            "files are there, or go ahead with --replace."
        )
