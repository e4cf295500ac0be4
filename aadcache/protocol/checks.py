"""Forwards to `protocol.experiment`."""

# ruff: noqa: F401
from aadcache.protocol.experiment import check_cells, check_columns
