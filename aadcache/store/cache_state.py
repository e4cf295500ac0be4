"""Forwards to `store.cache`."""

# ruff: noqa: F401
from aadcache.store.cache import STALE, cache_state, current_digest, open_unchanged
