"""A comparison from any models' predictions or scores in a table."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from aadcache.analysis.audit import scores as scoring
from aadcache.analysis.audit import spelling
from aadcache.analysis.audit.classes import Predictions, read_predictions, read_truth
from aadcache.analysis.audit.codings import check_coding
from aadcache.analysis.audit.held_out import choose_rows
from aadcache.analysis.audit.missing import complete_rows
from aadcache.analysis.audit.notes import Notes
from aadcache.analysis.audit.request import Request
from aadcache.analysis.audit.rows import (
    check_groups,
    describe_units,
    group_rows,
    name_files,
    subjects_per_class,
)
from aadcache.analysis.comparison import Comparison, Entry, groupings
from aadcache.errors import AadcacheError, listing
from aadcache.protocol import groups
from aadcache.protocol.limits import check_size


def comparison(whole_table: pd.DataFrame, request: Request) -> Comparison:
    notes = Notes()
    table = whole_table[choose_rows(whole_table, request, notes)]
    rows = group_rows(table, request, notes)
    table = table.loc[rows.index]

    truth = read_truth(table, request)
    renames = _renames(whole_table, request, truth.cat.categories.tolist(), notes)
    models = read_predictions(whole_table, truth, request, renames)
    scores = {name: scoring.read_scores(table[name]) for name in request.scores}

    missing = {request.truth: truth.isna().to_numpy()}
    missing |= {model.name: (model.classes == "").to_numpy() for model in models}
    missing |= {name: np.isnan(values) for name, values in scores.items()}
    complete = complete_rows(missing, *groups.combine([rows[a] for a in request.attrs]), notes)
    if not complete.any():
        raise AadcacheError(f"No rows are left to audit. {' '.join(notes.about)}")
    rows = name_files(rows[complete].reset_index(drop=True))
    truth = truth[complete].cat.remove_unused_categories().reset_index(drop=True)
    models = [model.only(complete) for model in models]
    scores = {name: values[complete] for name, values in scores.items()}
    check_groups(rows, truth, request, notes)

    subjects = subjects_per_class(rows, truth)
    for model in models:
        check_coding(truth, model, subjects, renames, notes)
    classes = _all_classes(truth, models)
    check_size(len(groups.combine([rows[name] for name in request.attrs])[1]), len(classes))
    entries = [
        Entry(label=model.name, predictions=classes.get_indexer(model.classes)[None])
        for model in models
    ]
    positive = None
    if scores:
        positive = scoring.positive_class(truth.cat.categories.tolist(), request.positive)
        entries = _with_scores(entries, scores, truth, subjects, request, renames, notes)
    for entry in entries[1:]:
        entry.references = [entries[0]]
    if len(entries) > 1 and not complete.all():
        notes.about.append("A row that one model lacks is left out for all of them.")

    return Comparison(
        target=request.truth,
        key={"target": request.truth, "attrs": list(request.attrs)},
        rows=rows,
        groupings=groupings(rows, truth.cat.set_categories(classes), request.attrs),
        entries=entries,
        about=[describe_units(table[complete], request, notes), *notes.about],
        warnings=notes.warnings,
        by=rows[request.by] if request.by else None,
        named_positive=positive,
    )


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

    owners = entries
    if request.scores_are_models:
        owners = []
        for name, values in scores.items():
            high = scoring.reach_threshold(name, values, request.threshold, notes)
            predicted = np.where(high, positive, 1 - positive)
            owners.append(Entry(label=name, predictions=predicted[None]))
        entries = [*entries, *owners]
        threshold = scoring.DEFAULT_THRESHOLD if request.threshold is None else request.threshold
        notes.about.append(f"A score of {threshold:g} or more counts as {classes[positive]}.")
    for owner, values in zip(owners, scores.values(), strict=True):
        owner.scores = values if positive == 1 else -values
    return entries
