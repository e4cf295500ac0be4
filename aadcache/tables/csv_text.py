"""Forwards to `tables.writing`."""

# ruff: noqa: F401
from aadcache.tables.writing import csv_text
