"""Forwards to `store.selection`."""

# ruff: noqa: F401
from aadcache.store.selection import (
    forget_runs,
    missing_from_last_fit,
    note_last_fit,
    note_request,
    request_of,
)
