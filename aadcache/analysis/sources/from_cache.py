"""Stored runs on another cache as a source of predictions: the rows that are new to them.

1. Check that the cache holds the kind of features that each run was trained on.
2. Give each row that cannot be tested its `Fate`: the reason, such as having been trained on.
3. Let each model predict the other rows.
4. Hand both to `scoring`, which counts the fates in a `Ledger` and builds the `Comparison`.
"""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from aadcache.analysis import pooling, selection
from aadcache.analysis.comparison import Comparison, Entry, Notes
from aadcache.analysis.sources import codings, scoring
from aadcache.analysis.sources.columns import (
    Columns,
    columns_of_targets,
    counterpart,
    cut_of_run,
    trained_values,
)
from aadcache.analysis.sources.models import AppliedModel
from aadcache.analysis.sources.scoring import Answers, Request
from aadcache.analysis.sources.unseen import seen_in_training
from aadcache.errors import AadcacheError, listing
from aadcache.protocol import groups, questions, split
from aadcache.protocol.experiment import given_sides
from aadcache.protocol.fates import Fate
from aadcache.protocol.split import Identities
from aadcache.store.cache import Cache
from aadcache.store.runs import Run
from aadcache.store.selection import request_of
from aadcache.training.methods import Method


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    runs: Sequence[Run]
    own_methods: Sequence[Method]
    cache: Cache
    labels: pd.DataFrame
    """The cache's rows, recoded, and then its skipped images. Every mask here has this length."""
    request: Request
    attrs: Sequence[str] | None
    """None stands for those of the runs or of the data set."""
    unrelated: bool
    """Whether equal names of files and subjects are a coincidence."""

    def comparisons(self) -> list[Comparison]:
        """A comparison for each target."""
        notes = Notes()
        if "subject" not in self.labels:
            attrs = self.attrs or [name for run in self.runs for name in run.task.attrs]
            in_use = [*(columns.target for columns in self._columns), *attrs]
            questions.check_subject_is_named(self.labels, questions.IMPORT_AGAIN, in_use)
        if "split" not in self.request.keep and given_sides(self.labels) is not None:
            notes.about.append("Rows on every side of the cache's own split count.")

        trainings = pooling.by_training_rows(self.runs)
        models = [AppliedModel(same[0], self.cache, self.own_methods) for same in trainings]
        for model in models:
            model.check_recipe(notes)
        for model in models:
            model.check_range(notes)
        seen = seen_in_training(models, self._identities, notes, unrelated=self.unrelated)
        seen = np.pad(seen, (0, len(self.cache.skipped)))

        # The rules of --map apply to every run and target.
        predicted: set[str] = set()
        classes: set[str] = set()
        for columns in self._columns if self.request.renames else []:
            predicted.update(*(run.record.categories[columns.target] for run in self.runs))
            classes.update(columns.categories(columns.truth).categories)
        renames = codings.parse_map(self.request.renames, predicted, sorted(classes), notes)
        return [self._compare(columns, seen, renames, deepcopy(notes)) for columns in self._columns]

    @cached_property
    def _columns(self) -> list[Columns]:
        return columns_of_targets(self.runs, self.cache, self.labels, self.attrs, self.request)

    @cached_property
    def _identities(self) -> Identities:
        return Identities.of(self.cache.labels)

    def _compare(
        self, columns: Columns, seen: np.ndarray, renames: Mapping[str, str], notes: Notes
    ) -> Comparison:
        # Read every row's labels, and find the rows that the models can be tested on.
        request, truth = self.request, columns.truth
        kept = groups.kept(self.labels, request.keep)
        rows = scoring.labelled_rows(columns.labels, kept, truth, columns.cuts, request)
        fates = self._fates(columns, kept, seen)
        is_new = ~np.any(list(fates.values()), axis=0) & rows[truth].notna().to_numpy()

        # Predict, with the reference at the operating point of each other model.
        entries, reference = _entries_and_reference(self.runs, request.against)
        entries = selection.with_references_at_one_point(entries, notes)
        pooling.label_entries(entries)
        answers = [self._answers(one, columns, rows[truth], is_new, renames) for one in entries]

        # Score the rows. The judged models are those that must meet the requirements.
        judged = scoring.to_be_judged(answers, exempt=reference)
        trained_with, faults = self._what_must_be_tested(judged, columns, rows, notes)
        ledger, rows = scoring.account(rows, truth, columns.attrs, answers, fates)
        ledger = replace(ledger, trained_with=trained_with, faults=faults)
        found = scoring.compare(rows, ledger, answers, judged, request, notes, columns.others)
        found.tested_on = self.cache.name
        _describe(found, self.cache)
        return found

    def _fates(
        self, columns: Columns, kept: np.ndarray, seen: np.ndarray
    ) -> dict[Fate, np.ndarray]:
        """For each reason not to test a row, the rows that it applies to."""
        cache, truth = self.cache, columns.truth
        is_skipped = np.arange(len(kept)) >= cache.rows
        labels = pd.DataFrame({name: columns.categories(name) for name in (truth, *columns.attrs)})

        # A given split may have training rows that the fit could not use. Those have no
        # fingerprints, but were never meant for testing.
        is_training = seen
        if all(run.split.given and run.cache.name == cache.name for run in self.runs):
            is_unusable = is_skipped | labels.isna().any(axis=1).to_numpy()
            is_training = seen | (is_unusable & (given_sides(self.labels) == "train"))

        # A split that aadcache drew puts the rows without an attribute into training. The gate
        # must still count those as lost, which it does under this fate.
        is_own_drawn_split = any(
            run.cache.digest == cache.digest and not run.split.given for run in self.runs
        )
        training = Fate.DRAWN_FOR_TRAINING if is_own_drawn_split else Fate.TRAINING

        # `columns` has emptied each truth such as 20-29 that a cut at 26 would divide.
        is_across_the_cut = (columns.labels[truth] != self.labels[truth]).to_numpy()
        return {
            Fate.NOT_KEPT: ~kept,
            training: is_training,
            Fate.SKIPPED: is_skipped,
            Fate.COPY: self._is_copy(labels, is_testable=kept & ~seen),
            Fate.ACROSS_THE_CUT: is_across_the_cut,
        }

    def _is_copy(self, labels: pd.DataFrame, is_testable: np.ndarray) -> np.ndarray:
        """Of an image's rows, a testable one stays. None does if their labels differ."""
        with_features = slice(self.cache.rows)
        labels, sides = labels[with_features], np.where(is_testable, "test", "")[with_features]
        is_copy = split.conflicting_copies(labels, self._identities)
        is_copy |= split.further_copies(labels, self._identities, sides)
        return np.pad(is_copy, (0, len(self.cache.skipped)))

    def _answers(
        self,
        entry: Entry,
        columns: Columns,
        truth: pd.Series,
        is_new: np.ndarray,
        renames: Mapping[str, str],
    ) -> Answers:
        """Each seed's class for the new rows, and what each class is called in this cache."""
        run, cut = entry.run, columns.cuts[columns.truth]
        if cut and (trained_cut := cut_of_run(run, columns.target)):
            # The edges are the same, but one data set may have words for the bands.
            renames = dict(zip(trained_cut.bands, cut.bands, strict=True)) | dict(renames)
        classes = pd.Series(run.record.categories[columns.target], dtype=object, name=entry.label)
        meanings = codings.meanings_of(classes, truth.cat.categories.tolist(), cut, renames)
        entry.positive = meanings.get(entry.positive or request_of(run).positive, "")

        predictions = np.full((len(entry.runs), len(truth)), "", object)
        probabilities = np.zeros((*predictions.shape, len(classes)), np.float32)
        for seed, run in enumerate(entry.runs if is_new.any() else []):
            model = AppliedModel(run, self.cache, self.own_methods)
            predicted = model.predict(np.flatnonzero(is_new), columns.target)
            predictions[seed, is_new] = classes.to_numpy()[predicted.classes]
            probabilities[seed, is_new] = predicted.probabilities
        written = [pd.Series(of_seed, dtype=object) for of_seed in predictions]
        return Answers(entry, written, {name: meanings[name] for name in classes}, probabilities)

    def _what_must_be_tested(
        self, models: Sequence[Answers], columns: Columns, rows: pd.DataFrame, notes: Notes
    ) -> tuple[dict[str, list[str]], list[str]]:
        """The classes and groups that the models were trained with, and a list of faults.

        A fault is a sentence on a target or an attribute of theirs that this cache cannot test.
        Like a class or group without test rows, it keeps any requirement from being met.
        """
        trained_with: dict[str, list[str]] = {name: [] for name in (columns.truth, *columns.attrs)}
        targets, faults = [one.target for one in self._columns], []

        def expect(name: str, values: Sequence[str], cut: groups.Cut | None) -> None:
            rule = self.request.keep.get(name)
            wanted = groups.admitted(rule, values, cut) if rule else values
            trained_with[name] = list(dict.fromkeys([*trained_with[name], *wanted]))

        def warn_of_new_values(model: str, name: str, trained: Sequence[str], then: str) -> None:
            if new := [value for value in rows[name].cat.categories if value not in trained]:
                notes.warnings.append(
                    f"{model} was never trained on {name} = {listing(new)}. {then}"
                )

        for model in models:
            run, label = model.entry.run, model.entry.label
            classes = [name for name in model.meanings.values() if name]
            expect(columns.truth, classes, cut_of_run(run, columns.target))
            warn_of_new_values(label, columns.truth, classes, "Its rows count as errors.")
            if untested := [name for name in run.task.targets if name not in targets]:
                faults.append(
                    f"{label} also predicts {listing(untested)}, which was not tested. Give the "
                    "cache that column, and name only runs that predict it."
                )
            for attr in run.task.attrs:
                name = counterpart(run, attr, self.labels, columns.attrs)
                if name is None:
                    faults.append(
                        f"{label} was trained with the attribute {attr}, which was not tested. "
                        "Name each attribute's column in this cache with an --attr of its own."
                    )
                    continue
                values = trained_values(run, attr, self.labels[name], rows[name])
                expect(name, values, cut_of_run(run, attr))
                if not cut_of_run(run, attr):
                    known = f"It knows only {listing(run.record.categories[attr])}."
                    warn_of_new_values(label, name, values, known)
        return trained_with, faults


def _entries_and_reference(runs: Sequence[Run], against: str | None) -> tuple[list[Entry], Entry]:
    """The models in the order in which they were named, and the one to test them against."""
    pools = [pool for same in pooling.by_training_rows(runs) for pool in pooling.by_setting(same)]
    pools.sort(key=lambda pool: min(map(runs.index, pool)))
    entries = [Entry.of_runs(sorted(pool, key=lambda run: run.settings.seed)) for pool in pools]
    by_default = [entry for entry in entries if entry.is_original] or entries
    reference, *further = by_default if against is None else selection.meant_by(against, entries)
    if against is not None and (further or len(entries) == 1):
        raise AadcacheError(
            f"--against {against} must name one model, and another must be there to compare with "
            "it. Give the id of a run."
        )
    for entry in entries:
        entry.references = [] if entry is reference else [reference]
    return entries, reference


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
        rules = "; ".join(groups.describe_keep(run.task.keep))
        rows_of_run = f"{run.split.n_train:,} rows of '{run.cache.name}'"
        only = f", with only {rules}" if rules else ""
        notes.about.append(f"{entry.label} ({ids}) trained on {rows_of_run}{only}.")
