"""Whether the cache that a run was trained on is still there, and still the same."""

from pathlib import Path
from typing import Literal

from aadcache.errors import AadcacheError
from aadcache.store.cache import Cache, cache_path

CacheState = Literal["current", "older", "missing", "unreadable"]

STALE = ("older", "missing")
"""The states in which a run's cache is known to have changed or gone."""
_UNKNOWN = ""


def current_digest(data: Path, name: str) -> str | None:
    """The cache's digest. It is None if the cache is gone, and empty if it cannot be read."""
    path = cache_path(data, name)
    try:
        if not path.exists() and not path.is_symlink():  # a link's disk may just be unmounted
            return None
        with Cache(path) as cache:
            return cache.digest
    except (AadcacheError, OSError):  # damaged, of a newer format, or not ours to read
        return _UNKNOWN


def cache_state(run_digest: str, current_digest: str | None) -> CacheState:
    """Compare the digest that a run recorded with the one that its cache has now."""
    if current_digest is None:
        return "missing"
    if current_digest == _UNKNOWN:
        return "unreadable"
    return "current" if run_digest == current_digest else "older"


def open_unchanged(data: Path, name: str, digest: str) -> Cache:
    """The cache as it was when a run was trained on it, or a refusal that says what happened."""
    path = cache_path(data, name)
    if not path.exists():
        raise AadcacheError(f"The cache {path} is gone. Extract or import it again.")
    cache = Cache(path)
    if cache.digest != digest:
        cache.close()
        raise AadcacheError(f"The cache '{name}' has changed since these runs. Fit them again.")
    return cache
