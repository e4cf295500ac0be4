"""The steps of an audit, from a table of any models' predictions or scores to a comparison."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from aadcache.analysis.audit import scores as scoring
from aadcache.analysis.audit import spelling
from aadcache.analysis.audit.classes import Predictions, read_predictions, read_truth
from aadcache.analysis.audit.codings import check_coding
from aadcache.analysis.audit.held_out import choose_rows
from aadcache.analysis.audit.missing import complete_rows, often_unanswered
from aadcache.analysis.audit.notes import Notes
from aadcache.analysis.audit.pairs import match_class
from aadcache.analysis.audit.request import Request
from aadcache.analysis.audit.result import AuditComparison
from aadcache.analysis.audit.rows import (
    check_groups,
    describe_units,
    group_rows,
    name_files,
    subjects_per_class,
)
from aadcache.analysis.entries import Entry
from aadcache.analysis.groupings import groupings
from aadcache.errors import AadcacheError, listing
from aadcache.protocol import groups
from aadcache.protocol.limits import check_size


def comparison(whole_table: pd.DataFrame, request: Request) -> AuditComparison:
    notes = Notes()

    # Choose the rows, and read their groups, truth, predictions and scores.
    table = whole_table[choose_rows(whole_table, request, notes)]
    rows = group_rows(table, request, notes)
    table = table.loc[rows.index]
    truth = read_truth(table, request)
    renames = _renames(whole_table, request, truth.cat.categories.tolist(), notes)
    models = read_predictions(whole_table, truth, request, renames)
    scores = {name: scoring.read_scores(table[name]) for name in request.scores}

    # Keep the rows that lack none of these.
    group_of_row, group_names = groups.combine([rows[name] for name in request.attrs])
    missing = _missing_values(truth, models, scores)
    complete = complete_rows(missing, group_of_row, group_names, notes)
    if not complete.any():
        raise AadcacheError(f"No rows are left to audit. {' '.join(notes.about)}")
    unanswered = often_unanswered(missing, request.truth, group_of_row, group_names)
    table = table[complete].reset_index(drop=True)
    rows = name_files(rows[complete].reset_index(drop=True))
    truth = truth[complete].cat.remove_unused_categories().reset_index(drop=True)
    models = [model.only(complete) for model in models]
    scores = {name: values[complete] for name, values in scores.items()}

    # Refuse what would give wrong or meaningless figures.
    check_groups(rows, truth, request, notes)
    subjects = subjects_per_class(rows, truth)
    for model in models:
        check_coding(truth, model, subjects, renames, notes)
    classes = _all_classes(truth, models)
    _, group_names = groups.combine([rows[name] for name in request.attrs])
    check_size(len(group_names), len(classes))

    # Make an entry for each model. Each is tested against the first.
    entries = [_entry(model.name, classes.get_indexer(model.classes)) for model in models]
    positive = None
    if scores:
        positive = scoring.positive_class(truth.cat.categories.tolist(), request.positive)
        entries = _with_scores(entries, scores, truth, subjects, request, renames, notes)
        _add_probabilities(entries[-len(scores) :], scores, positive, len(classes), request)
    for entry in entries[1:]:
        entry.references = [entries[0]]
    if len(entries) > 1 and not complete.all():
        notes.about.append("A row that one model lacks is left out for all of them.")

    # For pairs of people a match is the positive class, even if the scores are distances.
    partners, match = None, None
    if request.rows_are_pairs:
        partners = table[request.subjects[1]]
        match = match_class(rows["subject"], partners, truth, notes)

    truth = truth.cat.set_categories(classes)
    return AuditComparison(
        target=request.truth,
        attrs=tuple(request.attrs),
        rows=rows,
        groupings=groupings(rows, truth, request.attrs, partners=partners),
        entries=entries,
        about=[describe_units(table, request, notes), *notes.about],
        warnings=notes.warnings,
        by=rows[request.by] if request.by else None,
        named_positive=positive if match is None else match,
        is_verification=match is not None,
        often_unanswered=unanswered,
    )


def _entry(label: str, predicted_classes: np.ndarray) -> Entry:
    """An audited model counts as one seed."""
    return Entry(label=label, predictions=predicted_classes[np.newaxis])


def _missing_values(
    truth: pd.Series, models: Sequence[Predictions], scores: Mapping[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """For each column, a mask of the rows that have no value in it."""
    missing = {str(truth.name): truth.isna().to_numpy()}
    for model in models:
        missing[model.name] = (model.classes == "").to_numpy()
    for name, values in scores.items():
        missing[name] = np.isnan(values)
    return missing


def _renames(
    table: pd.DataFrame, request: Request, classes: Sequence[str], notes: Notes
) -> dict[str, str]:
    """The rules of --map. One may name a value that occurs only in rows that are left out."""
    if not request.renames:
        return {}
    if not request.predictions:
        renames = spelling.parse_map(request.renames, classes, classes)
        scoring.check_renames(renames)
        return renames
    predicted = {text for name in request.predictions for text in table[name].unique()} - {""}
    renames = spelling.parse_map(request.renames, predicted, classes)
    changes = [f"{old} as {new or 'missing'}" for old, new in renames.items() if old != new]
    if changes:
        notes.about.append(f"Predictions are read with {listing(changes)}.")
    return renames


def _all_classes(truth: pd.Series, models: Sequence[Predictions]) -> pd.Index:
    """The true classes, then the values that only predictions have."""
    true = truth.cat.categories.tolist()
    predicted = {value for model in models for value in model.classes.unique()}
    return pd.Index([*true, *sorted(predicted - set(true))], dtype=object)


def _with_scores(
    entries: list[Entry],
    scores: Mapping[str, np.ndarray],
    truth: pd.Series,
    subjects: np.ndarray,
    request: Request,
    renames: Mapping[str, str],
    notes: Notes,
) -> list[Entry]:
    """Give each model its scores, or add a model for each column of scores."""
    classes = truth.cat.categories.tolist()
    positive = scoring.positive_class(classes, request.positive)
    confirmed = all(renames.get(name) == name for name in classes)
    for name, values in scores.items():
        scoring.check_direction(name, values, truth, positive, subjects, confirmed, notes)

    scored_models = entries
    if request.scores_are_models:
        scored_models = []
        for name, values in scores.items():
            high = scoring.reach_threshold(name, values, request.threshold, notes)
            predicted = np.where(high, positive, 1 - positive)
            scored_models.append(_entry(name, predicted))
        entries = [*entries, *scored_models]
        threshold = scoring.DEFAULT_THRESHOLD if request.threshold is None else request.threshold
        notes.about.append(f"A score of {threshold:g} or more counts as {classes[positive]}.")
    for entry, values in zip(scored_models, scores.values(), strict=True):
        # An entry's scores are high for the last class.
        entry.scores = values if positive == 1 else -values
    return entries


def _add_probabilities(
    scored_models: Sequence[Entry],
    scores: Mapping[str, np.ndarray],
    positive: int,
    classes: int,
    request: Request,
) -> None:
    """A score from 0 to 1 is taken for a probability, unless it is a likeness of two people."""
    if request.rows_are_pairs:
        return
    for entry, values in zip(scored_models, scores.values(), strict=True):
        if scoring.could_be_probabilities(values):
            entry.probabilities = scoring.as_probabilities(values, positive, classes)
