"""From `fit`'s flags to the fields of a task. What the user leaves out is the data set's."""

import math
from collections.abc import Sequence
from typing import Any

import pandas as pd

from aadcache import tables
from aadcache.api import as_list
from aadcache.errors import AadcacheError, listing, one_of
from aadcache.progress import log
from aadcache.protocol import groups
from aadcache.protocol.experiment import given_sides
from aadcache.protocol.settings import PROTOCOLS, Protocol, ProtocolName

_VALIDATION_WHEN_COMPETING = 0.15


def parse_skews(given: Any) -> list[float | None]:
    """The values of `--skew`. None stands for rows that are not thinned."""
    return as_list(_skew(value) for value in _values(given, "--skew"))


def parse_label_counts(given: Any) -> list[int | None]:
    """The values of `--labelled`. None stands for every label."""
    return as_list(_label_count(value) for value in _values(given, "--labelled"))


def _values(given: Any, flag: str) -> list[Any]:
    if given is None:
        return [None]
    values = given.split(",") if isinstance(given, str) else as_list(given)
    if not values:
        raise AadcacheError(f"The list of {flag} is empty. Give a value, or leave it out.")
    return [value.strip().casefold() if isinstance(value, str) else value for value in values]


def _skew(value: Any) -> float | None:
    if value is None or value == "none":
        return None
    try:
        share = float(value)
    except (TypeError, ValueError):
        share = math.nan
    if isinstance(value, bool) or not 0 < share <= 1:
        raise AadcacheError(f"--skew takes shares up to 1, such as 0.9, or `none`; not {value!r}.")
    return share


def _label_count(value: Any) -> int | None:
    if value is None or value == "all":
        return None
    if not str(value).isdecimal():
        raise AadcacheError(f"--labelled takes numbers of rows from 0, or `all`; not {value!r}.")
    return int(value)


def named_attributes(labels: pd.DataFrame, names: Sequence[str]) -> tuple[str, ...]:
    """The columns given to --attr. There are none for `none`."""
    if not any(tables.means_none(str(name), labels) for name in names):
        return label_columns(labels, [str(name) for name in names], "--attr")
    if len(names) > 1:
        raise AadcacheError("--attr none cannot stand beside another --attr. Keep one.")
    return ()


def attributes(
    labels: pd.DataFrame, names: Sequence[str], targets: Sequence[str], usual: Protocol
) -> tuple[str, ...]:
    """The attributes to train against. There are none with `none`, or with no column to name."""
    known = [name for name in labels if name not in tables.STRUCTURAL]
    if not names and set(known) <= set(targets):
        return ()
    names = names or [name for name in usual.attrs if name not in targets][:1]
    if not names:
        raise AadcacheError(
            f"Name the attribute with --attr. The labels are: {listing(known, 50)}. "
            "To train without one, write --attr none."
        )
    return named_attributes(labels, names)


def protocol_name(name: str | None, usual: Protocol) -> ProtocolName:
    in_the_paper = usual.paper_keep is not None
    if name is None:
        return "paper" if in_the_paper else "all"
    chosen = one_of("protocol", name, PROTOCOLS)
    if chosen == "paper" and not in_the_paper:
        raise AadcacheError("--protocol paper is for MORPH and UTKFace. Use --protocol all.")
    return chosen


def validation_share(
    labels: pd.DataFrame,
    given: float | None,
    protocol: ProtocolName,
    split_seeds: range,
    settings_compete: bool,
) -> float:
    """The share of the training rows on which settings are chosen.

    A cache that brings its own split leaves less to draw, so flags without effect are refused.
    """
    usual = _VALIDATION_WHEN_COMPETING if settings_compete else 0.0
    share = usual if given is None else float(given)
    sides = given_sides(labels)
    if sides is None:
        return share
    if protocol == "paper":
        log.warning(
            "The paper's protocol draws its own split. For this cache's, use --protocol all."
        )
        return share
    if (sides == "val").any():
        if given is None:
            share = 0.0
        if share > 0:
            raise AadcacheError(
                "This cache brings its own validation rows. Leave out --validation."
            )
    if len(split_seeds) > 1:
        raise AadcacheError("This cache brings its own split, so --splits cannot draw others.")
    if share == 0 and split_seeds.start != 0:
        raise AadcacheError("This cache brings its own split, so --split-seed would draw nothing.")
    return share


def cut_rules(
    labels: pd.DataFrame, cut: groups.Rules, usual: Protocol
) -> dict[str, tuple[float, ...]]:
    cuts = {name: edges for name, edges in usual.cuts.items() if name in labels}
    cuts |= groups.parse_cuts(cut, labels)
    return dict(sorted(cuts.items()))


def keep_rules(
    labels: pd.DataFrame, keep: groups.Rules, protocol: ProtocolName, usual: Protocol
) -> dict[str, str]:
    """The user's rules, and under the paper's protocol also its own for the other columns."""
    rules = groups.parse_keep(keep, labels)
    if protocol == "paper" and usual.paper_keep:
        label_columns(labels, [usual.target, *usual.attrs], "--protocol all")
        papers = {name: values for name, values in usual.paper_keep.items() if name not in rules}
        rules = groups.parse_keep(papers, labels) | rules
    return dict(sorted(rules.items()))


def label_columns(labels: pd.DataFrame, names: Sequence[str], flag: str) -> tuple[str, ...]:
    known = [name for name in labels if name not in tables.STRUCTURAL]
    try:
        return tuple(as_list(one_of("column", name, known) for name in names))
    except AadcacheError as error:
        raise AadcacheError(f"{error} (See {flag}.)") from None
