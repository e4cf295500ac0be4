"""Forwards to `protocol.split`."""

# ruff: noqa: F401
from aadcache.protocol.split import conflicting_copies, further_copies
