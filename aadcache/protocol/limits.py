"""Forwards to `protocol.groups`."""

# ruff: noqa: F401
from aadcache.protocol.groups import MAX_CELLS, MAX_CLASSES, MAX_GROUPS, check_size

MAX_RUNS = 10_000
