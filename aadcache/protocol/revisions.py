"""Forwards to `protocol.settings`."""

# ruff: noqa: F401
from aadcache.protocol.settings import LATEST_REVISION as LATEST
