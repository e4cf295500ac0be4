"""Forwards to `protocol.groups`."""

# ruff: noqa: F401
from aadcache.protocol.groups import MAX_CELLS, MAX_CLASSES, MAX_GROUPS, MAX_RUNS, check_size
