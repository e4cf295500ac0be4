"""`fit`: from its arguments to stored runs, and their report.

1. List the *trials*: each is a method at one setting and seed.
2. List the *tasks*: each says what to learn from which rows, for one split, skew and label count.
3. Train every trial on every task. Each pair gives a run at each operating point.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

import pandas as pd

from aadcache.analysis.sources.from_logits import check_original
from aadcache.analysis.sources.from_runs import comparisons
from aadcache.api import PathLike, as_list, refusing_lists
from aadcache.api.describing import embed_words, with_words
from aadcache.datasets import dataset
from aadcache.errors import AadcacheError, listing, one_of
from aadcache.progress import log
from aadcache.protocol import groups
from aadcache.protocol.coding import RecodeRules, check_recodes_are_used, parse_recodes, recoded
from aadcache.protocol.experiment import given_sides
from aadcache.protocol.operating_points import (
    OperatingPoint,
    parse_operating_points,
    positive_class,
)
from aadcache.protocol.settings import (
    LATEST_REVISION,
    PROTOCOLS,
    SHARED,
    DatasetDefaults,
    ProtocolName,
    Task,
    flag,
    usual_settings,
    whole_number,
)
from aadcache.protocol.words import Descriptions, parse_descriptions
from aadcache.reporting.report import Report
from aadcache.store.cache import Cache, open_cache
from aadcache.store.files import data_folder
from aadcache.store.selection import note_last_fit
from aadcache.tables import STRUCTURAL, has_column, means_none
from aadcache.training import plan
from aadcache.training.methods import DEFAULT_METHOD, ORIGINAL_METHOD
from aadcache.training.methods.lookup import find_methods
from aadcache.training.sweep import Machines, sweep

SetRules = str | Sequence[str] | Mapping[str, Any] | None
"""`"step=0.1,1"`, a list of such texts, or a mapping such as `{"step": [0.1, 1]}`."""

_MOST_FAILURES_SHOWN = 5
_VALIDATION_WHEN_COMPETING = 0.15  # the share on which one of a method's settings is chosen
_ID_OF_NO_RUN = "none"


@refusing_lists
def fit(
    *,
    attr: str | Sequence[str] | None = None,
    target: str | Sequence[str] | None = None,
    method: str | Sequence[str] | Any = DEFAULT_METHOD,
    lambda_: float | Sequence[float] | None = None,
    lr: float | Sequence[float] | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    sampling: str | None = None,
    set: SetRules = None,
    tune: int | None = None,
    skew: float | str | Sequence[float | str | None] | None = None,
    labelled: int | str | Sequence[int | str | None] | None = None,
    describe: Descriptions = None,
    text_model: str | None = None,
    operating_point: str | Sequence[str] | None = None,
    positive: str | int | None = None,
    seeds: int = 1,
    cache: str | None = None,
    layer: str | None = None,
    recode: RecodeRules = None,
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
    """Train on a cache. Lists in `method`, `lambda_`, `lr`, `set`, `skew` and `labelled` sweep.

    Runs that are stored already are not trained again. A run whose loss becomes NaN is listed in
    the report's `failures`, and the others go on.

    Args:
        attr: The attribute to train against, or several, or `"none"`. By default the data set's
            first, or none if the cache has no other label than the target.
        target: The column to predict, or several. By default `gender`, or the data set's.
        method: A built-in method's name, or your own as `"FILE.py:CLASS"`, `"module:CLASS"`, a
            class or an instance. Or a list of these. `"original"` is the cache's own classifier.
        lambda_: The main loss's weight. By default the data set's, else 6.
        lr: The learning rate. By default 0.001.
        epochs: The number of passes over the training rows. By default it is chosen from the
            rows, or is 10 under the paper's protocol.
        batch_size: The number of rows in each step. By default it is chosen, or is the paper's 50.
        sampling: What training evens out: `"groups"` (the default), `"cells"` or `"natural"`.
        set: Values for any option that a method declares, as `{"step": [0.01, 0.1]}` or
            `"step=0.01,0.1"`.
        tune: How many settings to try from each method's own search space.
        skew: Thin the training rows until this share of each group is one class. In a list, None
            or `"none"` stands for no thinning. The test rows stay the same.
        labelled: Keep the attribute on only this many training and validation rows together. In a
            list, None or `"all"` stands for every label.
        describe: Words for each group of the attribute, as `{"male": "a man", "female": "a woman"}`
            or a list of texts such as `"male=a man"`. Training rows that lack the attribute get
            the group that CLIP guesses from them. The attribute need not be a column.
        text_model: The open_clip model that made imported features, and so can read the words.
            By default the cache's `clip:` backbone.
        operating_point: How probabilities become decisions: `"accuracy"`, `"worst-cell"`,
            `"fpr=0.01"`, `"recall=0.95"`, `"gap=2"`, or a list of these. By default, or as `"own"`,
            the method's own rule. A model that is stored already is not trained again for it.
        positive: The class that recall and the false-positive rate are about, here and in later
            reports. It may be left out for yes, true or 1.
        seeds: How many times to train each setting.
        cache: The cache's name. By default the one in AADCACHE_CACHE, else the only one.
        layer: The cached layer to train on. By default `embedding`.
        recode: Renames or merges a column's values, before `keep` and `cut` apply: `"dx:mel=bad"`,
            a list of such texts, or a mapping such as `{"dx": {"mel": "bad"}}`.
        keep: Rules for the rows to use, as `"ethnicity=Asian,White"` or `"age=18.."`.
        cut: Where to cut numbers into bands, as `"age=26"` or `{"age": [5, 13]}`.
        protocol: `"paper"` or `"all"`. By default `"paper"` for MORPH and UTKFace.
        split_seed: The seed of the first split.
        splits: How many splits to draw.
        validation: The share of the training subjects on which settings are chosen. By default
            0, or 0.15 when a method has several settings.
        standardize: Whether to scale the features by the training rows' mean and deviation.
        force: Whether to train stored runs again.
        device: `"auto"`, `"cpu"`, `"cuda"`, `"cuda:N"`, or a comma list.
        jobs: How many cores to use. By default all, up to OMP_NUM_THREADS.
        scheduler: The address of a Dask scheduler whose workers share the data folder.
        data: The data folder. By default the one in AADCACHE_DATA, else `./data`.

    Returns:
        The report on these runs.

    Example:
        >>> report = aadcache.fit(attr="ethnicity", method=["traditional", "groupdro"], epochs=1)
        >>> report.runs["method"].tolist()
        ['traditional', 'groupdro']
    """
    folder = data_folder(data)
    given = given_settings(
        set, lambda_=lambda_, lr=lr, epochs=epochs, batch_size=batch_size, sampling=sampling
    )
    first_split, splits = whole_number("split_seed", split_seed), whole_number("splits", splits)
    split_seeds = range(first_split, first_split + splits)
    skews, label_counts = parse_skews(skew), parse_label_counts(labelled)
    points = parse_operating_points(operating_point)
    descriptions = parse_descriptions(describe)
    with open_cache(folder, cache) as opened:
        try:
            methods = find_methods(method)
        except AadcacheError:
            # If a user's FILE.py:CLASS does not load, note that this fit left a run missing.
            # Later commands would otherwise take a run of the older code for its result.
            if any(":" in str(one) for one in as_list(method)):
                note_last_fit(folder, opened.name, [_ID_OF_NO_RUN])
            raise
        defaults = dataset(opened.dataset).protocol
        protocol = _protocol_name(protocol, defaults)
        runs_per_trial = splits * len(skews) * len(label_counts) * len(points)
        trials = plan.trials(
            methods,
            given,
            defaults={"lambda_": defaults.lambda_, "recipe": usual_settings(protocol).recipe},
            seeds=whole_number("seeds", seeds),
            tune=None if tune is None else whole_number("tune", tune),
            splits=runs_per_trial,  # only to refuse a sweep that is empty or too large
        )

        recodes = parse_recodes(recode, opened.labels)
        labels = recoded(opened.labels, recodes)
        targets = _label_columns(labels, as_list(target) or [defaults.target], "--target")
        default_layer = "embedding" if "embedding" in opened.widths else next(iter(opened.widths))
        default_cuts = {name: edges for name, edges in defaults.cuts.items() if name in labels}
        compete = plan.settings_compete(trials)
        base_task = Task(
            targets=targets,
            attrs=_attributes(labels, as_list(attr), targets, defaults, bool(descriptions)),
            protocol=protocol,
            split_seed=first_split,
            validation=_validation_share(labels, validation, protocol, split_seeds, compete),
            cuts=dict(sorted((default_cuts | groups.parse_cuts(cut, labels)).items())),
            keep=_keep_rules(labels, keep, protocol, defaults),
            recodes=recodes,
            layer=one_of("layer", layer or default_layer, opened.widths),
            standardize=bool(standardize),
            revision=LATEST_REVISION,
        )
        base_task = with_words(base_task, opened, descriptions, text_model)
        in_use = {*targets, *base_task.attrs, *defaults.attrs, *base_task.keep} - {*STRUCTURAL}
        check_recodes_are_used(recodes, in_use)
        tasks = [
            replace(base_task, split_seed=seed, skew=share, labelled=count)
            for seed, share, count in product(split_seeds, skews, label_counts)
        ]
        # Preparing a task's rows refuses an impossible --skew or --labelled. `sweep` prepares the
        # first task before it trains, but would reach the others only after some training.
        for task in tasks[1:]:
            if task.skew is not None or task.labelled is not None:
                plan.experiment_of(opened, task)

        if any(one.name == ORIGINAL_METHOD for one in methods):
            check_original(opened, tasks[0])

        positive = _positive_name(opened, tasks[0], points, positive)
        trials = plan.at_operating_points(trials, points, positive)
        if seeds > 1 and not any("seed" in one.uses for one in methods):
            log.info("Every seed gives these methods the same result, so one run stands for all.")
        machines = Machines(device=device, jobs=jobs, scheduler=scheduler)
        embed = partial(embed_words, base_task, opened, folder / "weights")
        runs, failures = sweep(
            folder,
            opened,
            tasks,
            trials,
            machines,
            force=force,
            positive=positive,
            embed_words=embed,
        )

    messages = [f"Run {id_} failed. {reason}." for id_, reason in failures.items()]
    if not runs:
        raise AadcacheError("\n".join(messages[:_MOST_FAILURES_SHOWN]))
    for message in messages:
        log.warning(message)
    return Report(comparisons(runs, folder), failures=failures)


def _positive_name(
    cache: Cache, task: Task, points: Sequence[OperatingPoint | None], named: str | int | None
) -> str:
    """The positive class, which every target must have. Empty if none is named or needed."""
    if named is None and not any(point and point.needs_positive for point in points):
        return ""
    rows = plan.experiment_of(cache, task).rows
    for target in task.targets:
        named = positive_class(named, rows[target].cat.categories.tolist(), "The operating point")
    return str(named)


def given_settings(rules: SetRules, **by_flag: Any) -> dict[str, list[Any]]:
    """The values that the user gave for each setting, through `--set` or its own flag."""
    given = {}
    for name, value in by_flag.items():
        if value is None:
            continue
        if SHARED[name].kind is int:
            whole_number(name, value)  # refuses a list, which only `--set` takes for these
        given[name] = as_list(value)
    for name, values in _parse_set(rules):
        name = name.strip().replace("-", "_")
        name = "lambda_" if name == "lambda" else name
        if name in given:
            raise AadcacheError(f"{flag(name)[2:]} is given twice. Give it once, with commas.")
        given[name] = values
    return given


def _parse_set(rules: SetRules) -> list[tuple[str, list[Any]]]:
    if isinstance(rules, Mapping):
        return [(name, as_list(values) or [None]) for name, values in rules.items()]
    parsed = []
    for rule in as_list(rules):
        name, _, text = rule.partition("=")
        if not text.strip():
            raise AadcacheError(f"--set takes NAME=VALUES, not '{rule}'.")
        parsed.append((name, [value.strip() for value in text.split(",")]))
    return parsed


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
    if not any(means_none(str(name), labels) for name in names):
        return _label_columns(labels, [str(name) for name in names], "--attr")
    if len(names) > 1:
        raise AadcacheError("--attr none cannot stand beside another --attr. Keep one.")
    return ()


def _attributes(
    labels: pd.DataFrame,
    names: Sequence[str],
    targets: Sequence[str],
    defaults: DatasetDefaults,
    is_described: bool,
) -> tuple[str, ...]:
    """The attributes to train against. There are none with `none`, or with no column to name."""
    known = [name for name in labels if name not in STRUCTURAL]
    if not names and set(known) <= set(targets):
        return ()
    names = names or [name for name in defaults.attrs if name not in targets][:1]
    if not names:
        raise AadcacheError(
            f"Name the attribute with --attr. The labels are: {listing(known, 50)}. "
            "To train without one, write --attr none."
        )
    name = str(names[0])
    is_new = name.strip() and not has_column(labels, name) and not means_none(name, labels)
    if is_described and len(names) == 1 and is_new and name not in STRUCTURAL:
        return (name,)
    return named_attributes(labels, names)


def _protocol_name(name: str | None, defaults: DatasetDefaults) -> ProtocolName:
    in_the_paper = defaults.paper_keep is not None
    if name is None:
        return "paper" if in_the_paper else "all"
    chosen = one_of("protocol", name, PROTOCOLS)
    if chosen == "paper" and not in_the_paper:
        raise AadcacheError("--protocol paper is for MORPH and UTKFace. Use --protocol all.")
    return chosen


def _validation_share(
    labels: pd.DataFrame,
    given: float | None,
    protocol: ProtocolName,
    split_seeds: range,
    settings_compete: bool,
) -> float:
    """The share of the training rows on which settings are chosen.

    A cache that brings its own split leaves less to draw, so flags without effect are refused.
    """
    default = _VALIDATION_WHEN_COMPETING if settings_compete else 0.0
    share = default if given is None else float(given)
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


def _keep_rules(
    labels: pd.DataFrame, keep: groups.Rules, protocol: ProtocolName, defaults: DatasetDefaults
) -> dict[str, str]:
    """The user's rules, and under the paper's protocol also its own for the other columns."""
    rules = groups.parse_keep(keep, labels)
    if protocol == "paper" and defaults.paper_keep:
        # This only checks that the cache has the paper's columns.
        _label_columns(labels, [defaults.target, *defaults.attrs], "--protocol all")
        papers = {name: rule for name, rule in defaults.paper_keep.items() if name not in rules}
        rules = groups.parse_keep(papers, labels) | rules
    return dict(sorted(rules.items()))


def _label_columns(labels: pd.DataFrame, names: Sequence[str], flag: str) -> tuple[str, ...]:
    known = [name for name in labels if name not in STRUCTURAL]
    try:
        return tuple(as_list(one_of("column", name, known) for name in names))
    except AadcacheError as error:
        raise AadcacheError(f"{error} (See {flag}.)") from None
