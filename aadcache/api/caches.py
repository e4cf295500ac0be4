"""`info`: looking at caches."""

from aadcache.api import PathLike
from aadcache.datasets import dataset
from aadcache.reporting.cache_info import CacheInfo
from aadcache.store.cache import cache_names, open_cache
from aadcache.store.files import data_folder
from aadcache.store.skips import skipped_by_group


def info(
    cache: str | None = None, *, verify: bool = False, data: PathLike | None = None
) -> CacheInfo:
    """Describe a cache. With `verify`, first check every byte of it against its checksums."""
    with open_cache(data_folder(data), cache) as opened:
        if verify:
            opened.verify()
        return CacheInfo(
            name=opened.name,
            path=opened.path,
            dataset=opened.dataset,
            digest=opened.digest,
            layers=opened.widths,
            recipe=opened.recipe.to_json(),
            origin=opened.origin.to_json(),
            labels=opened.labels,
            groups=skipped_by_group(opened, None, dataset(opened.dataset).protocol),
            skipped=opened.skipped.rename(
                columns={"reason": "reason_original", "_reason": "reason"}
            ),
        )


def list_caches(*, data: PathLike | None = None) -> list[str]:
    """The names of the caches."""
    return cache_names(data_folder(data))
