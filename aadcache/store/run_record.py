"""Forwards to `store.records`."""

# ruff: noqa: F401
from aadcache.store.records import (
    CacheReference,
    DecisionRecord,
    OwnMethodKind,
    OwnMethodRecord,
    RangeLimits,
    RangeRecord,
    RunRecord,
    SkipCount,
    SplitRecord,
    now,
    run_id,
    training_id,
)
