"""Forwards to `protocol.coding`."""

# ruff: noqa: F401
from aadcache.protocol.coding import (
    RecodeRules,
    Recodes,
    check_recodes_are_used,
    describe_recodes,
    parse_recodes,
    recode_flags,
    recode_words,
    recoded,
    renamed,
    spelled_as,
    split_renaming,
)
