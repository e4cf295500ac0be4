"""Whether the cache that a run was trained on is still there, and still the same."""

from pathlib import Path

from aadcache.store.cache import Cache, DamagedCache, cache_path


def current_digest(data: Path, name: str) -> str | None:
    try:
        with Cache(cache_path(data, name)) as cache:
            return cache.digest
    except DamagedCache:  # or gone: its runs can be read all the same
        return None


def cache_state(run_digest: str, current_digest: str | None) -> str:
    if current_digest is None:
        return "missing"
    return "current" if run_digest == current_digest else "older"
