"""The steps of an evaluation, from stored runs and a cache to comparisons."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from aadcache import tables
from aadcache.analysis.audit import spelling
from aadcache.analysis.audit.classes import Predictions
from aadcache.analysis.audit.codings import check_coding
from aadcache.analysis.audit.missing import often_unanswered
from aadcache.analysis.audit.notes import Notes
from aadcache.analysis.audit.result import AuditComparison
from aadcache.analysis.audit.rows import subjects_per_class
from aadcache.analysis.entries import Entry
from aadcache.analysis.evaluation import columns, pools, remarks
from aadcache.analysis.evaluation import rows as choosing
from aadcache.analysis.evaluation.classes import Answers, meanings
from aadcache.analysis.evaluation.models import AppliedModel
from aadcache.analysis.evaluation.request import Request
from aadcache.analysis.evaluation.unseen import unseen_rows
from aadcache.analysis.groupings import groupings
from aadcache.errors import AadcacheError
from aadcache.protocol import groups
from aadcache.protocol.identities import Identities
from aadcache.protocol.limits import check_size
from aadcache.store.cache import Cache
from aadcache.store.probe_record import ProbeRecord
from aadcache.store.runs import Run
from aadcache.training.method import Method


@dataclass(kw_only=True, eq=False)
class Evaluation(AuditComparison):
    """A comparison of stored runs on the rows of a cache that are new to them."""

    cache_name: str
    cache_digest: str

    @property
    def tested_on(self) -> str:
        return self.cache_name

    @cached_property
    def lead(self) -> Entry:
        """The last model named: in `evaluate OLD NEW`, the report is about NEW."""
        return self.entries[-1]

    @cached_property
    def featured(self) -> list[Entry]:
        return [self.lead]

    @cached_property
    def probes(self) -> dict[Entry, ProbeRecord]:
        """A run's probes were measured on other rows."""
        return {}


@dataclass(frozen=True, kw_only=True)
class _Setup:
    """What the comparisons of all targets share."""

    cache: Cache
    request: Request
    models: Mapping[Run, AppliedModel]
    identities: Identities
    kept: np.ndarray
    unseen: np.ndarray
    """Masks of the rows that pass --keep, and of those among them that are new to every run."""
    renames: Mapping[str, str]

    @property
    def runs(self) -> list[Run]:
        return list(self.models)


def comparisons(
    runs: Sequence[Run], cache: Cache, request: Request, own_methods: Sequence[Method], data: Path
) -> list[Evaluation]:
    """A comparison for each target. Later models are tested against the first."""
    notes = Notes()
    models = {run: AppliedModel.of(run, cache, own_methods, notes) for run in runs}
    one_per_training_set = [models[same[0]] for same in pools.by_training_rows(runs)]
    for model in one_per_training_set:
        model.check_range(notes)

    targets = columns.shared_targets(runs, cache, notes)
    _check_cuts_are_used(runs, cache, request, targets)
    renames = _renames(runs, cache, request, targets, notes)

    identities = Identities.of(cache.labels)
    kept = choosing.kept_rows(cache.labels, request.keep, notes)
    unseen = unseen_rows(
        one_per_training_set, identities, kept, data, notes, unrelated=request.unrelated
    )
    choosing.check_some_left(unseen, notes)
    setup = _Setup(
        cache=cache,
        request=request,
        models=models,
        identities=identities,
        kept=kept,
        unseen=unseen,
        renames=renames,
    )
    return [_comparison(setup, target, deepcopy(notes)) for target in targets]


def _comparison(setup: _Setup, target: str, notes: Notes) -> Evaluation:
    cache, request, runs = setup.cache, setup.request, setup.runs

    # Read the truth and the groups, and choose the rows.
    truth, cut = _truth(runs, cache, request, target, notes)
    attrs, others = columns.attributes(runs, cache, request, str(truth.name))
    if request.by in attrs and len(attrs) == 1:
        raise AadcacheError(f"--by {request.by} is the attribute itself. Name another column.")
    banded_by = [request.by] if request.by else []
    rows = _grouped_rows(setup, [*attrs, *others, *banded_by])
    usable = choosing.usable_rows(rows, truth, attrs, setup.identities, setup.unseen, notes)
    rows, truth = _with_kept_groups(rows, setup.kept)[usable], truth[usable]

    # Predict. A class that --map renames to nothing is no answer.
    answers = {}
    for run, model in setup.models.items():
        answers[run] = Answers(
            written=np.array(run.record.categories[target], object),
            meant=meanings(run, target, truth.cat.categories.tolist(), cut, setup.renames),
            predicted=model.predict(np.flatnonzero(usable), target),
        )
    lacking = {"prediction": np.any([one.classes == "" for one in answers.values()], axis=0)}
    answered = choosing.rows_lacking_nothing(rows, attrs, lacking, notes)
    lacking["truth"] = truth.isna().to_numpy()
    unanswered = often_unanswered(lacking, "truth", *choosing.group_numbers(rows, attrs))
    answers = {run: one.only(answered) for run, one in answers.items()}
    rows = rows[answered].reset_index(drop=True)
    truth = truth[answered].cat.remove_unused_categories().reset_index(drop=True)

    # Refuse what would give meaningless figures.
    choosing.check_enough_values(truth, "class", notes)
    for name in [*attrs, *banded_by]:
        choosing.check_enough_values(rows[name], "group", notes)
        groups.check_attribute(name, rows[name].array)
    classes = _all_classes(truth, list(answers.values()), request)
    for name in attrs:
        if name not in request.keep:
            rows[name] = _with_trained_groups(rows[name], runs)
    _, group_names = choosing.group_numbers(rows, attrs)
    check_size(len(group_names), len(classes))

    entries = [_entry(seeds, answers, classes) for seeds in pools.seeds_of_each_model(runs)]
    pools.name_models(entries)
    for entry in entries:
        _check_classes(entry.label, answers[entry.run], rows, truth, setup.renames, notes)
    for entry in entries[1:]:
        entry.references = [entries[0]]

    choosing.note_skipped_images(cache, [str(truth.name), *attrs], notes)
    about = [remarks.on_the_rows(cache, rows), *notes.about, *map(remarks.on_training, entries)]
    return Evaluation(
        target=str(truth.name),
        attrs=tuple(attrs),
        rows=rows,
        groupings=groupings(rows, truth.cat.set_categories(classes), attrs, others),
        entries=entries,
        family=target,
        by=rows[request.by] if request.by else None,
        named_positive=_positive_class(entries[-1].run, answers, classes),
        about=list(dict.fromkeys(about)),
        warnings=list(dict.fromkeys([*remarks.warnings(cache, entries), *notes.warnings])),
        is_verification=False,
        often_unanswered=unanswered,
        cache_name=cache.name,
        cache_digest=cache.digest,
    )


def _truth(
    runs: Sequence[Run], cache: Cache, request: Request, target: str, notes: Notes
) -> tuple[pd.Series, columns.Cut | None]:
    """Every row's class, and the cut that made the classes."""
    name = tables.column(cache.labels, target)
    cut = columns.target_cut(name, runs, request)
    return pd.Series(columns.true_classes(cache.labels[name], cut, notes), name=name), cut


def _check_cuts_are_used(
    runs: Sequence[Run], cache: Cache, request: Request, targets: Sequence[str]
) -> None:
    used = {request.by}
    for target in targets:
        truth = tables.column(cache.labels, target)
        attrs, others = columns.attributes(runs, cache, request, truth)
        used |= {truth, *attrs, *others}
    for name in request.cuts:
        if name not in used:
            raise AadcacheError(
                f"--cut has no effect on '{name}'. Add --attr {name} or --by {name}, or leave the "
                "cut out."
            )
        if not groups.can_cut(cache.labels[name]):
            raise AadcacheError(f"'{name}' does not hold numbers, so --cut cannot cut it.")


def _renames(
    runs: Sequence[Run], cache: Cache, request: Request, targets: Sequence[str], notes: Notes
) -> dict[str, str]:
    """The rules of --map. They apply to every run and target."""
    predicted, classes = set(), []
    for target in targets:
        predicted |= {name for run in runs for name in run.record.categories[target]}
        truth, _ = _truth(runs, cache, request, target, Notes())
        classes += truth.cat.categories.tolist()
    renames = spelling.parse_map(request.renames, predicted, classes)
    changes = [f"{old} as {new or 'missing'}" for old, new in renames.items() if old != new]
    if changes:
        notes.about.append(f"Predictions are read with {', '.join(changes)}.")
    return renames


def _grouped_rows(setup: _Setup, names: Sequence[str]) -> pd.DataFrame:
    """Every row's file and subject, and these columns as categories."""
    labels = setup.cache.labels
    rows = labels.filter(["file", "subject"]).copy()
    for name in names:
        cut = columns.attribute_cut(name, setup.runs, setup.cache, setup.request)
        rows[name] = cut.apply(labels[name]) if cut else groups.grouped(labels[name])
    return rows


def _with_kept_groups(rows: pd.DataFrame, kept: np.ndarray) -> pd.DataFrame:
    """Only --keep removes a group. One whose rows were all trained on is shown as having none."""
    rows = rows.copy()
    for name in rows.select_dtypes("category"):
        present = rows.loc[kept, name].cat.remove_unused_categories()
        rows[name] = rows[name].cat.set_categories(present.cat.categories)
    return rows


def _with_trained_groups(column: pd.Series, runs: Sequence[Run]) -> pd.Series:
    """If the cache has only some of a run's groups, the others are shown as having no rows."""
    for run in runs:
        trained = run.record.categories.get(str(column.name), [])
        if set(column.cat.categories) < set(trained):
            column = column.cat.set_categories(pd.Index(trained, dtype=object))
    return column


def _all_classes(truth: pd.Series, answers: Sequence[Answers], request: Request) -> pd.Index:
    """The true classes, then the runs' other ones.

    A class without rows is shown as having none, so that no requirement passes without it. If
    --keep chose the classes, the others count only where they are predicted.
    """
    true = truth.cat.categories.tolist()
    predicted = {name for one in answers for name in one.classes}
    if truth.name not in request.keep:
        predicted |= {name for one in answers for name in one.meant if name}
    return pd.Index([*true, *sorted(predicted - set(true))], dtype=object)


def _positive_class(run: Run, answers: Mapping[Run, Answers], classes: pd.Index) -> int | None:
    """The number of the class that the run's operating point calls positive, if it has one."""
    meaning_of = dict(zip(answers[run].written, answers[run].meant, strict=True))
    positive = meaning_of.get(run.settings.positive)
    return classes.get_loc(positive) if positive in classes else None


def _entry(seeds: Sequence[Run], answers: Mapping[Run, Answers], classes: pd.Index) -> Entry:
    predictions = [classes.get_indexer(answers[run].classes) for run in seeds]

    def read_probabilities() -> np.ndarray | None:
        by_seed = [answers[run].probabilities(classes) for run in seeds]
        return None if by_seed[0] is None else np.array(by_seed)

    return Entry(
        label="",  # a label depends on the other entries, so it is given later
        predictions=np.array(predictions),
        runs=seeds,
        read_probabilities=read_probabilities,
    )


def _check_classes(
    label: str,
    answers: Answers,
    rows: pd.DataFrame,
    truth: pd.Series,
    renames: Mapping[str, str],
    notes: Notes,
) -> None:
    """Refuse a model whose classes are coded otherwise than the truth."""
    predictions = Predictions(
        name=label,
        written=pd.Series(answers.written[answers.predicted.classes], dtype=object),
        classes=pd.Series(answers.classes, dtype=object),
    )
    check_coding(truth, predictions, subjects_per_class(rows, truth), renames, notes)
    unknown = [name for name in truth.cat.categories if name not in answers.meant]
    if unknown:
        notes.warnings.append(remarks.on_unknown_classes(label, truth, unknown))
