"""Forwards to `tables.cells`."""

# ruff: noqa: F401
from aadcache.tables.cells import bin_of_date, find_bins
