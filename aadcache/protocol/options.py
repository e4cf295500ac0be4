"""Forwards to `protocol.settings`."""

# ruff: noqa: F401
from aadcache.protocol.settings import Option, Search, Value, options_of
