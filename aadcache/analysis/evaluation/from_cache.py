"""Stored runs on another cache as a source of predictions: the rows that are new to them."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from aadcache import tables
from aadcache.analysis import codings, pooling, scoring, selection
from aadcache.analysis.comparison import Comparison, Notes
from aadcache.analysis.entries import Entry
from aadcache.analysis.evaluation import columns
from aadcache.analysis.evaluation.models import AppliedModel
from aadcache.analysis.evaluation.unseen import seen_in_training
from aadcache.analysis.labels import label_entries
from aadcache.analysis.scoring import Answers, Predictions
from aadcache.datasets import dataset
from aadcache.errors import AadcacheError, listing
from aadcache.protocol import copies, groups, questions
from aadcache.protocol.experiment import given_sides
from aadcache.protocol.fates import Fate
from aadcache.protocol.identities import Identities
from aadcache.protocol.recoding import check_recodes_are_used, recoded
from aadcache.store.cache import Cache
from aadcache.store.requests import request_of
from aadcache.store.runs import Run
from aadcache.store.skips import labels_with_skipped
from aadcache.training.method import Method


@dataclass(frozen=True, kw_only=True)
class EvaluationRequest(scoring.Request):
    attrs: Sequence[str] | None
    """None stands for those of the runs or of the data set."""
    unrelated: bool
    """Whether equal names of files and subjects are a coincidence."""


@dataclass(frozen=True, kw_only=True)
class _Setup:
    """What the comparisons of all targets share. Masks cover the skipped images too."""

    cache: Cache
    labels: pd.DataFrame
    request: EvaluationRequest
    runs: Sequence[Run]
    own_methods: Sequence[Method]
    targets: Sequence[str]
    identities: Identities
    kept: np.ndarray
    seen: np.ndarray


def comparisons(
    runs: Sequence[Run], cache: Cache, request: EvaluationRequest, own_methods: Sequence[Method]
) -> list[Comparison]:
    """A comparison for each target."""
    notes = Notes()
    targets = columns.shared_targets(runs, cache)
    labels = recoded(labels_with_skipped(cache), request.recodes)
    if "subject" not in labels:
        in_use = [*targets, *(request.attrs or (name for run in runs for name in run.task.attrs))]
        questions.check_subject_is_named(labels, questions.IMPORT_AGAIN, in_use)
    _check_flags_are_used(runs, cache, labels, request, targets)
    if "split" not in request.keep and given_sides(labels) is not None:
        notes.about.append("Rows on every side of the cache's own split count.")

    one_of_each_training = [same[0] for same in pooling.by_training_rows(runs)]
    models = [AppliedModel.of(run, cache, own_methods, notes) for run in one_of_each_training]
    for model in models:
        model.check_range(notes)
    identities, kept = Identities.of(cache.labels), groups.kept(labels, request.keep)
    seen = seen_in_training(models, identities, notes, unrelated=request.unrelated)
    setup = _Setup(
        cache=cache,
        labels=labels,
        request=request,
        runs=runs,
        own_methods=own_methods,
        targets=targets,
        identities=identities,
        kept=kept,
        seen=np.pad(seen, (0, len(cache.skipped))),
    )
    return [_comparison(setup, target, deepcopy(notes)) for target in targets]


def _comparison(setup: _Setup, target: str, notes: Notes) -> Comparison:
    cache, request = setup.cache, setup.request
    truth = tables.column(setup.labels, target)
    attrs, others = columns.attributes(setup.runs, cache, request.attrs, truth)
    if request.by in attrs and len(attrs) == 1:
        raise AadcacheError(f"--by {request.by} is the attribute itself. Name another column.")

    # Read every row's labels, and find the rows that the models can be tested on.
    names = [name for name in (*attrs, *others, request.by) if name and name != truth]
    labels, cuts = _labels_and_cuts(setup, truth, names)
    rows, cut = scoring.labelled_rows(labels, setup.kept, truth, names, cuts, request), cuts[truth]
    compared = {
        one: scoring.as_categories(labels[one], cuts[one], one == truth) for one in (truth, *attrs)
    }
    fates = _known_fates(setup, pd.DataFrame(compared))
    fates[Fate.ACROSS_THE_CUT] = (labels[truth] != setup.labels[truth]).to_numpy()
    is_new = ~np.any(list(fates.values()), axis=0) & rows[truth].notna().to_numpy()

    # Predict, with the reference at the operating point of each model that it is tested against.
    entries = _entries(setup.runs)
    reference = _reference(entries, request.against)
    for entry in entries:
        entry.references = [] if entry is reference else [reference]
    entries = selection.with_references_at_one_point(entries, notes)
    label_entries(entries)
    renames = _renames(setup, notes)
    answers = [_answers(setup, one, target, rows[truth], cut, is_new, renames) for one in entries]

    candidates = [
        one for one in answers if one.entry is not reference and not one.entry.redecided_from
    ]
    trained_with, faults = _expectations(setup, candidates or answers, target, rows, attrs, notes)
    predictions = Predictions(
        rows=rows,
        target=truth,
        attrs=attrs,
        others=others,
        answers=answers,
        exempt=reference,
        known_fates=fates,
        trained_with=trained_with,
        faults=faults,
    )
    found = scoring.scored(predictions, request, notes)
    found.tested_on = cache.name
    for one in answers:
        one.entry.read_probabilities = partial(_probabilities, one, found)
    _describe(found, cache)
    return found


def _labels_and_cuts(
    setup: _Setup, truth: str, names: Sequence[str]
) -> tuple[pd.DataFrame, dict[str, groups.Cut | None]]:
    """The cut of each column, and the labels without the true values that it cannot place."""
    labels = setup.labels.copy(deep=False)
    given = {name: groups.Cut(edges) for name, edges in setup.request.cuts.items()}
    protocol = dataset(setup.cache.dataset).protocol
    cuts = {
        name: given.get(name) or columns.attribute_cut(labels[name], setup.runs, protocol)
        for name in names
    }
    cut = cuts[truth] = columns.target_cut(labels[truth], setup.runs, given.get(truth))
    if cut:
        labels[truth] = labels[truth].mask(cut.splits_bin(labels[truth]), "")
    return labels, cuts


def _known_fates(setup: _Setup, labels: pd.DataFrame) -> dict[Fate, np.ndarray]:
    """`labels` are those in which copies of an image must agree, whether or not they are kept."""
    cached, identities = labels[: setup.cache.rows], setup.identities
    # The copy to keep is an unseen one that passes --keep, as it would be a test row in a fit.
    sides = np.where(setup.kept & ~setup.seen, "test", "")[: len(cached)]
    is_copy = copies.conflicting_copies(cached, identities)
    is_copy |= copies.further_copies(cached, identities, sides)

    # Where aadcache drew this very cache's split, it trained on the rows without an attribute
    # because it could not test them. They stay in the account, as in a report on the run.
    of_this_cache = [run for run in setup.runs if run.cache.digest == setup.cache.digest]
    drew_it = any(not run.split.given for run in of_this_cache)
    is_skipped, for_training = np.arange(len(labels)) >= len(cached), setup.seen
    if all(run.split.given and run.cache.name == setup.cache.name for run in setup.runs):
        # The fit could not use these rows, and their own split never meant them for testing.
        is_unusable = is_skipped | labels.isna().any(axis=1).to_numpy()
        for_training = setup.seen | (is_unusable & (given_sides(setup.labels) == "train"))
    return {
        Fate.NOT_KEPT: ~setup.kept,
        Fate.DRAWN_FOR_TRAINING if drew_it else Fate.TRAINING: for_training,
        Fate.SKIPPED: is_skipped,
        Fate.COPY: np.pad(is_copy, (0, len(labels) - len(cached))),
    }


def _entries(runs: Sequence[Run]) -> list[Entry]:
    """The seeds of each model, in the order in which the models were named."""
    pools = [pool for same in pooling.by_training_rows(runs) for pool in pooling.by_setting(same)]
    pools.sort(key=lambda pool: min(map(runs.index, pool)))
    return [Entry.of_runs(sorted(pool, key=lambda run: run.settings.seed)) for pool in pools]


def _reference(entries: Sequence[Entry], against: str | None) -> Entry:
    if against is None:
        return entries[0]
    meant = selection.meant_by(against, entries)
    if len(meant) > 1 or len(entries) == 1:
        raise AadcacheError(
            f"--against {against} must name one model, and another must be there to compare with "
            "it. Give the id of a run."
        )
    return meant[0]


def _renames(setup: _Setup, notes: Notes) -> dict[str, str]:
    """The rules of --map. They apply to every run and target."""
    predicted, classes = set(), set()
    for target in setup.targets if setup.request.renames else []:
        predicted |= {name for run in setup.runs for name in run.record.categories[target]}
        truth = tables.column(setup.labels, target)
        labels, cuts = _labels_and_cuts(setup, truth, [])
        classes |= set(scoring.as_categories(labels[truth], cuts[truth], True).categories)
    return codings.parse_map(setup.request.renames, predicted, sorted(classes), notes)


@dataclass(frozen=True, kw_only=True)
class _RunAnswers(Answers):
    meant: Sequence[str]
    """The truth's word for each of the runs' classes."""
    probabilities: np.ndarray
    """Of the runs' classes, with the shape (seed, row, class)."""


def _answers(
    setup: _Setup,
    entry: Entry,
    target: str,
    truth: pd.Series,
    cut: groups.Cut | None,
    is_new: np.ndarray,
    renames: Mapping[str, str],
) -> _RunAnswers:
    run = entry.run
    classes = run.record.categories[target]
    if cut and (trained_cut := columns.cut_of_run(run, target)):
        # The edges are the same, but one data set may have words for the bands.
        renames = dict(zip(trained_cut.bands, cut.bands, strict=True)) | dict(renames)
    own_words = pd.Series(classes, dtype=object, name=entry.label)
    meanings = codings.meanings_of(own_words, truth.cat.categories.tolist(), cut, renames)
    entry.positive = meanings.get(entry.positive or request_of(run).positive, "")

    written, probabilities = [], np.zeros((len(entry.runs), len(truth), len(classes)), np.float32)
    for seed, of_seed in zip(entry.runs, probabilities, strict=True):
        model = AppliedModel.of(seed, setup.cache, setup.own_methods, Notes())
        said = np.full(len(truth), "", object)
        if is_new.any():
            predicted = model.predict(np.flatnonzero(is_new), target)
            said[is_new] = own_words.to_numpy()[predicted.classes]
            of_seed[is_new] = predicted.probabilities
        written.append(pd.Series(said, dtype=object))
    meant = [meanings[name] for name in classes]
    return _RunAnswers(
        entry=entry, written=written, meanings=meanings, meant=meant, probabilities=probabilities
    )


def _probabilities(answers: _RunAnswers, comparison: Comparison) -> np.ndarray | None:
    """None if some of the probability belongs to none of the comparison's classes."""
    classes = np.array(comparison.main.classes, object)
    belongs_to = np.array(answers.meant, object)[:, np.newaxis] == classes
    if not belongs_to.any(axis=1).all():
        return None
    return answers.probabilities[:, comparison.rows.index] @ belongs_to


def _expectations(
    setup: _Setup,
    models: Sequence[_RunAnswers],
    target: str,
    rows: pd.DataFrame,
    attrs: Sequence[str],
    notes: Notes,
) -> tuple[dict[str, list[str]], list[str]]:
    """The classes and groups that the models were trained with, and what cannot be tested."""

    def expect(name: str, values: Sequence[str], cut: groups.Cut | None) -> None:
        rule = setup.request.keep.get(name)
        wanted = groups.admitted(rule, values, cut) if rule else values
        trained_with[name] = list(dict.fromkeys([*trained_with[name], *wanted]))

    truth = tables.column(setup.labels, target)
    trained_with: dict[str, list[str]] = {name: [] for name in (truth, *attrs)}
    faults = []
    for model in models:
        run, label = model.entry.run, model.entry.label
        expect(truth, list(filter(None, model.meant)), columns.cut_of_run(run, target))
        _warn_of_new_values(label, rows[truth], model.meant, "Its rows count as errors.", notes)
        if untested := [name for name in run.task.targets if name not in setup.targets]:
            faults.append(
                f"{label} also predicts {listing(untested)}, which was not tested. Give the cache "
                "that column, and name only runs that predict it."
            )
        for attr in run.task.attrs:
            name = columns.counterpart(run, attr, setup.labels, attrs)
            if name is None:
                faults.append(
                    f"{label} was trained with the attribute {attr}, which was not tested. "
                    "Name each attribute's column in this cache with an --attr of its own."
                )
                continue
            values = columns.trained_values(run, attr, setup.labels[name], rows[name])
            expect(name, values, columns.cut_of_run(run, attr))
            if not columns.cut_of_run(run, attr):
                known = f"It knows only {listing(run.record.categories[attr])}."
                _warn_of_new_values(label, rows[name], values, known, notes)
    return trained_with, faults


def _warn_of_new_values(
    model: str, column: pd.Series, trained: Sequence[str], consequence: str, notes: Notes
) -> None:
    if new := [value for value in column.cat.categories if value not in trained]:
        notes.warnings.append(
            f"{model} was never trained on {column.name} = {listing(new)}. {consequence}"
        )


def _check_flags_are_used(
    runs: Sequence[Run],
    cache: Cache,
    labels: pd.DataFrame,
    request: EvaluationRequest,
    targets: Sequence[str],
) -> None:
    used = {request.by}
    for target in targets:
        truth = tables.column(labels, target)
        attrs, others = columns.attributes(runs, cache, request.attrs, truth)
        used |= {truth, *attrs, *others}
    inherited = {name for run in runs for name in run.task.recodes}
    check_recodes_are_used(
        request.recodes, {*used, *request.keep, *inherited} - {"file", "subject"}
    )
    for name in request.cuts:
        if name not in used:
            raise AadcacheError(
                f"--cut has no effect on '{name}'. Add --attr {name} or --by {name}, or leave the "
                "cut out."
            )
        if not groups.can_cut(labels[name]):
            raise AadcacheError(f"'{name}' does not hold numbers, so --cut cannot cut it.")


def _describe(comparison: Comparison, cache: Cache) -> None:
    rows, notes = comparison.rows, comparison.notes
    has_subjects = "subject" in rows and (rows["subject"] != "").any()
    notes.about.insert(
        0,
        f"Tested on {len(rows):,} of the {cache.rows + len(cache.skipped):,} rows of the cache "
        f"'{cache.name}', with intervals by {'subject' if has_subjects else 'image'}. "
        f"Features: {cache.recipe.backbone}.",
    )
    for entry in comparison.stored:
        run, ids = entry.run, listing((seed.id for seed in entry.runs), 5)
        sentence = (
            f"{entry.label} ({ids}) trained on {run.split.n_train:,} rows of '{run.cache.name}'"
        )
        rules = groups.describe_keep(run.task.keep)
        notes.about.append(
            f"{sentence}, with only {'; '.join(rules)}." if rules else f"{sentence}."
        )
