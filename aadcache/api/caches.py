"""The commands that make and show caches: `extract`, `download`, `import` and `info`."""

from aadcache.api import PathLike
from aadcache.api.arguments import refusing_lists
from aadcache.datasets import dataset
from aadcache.reporting.inventory import CacheInfo
from aadcache.store.cache import cache_names, open_cache
from aadcache.store.files import data_folder
from aadcache.store.skips import skipped_by_group


@refusing_lists
def info(
    cache: str | None = None, *, verify: bool = False, data: PathLike | None = None
) -> CacheInfo:
    """Describe a cache: its origin, labels, group counts and skipped images.

    Args:
        cache: The cache's name. By default the one in `AADCACHE_CACHE`, else the only one.
        verify: First check every byte of the cache against its checksums.
        data: The data folder. By default `AADCACHE_DATA`, else `./data`.

    Returns:
        What the cache holds.

    Example:
        >>> cache = aadcache.info("table", verify=True)
        >>> len(cache.labels), cache.layers
        (600, {'embedding': 16})
    """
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


@refusing_lists
def list_caches(*, data: PathLike | None = None) -> list[str]:
    """List the caches in the data folder.

    Args:
        data: The data folder. By default `AADCACHE_DATA`, else `./data`.

    Returns:
        Their names, sorted.

    Example:
        >>> aadcache.list_caches()
        ['table']
    """
    return cache_names(data_folder(data))
