"""`fit`: from flags to resolved settings, to runs, to their report."""

import math
from collections.abc import Sequence
from itertools import product

import pandas as pd

from aadcache import tables
from aadcache.api import PathLike, as_list
from aadcache.datasets import dataset
from aadcache.errors import AadcacheError, listing, one_of
from aadcache.progress import log
from aadcache.protocol import groups
from aadcache.protocol.limits import MAX_RUNS
from aadcache.protocol.settings import PROTOCOLS, SAMPLINGS, Settings, Task
from aadcache.reporting.from_runs import comparisons
from aadcache.reporting.report import Report
from aadcache.store.cache import open_cache
from aadcache.store.files import data_folder
from aadcache.training.methods import METHODS
from aadcache.training.sweep import sweep

_VALIDATION_WHEN_COMPETING = 0.15


def fit(
    *,
    attr: str | Sequence[str] | None = None,
    target: str | Sequence[str] | None = None,
    method: str | Sequence[str] = "aad",
    lambda_: float | Sequence[float] | None = None,
    lr: float | Sequence[float] = Settings.lr,
    epochs: int = Settings.epochs,
    batch_size: int = Settings.batch_size,
    sampling: str = Settings.sampling,
    seeds: int = 1,
    cache: str | None = None,
    layer: str | None = None,
    keep: groups.Rules = None,
    cut: groups.Rules = None,
    protocol: str | None = None,
    split_seed: int = 0,
    splits: int = 1,
    validation: float | None = None,
    standardize: bool = True,
    force: bool = False,
    device: str = "auto",
    jobs: int | None = None,
    scheduler: str | None = None,
    data: PathLike | None = None,
) -> Report:
    """Train on a cache. Lists in `method`, `lambda_` and `lr` make a sweep.

    Runs that are stored already are not trained again. A run whose loss becomes NaN is listed in
    the report's `failures`, and the others go on.
    """
    folder = data_folder(data)
    with open_cache(folder, cache) as opened:
        defaults, labels = dataset(opened.dataset).PROTOCOL, opened.labels
        lambdas = as_list(lambda_) or [defaults.lambda_]
        settings = sweep_settings(method, lambdas, lr, epochs, batch_size, sampling, seeds, splits)

        protocol = one_of("protocol", protocol or PROTOCOLS[defaults.paper_keep is None], PROTOCOLS)
        if protocol == "paper" and defaults.paper_keep is None:
            raise AadcacheError("--protocol paper is for MORPH and UTKFace. Use --protocol all.")
        if splits > 1 and protocol == "all" and "split" in labels and (labels["split"] != "").any():
            raise AadcacheError("This cache brings its own split, so --splits cannot draw others.")
        targets = _label_columns(labels, as_list(target) or [defaults.target], "--target")
        usual = [name for name in defaults.attrs if name not in targets][:1]
        attrs = _label_columns(labels, as_list(attr) or usual, "--attr")
        rules = groups.parse_keep(keep, labels)
        if protocol == "paper":
            _label_columns(labels, [defaults.target, *defaults.attrs], "--protocol all")
            paper = {
                name: values for name, values in defaults.paper_keep.items() if name not in rules
            }
            rules = groups.parse_keep(paper, labels) | rules
        cuts = {name: edges for name, edges in defaults.cuts.items() if name in labels}
        if validation is None:
            compete = len({(s.method, s.lambda_, s.lr) for s in settings}) > len(
                {s.method for s in settings}
            )
            validation = _VALIDATION_WHEN_COMPETING if compete else 0.0
        usual_layer = "embedding" if "embedding" in opened.widths else next(iter(opened.widths))
        tasks = [
            Task(
                layer=one_of("layer", layer or usual_layer, opened.widths),
                targets=targets,
                attrs=attrs,
                protocol=protocol,
                keep=dict(sorted(rules.items())),
                cuts=dict(sorted((cuts | groups.parse_cuts(cut, labels)).items())),
                split_seed=seed,
                validation=float(validation),
                standardize=standardize,
            )
            for seed in range(split_seed, split_seed + splits)
        ]
        runs, failures = sweep(
            folder,
            opened,
            tasks,
            settings,
            force=force,
            device=device,
            jobs=jobs,
            scheduler=scheduler,
        )
    reasons = [f"Run {id_} failed. {reason}." for id_, reason in failures.items()]
    if not runs:
        raise AadcacheError("\n".join(reasons[:5]))
    for reason in reasons:
        log.warning(reason)
    return Report(comparisons(runs, folder), failures=failures)


def sweep_settings(
    method: str | Sequence[str],
    lambda_: float | Sequence[float],
    lr: float | Sequence[float],
    epochs: int,
    batch_size: int,
    sampling: str,
    seeds: int,
    splits: int = 1,
) -> list[Settings]:
    """Every combination, without those that a method cannot tell apart."""
    methods = [METHODS[one_of("method", name, METHODS)] for name in as_list(method)]
    axes = methods, as_list(lambda_), as_list(lr)
    if min(seeds, splits, *map(len, axes)) < 1:
        raise AadcacheError("--seeds and --splits must be at least 1, and no list may be empty.")
    if (count := math.prod(map(len, axes)) * seeds * splits) > MAX_RUNS:
        raise AadcacheError(f"That is {count:,} runs, and the limit for one sweep is {MAX_RUNS:,}.")
    shared = {
        "epochs": epochs,
        "batch_size": batch_size,
        "sampling": one_of("sampling", sampling, SAMPLINGS),
    }
    return as_list(
        kind.resolve(Settings(lambda_=float(weight), lr=float(rate), seed=seed, **shared))  # type: ignore[arg-type]
        for kind, weight, rate, seed in product(*axes, range(seeds))
    )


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
