"""Forwards to `store.runs`."""

# ruff: noqa: F401
from aadcache.store.runs import (
    CONFIG,
    MODEL,
    PREDICTIONS,
    SCORES,
    TRAINED_ON,
    find_folder,
    find_folders,
    foreign_files,
    remove_run,
    run_folders,
)
