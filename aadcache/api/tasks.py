"""From `fit`'s flags to tasks: what to learn, and from which rows of a cache."""

from collections.abc import Sequence

import pandas as pd

from aadcache import tables
from aadcache.api import as_list
from aadcache.datasets import dataset
from aadcache.errors import AadcacheError, listing, one_of
from aadcache.progress import log
from aadcache.protocol import groups
from aadcache.protocol.experiment import given_sides
from aadcache.protocol.revisions import revision_for
from aadcache.protocol.settings import PROTOCOLS, Protocol, ProtocolName, Task
from aadcache.store.cache import Cache

_VALIDATION_WHEN_COMPETING = 0.15


def resolve_tasks(
    cache: Cache,
    *,
    attr: str | Sequence[str] | None,
    target: str | Sequence[str] | None,
    layer: str | None,
    keep: groups.Rules,
    cut: groups.Rules,
    protocol: str | None,
    split_seeds: range,
    validation: float | None,
    standardize: bool,
    settings_compete: bool,
) -> list[Task]:
    """A task for each split, with the data set's defaults wherever the user gave nothing."""
    defaults, labels = dataset(cache.dataset).protocol, cache.labels
    chosen = protocol_name(protocol, defaults)
    targets = _label_columns(labels, as_list(target) or [defaults.target], "--target")
    usual_attrs = [name for name in defaults.attrs if name not in targets][:1]
    attrs = _label_columns(labels, as_list(attr) or usual_attrs, "--attr")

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
    revision = revision_for(labels, targets, draws_rows=draws_rows)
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
            revision=revision,
        )
        for seed in split_seeds
    ]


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
    if not names:
        raise AadcacheError(
            f"Name the attribute with {flag}. The labels are: {listing(known, 50)}."
        )
    try:
        return tuple(as_list(one_of("column", name, known) for name in names))
    except AadcacheError as error:
        raise AadcacheError(f"{error} (See {flag}.)") from None
