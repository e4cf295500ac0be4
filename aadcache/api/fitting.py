"""`fit`: from flags to resolved settings, to runs, to their report."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

from aadcache.analysis.from_runs import comparisons
from aadcache.api import PathLike, as_list
from aadcache.api.tasks import resolve_tasks
from aadcache.datasets import dataset
from aadcache.errors import AadcacheError, listing, one_of
from aadcache.progress import log
from aadcache.protocol import groups
from aadcache.protocol.limits import MAX_RUNS
from aadcache.protocol.settings import SAMPLINGS, Settings, flag, real_number, whole_number
from aadcache.reporting.report import Report
from aadcache.store.cache import open_cache
from aadcache.store.files import data_folder
from aadcache.training.methods import METHODS, Method
from aadcache.training.sweep import sweep


def fit(
    *,
    attr: str | Sequence[str] | None = None,
    target: str | Sequence[str] | None = None,
    method: str | Sequence[str] = "aad",
    lambda_: float | Sequence[float] | None = None,
    lr: float | Sequence[float] | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    sampling: str | None = None,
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
        settings = sweep_settings(
            method=method,
            lambda_=lambda_,
            lr=lr,
            epochs=epochs,
            batch_size=batch_size,
            sampling=sampling,
            seeds=seeds,
            splits=splits,
            usual_lambda=dataset(opened.dataset).PROTOCOL.lambda_,
        )
        first_split = whole_number("split_seed", split_seed)
        tasks = resolve_tasks(
            opened,
            attr=attr,
            target=target,
            layer=layer,
            keep=keep,
            cut=cut,
            protocol=protocol,
            split_seeds=range(first_split, first_split + splits),
            validation=validation,
            standardize=standardize,
            settings_compete=_settings_compete(settings),
        )
        if seeds > 1 and not any("seed" in METHODS[one.method].uses for one in settings):
            log.info("Every seed gives these methods the same result, so one run stands for all.")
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
    *,
    method: str | Sequence[str] = "aad",
    lambda_: float | Sequence[float] | None = None,
    lr: float | Sequence[float] | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    sampling: str | None = None,
    seeds: int = 1,
    splits: int = 1,
    usual_lambda: float = Settings.lambda_,
) -> list[Settings]:
    """Every combination, without those that a method cannot tell apart."""
    methods = [METHODS[one_of("method", name, METHODS)] for name in as_list(method)]
    given: dict[str, list[Any]] = {}
    if lambda_ is not None:
        given["lambda_"] = [real_number("lambda_", value) for value in as_list(lambda_)]
    if lr is not None:
        given["lr"] = [real_number("lr", value) for value in as_list(lr)]
    if epochs is not None:
        given["epochs"] = [whole_number("epochs", epochs)]
    if batch_size is not None:
        given["batch_size"] = [whole_number("batch_size", batch_size)]
    if sampling is not None:
        given["sampling"] = [one_of("sampling", str(sampling), SAMPLINGS)]

    axes = {"lambda_": [usual_lambda], **given}
    sizes = [whole_number("seeds", seeds), whole_number("splits", splits), len(methods)]
    sizes += [len(values) for values in axes.values()]
    if min(sizes) < 1:
        raise AadcacheError("--seeds and --splits must be at least 1, and no list may be empty.")
    if (count := math.prod(sizes)) > MAX_RUNS:
        raise AadcacheError(f"That is {count:,} runs, and the limit for one sweep is {MAX_RUNS:,}.")
    _check_all_are_used(given, methods)

    combinations = [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]
    return as_list(
        kind.resolve(Settings(**combination, seed=seed))
        for kind, combination, seed in product(methods, combinations, range(seeds))
    )


def _check_all_are_used(names: Iterable[str], methods: Sequence[Method]) -> None:
    for name in names:
        if not any(name in method.uses for method in methods):
            users = [method.name for method in METHODS.values() if name in method.uses]
            raise AadcacheError(
                f"{flag(name)} has no effect on {listing(method.name for method in methods)}. "
                f"Leave it out. It is for: {listing(users)}."
            )


def _settings_compete(settings: Sequence[Settings]) -> bool:
    """Whether some method has several settings, of which one must be chosen."""
    without_seeds = {replace(one, seed=0) for one in settings}
    return len(without_seeds) > len({one.method for one in settings})
