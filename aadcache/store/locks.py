"""Forwards to `store.files`."""

# ruff: noqa: F401
from aadcache.store.files import check_writable
