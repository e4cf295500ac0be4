"""Forwards to `store.records`."""

# ruff: noqa: F401
from aadcache.store.records import ProbeAucs, ProbeRecord, ProbeResult
