"""From `fit`'s flags to tasks: what to learn, and from which rows of a cache."""

import math
from collections.abc import Sequence
from itertools import product
from typing import Any

import pandas as pd

from aadcache import tables
from aadcache.api import as_list
from aadcache.datasets import dataset
from aadcache.errors import AadcacheError, listing, one_of
from aadcache.progress import log
from aadcache.protocol import groups, revisions
from aadcache.protocol.experiment import given_sides
from aadcache.protocol.recoding import RecodeRules, check_recodes_are_used, parse_recodes, recoded
from aadcache.protocol.settings import PROTOCOLS, Protocol, ProtocolName, Task
from aadcache.store.cache import Cache

_VALIDATION_WHEN_COMPETING = 0.15


def resolve_tasks(
    cache: Cache,
    *,
    attr: str | Sequence[str] | None,
    target: str | Sequence[str] | None,
    layer: str | None,
    recode: RecodeRules,
    keep: groups.Rules,
    cut: groups.Rules,
    protocol: str | None,
    split_seeds: range,
    skews: Sequence[float | None],
    label_counts: Sequence[int | None],
    validation: float | None,
    standardize: bool,
    settings_compete: bool,
) -> list[Task]:
    """A task for each split, skew and label count. What the user left out is the data set's."""
    defaults, recodes = dataset(cache.dataset).protocol, parse_recodes(recode, cache.labels)
    labels = recoded(cache.labels, recodes)
    chosen = protocol_name(protocol, defaults)
    targets = _label_columns(labels, as_list(target) or [defaults.target], "--target")
    attrs = _attributes(labels, as_list(attr), targets, defaults)

    sides = given_sides(labels)
    if chosen == "paper" and sides is not None:
        log.warning(
            "The paper's protocol draws its own split. For this cache's, use --protocol all."
        )
        sides = None
    brings_validation = sides is not None and bool((sides == "val").any())
    validation = _validation_share(validation, settings_compete, brings_validation)
    draws_rows = sides is None or validation > 0
    if sides is not None and len(split_seeds) > 1:
        raise AadcacheError("This cache brings its own split, so --splits cannot draw others.")
    if not draws_rows and split_seeds.start != 0:
        raise AadcacheError("This cache brings its own split, so --split-seed would draw nothing.")

    usual_layer = "embedding" if "embedding" in cache.widths else next(iter(cache.widths))
    usual_cuts = {name: edges for name, edges in defaults.cuts.items() if name in labels}
    cuts = usual_cuts | groups.parse_cuts(cut, labels)
    rules = _keep_rules(keep, labels, chosen, defaults)
    in_use = {*targets, *attrs, *defaults.attrs, *rules} - set(tables.STRUCTURAL)
    check_recodes_are_used(recodes, in_use)
    return [
        Task(
            layer=one_of("layer", layer or usual_layer, cache.widths),
            targets=targets,
            attrs=attrs,
            protocol=chosen,
            keep=dict(sorted(rules.items())),
            cuts=dict(sorted(cuts.items())),
            split_seed=seed,
            validation=validation,
            standardize=bool(standardize),
            revision=revisions.LATEST,
            skew=skew,
            labelled=labelled,
            recodes=recodes,
        )
        for seed, skew, labelled in product(split_seeds, skews, label_counts)
    ]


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
        return _label_columns(labels, [str(name) for name in names], "--attr")
    if len(names) > 1:
        raise AadcacheError("--attr none cannot stand beside another --attr. Keep one.")
    return ()


def _attributes(
    labels: pd.DataFrame, names: Sequence[str], targets: Sequence[str], defaults: Protocol
) -> tuple[str, ...]:
    """The attributes to train against. There are none with `none`, or with no column to name."""
    known = [name for name in labels if name not in tables.STRUCTURAL]
    if not names and set(known) <= set(targets):
        return ()
    names = names or [name for name in defaults.attrs if name not in targets][:1]
    if not names:
        raise AadcacheError(
            f"Name the attribute with --attr. The labels are: {listing(known, 50)}. "
            "To train without one, write --attr none."
        )
    return named_attributes(labels, names)


def protocol_name(name: str | None, defaults: Protocol) -> ProtocolName:
    in_the_paper = defaults.paper_keep is not None
    if name is None:
        return "paper" if in_the_paper else "all"
    chosen = one_of("protocol", name, PROTOCOLS)
    if chosen == "paper" and not in_the_paper:
        raise AadcacheError("--protocol paper is for MORPH and UTKFace. Use --protocol all.")
    return chosen


def _validation_share(given: float | None, settings_compete: bool, data_has_own: bool) -> float:
    """The share of the training rows to hold out for choosing among settings."""
    if given is None:
        return _VALIDATION_WHEN_COMPETING if settings_compete and not data_has_own else 0.0
    if given > 0 and data_has_own:
        raise AadcacheError("This cache brings its own validation rows. Leave out --validation.")
    return float(given)


def _keep_rules(
    keep: groups.Rules, labels: pd.DataFrame, protocol: str, defaults: Protocol
) -> dict[str, str]:
    """The user's rules, and under the paper's protocol also its own for the other columns."""
    rules = groups.parse_keep(keep, labels)
    if protocol != "paper" or defaults.paper_keep is None:
        return rules
    _label_columns(labels, [defaults.target, *defaults.attrs], "--protocol all")
    papers = {name: values for name, values in defaults.paper_keep.items() if name not in rules}
    return groups.parse_keep(papers, labels) | rules


def _label_columns(labels: pd.DataFrame, names: Sequence[str], flag: str) -> tuple[str, ...]:
    known = [name for name in labels if name not in tables.STRUCTURAL]
    try:
        return tuple(as_list(one_of("column", name, known) for name in names))
    except AadcacheError as error:
        raise AadcacheError(f"{error} (See {flag}.)") from None
