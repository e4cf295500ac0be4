"""A user's table as a source of predictions: any models' classes or scores, in columns."""

import numpy as np
import pandas as pd

from aadcache.analysis import codings, scoring
from aadcache.analysis.audit import pairs
from aadcache.analysis.audit import scores as score_columns
from aadcache.analysis.audit.request import AuditRequest
from aadcache.analysis.audit.sides import Sides, find_sides
from aadcache.analysis.comparison import Comparison, Notes
from aadcache.analysis.entries import Entry
from aadcache.analysis.scoring import Answers, Predictions
from aadcache.errors import AadcacheError, one_of
from aadcache.protocol import coding, groups
from aadcache.protocol.fates import Fate
from aadcache.protocol.recoding import recode_flags


def comparison(table: pd.DataFrame, request: AuditRequest) -> Comparison:
    """`table` has been recoded already."""
    notes = Notes()
    sides = find_sides(table, request)
    for name in request.subjects:
        _check_subjects(table.loc[sides.audited, name])
    _ask_about_a_word_for_nothing(table[sides.kept], request)

    # Read every row's labels, and each model's answer.
    cuts = {name: groups.Cut(edges) for name, edges in request.cuts.items()}
    columns = request.grouping_columns
    rows = scoring.labelled_rows(table, sides.kept, request.truth, columns, cuts, request)
    rows["subject"] = table[request.subjects[0]] if request.subjects else ""
    truth = rows[request.truth]
    match = pairs.match_class(table, truth[sides.audited], request)
    scores = {name: score_columns.read_scores(table[name], sides) for name in request.scores}
    answers = _predicted_answers(table, truth, scores, cuts.get(request.truth), request, notes)
    if request.scores_are_models:
        answers += score_columns.as_models(scores, truth, match, sides, request, notes)

    # Test each model against the first, or against the one that the user chose.
    by_label = {one.entry.label: one.entry for one in answers}
    reference = by_label[one_of("model", request.against or answers[0].entry.label, by_label)]
    if request.against and len(by_label) == 1:
        raise AadcacheError("--against needs a second model to compare with the first.")
    for entry in by_label.values():
        entry.references = [] if entry is reference else [reference]
    # Of a --prediction and a --score, nothing says which was given first.
    is_mixed = request.predictions and request.scores_are_models
    predictions = Predictions(
        rows=rows,
        target=request.truth,
        attrs=request.attrs,
        partners=table[request.subjects[1]] if request.rows_are_pairs else None,
        answers=answers,
        exempt=None if is_mixed and not request.against else reference,
        known_fates={
            Fate.NOT_KEPT: ~sides.kept,
            Fate.TRAINING: ~sides.audited & ~sides.unassigned,
            Fate.NO_SPLIT: sides.unassigned,
            Fate.TRAINED_SUBJECT: _shows_a_trained_subject(table, sides, request),
        },
    )
    found = scoring.scored(predictions, request, notes)

    scored_rows = table.loc[found.rows.index]
    if request.rows_are_pairs:
        pairs.read_as_pairs(found, scored_rows[list(request.subjects)], match, request)
    else:
        _describe_units(scored_rows, request, notes)
    if scores:
        score_columns.give_to_models(scores, found, request)
    return found


def _check_subjects(names: pd.Series) -> None:
    if (names == "").all():
        raise AadcacheError(
            f"'{names.name}' is empty in the rows to audit, so it names no subjects."
        )
    coding.check_subjects(names)


def _ask_about_a_word_for_nothing(table: pd.DataFrame, request: AuditRequest) -> None:
    """Among words, `None` or `?` may be a class or a gap. A model that predicts it settles that."""
    values = pd.Series(table[request.truth].unique(), dtype=object)
    predicted = [text for name in request.predictions for text in table[name].unique()]
    named = request.recodes.get(request.truth, {}).values()
    is_unclear = coding.is_missing(values, classes=[*predicted, *named]) & ~coding.is_missing(
        values
    )
    if is_unclear.any() and (~coding.is_missing(values, classes=[])).sum() >= 2:
        word = values[is_unclear].iloc[0]
        raise AadcacheError(
            f"'{request.truth}' has {word}, which no model predicts.\n"
            f"If it is a class, give {recode_flags(request.truth, {word: word})}\n"
            f"If it stands for a missing value, give {recode_flags(request.truth, {word: ''})}"
        )


def _predicted_answers(
    table: pd.DataFrame,
    truth: pd.Series,
    scores: dict[str, np.ndarray],
    cut: groups.Cut | None,
    request: AuditRequest,
    notes: Notes,
) -> list[Answers]:
    """One for each column of predictions. A row lacks its answer if it lacks the model's score."""
    classes = truth.cat.categories.tolist()
    # A class such as `none` is still a class where --keep has left out its rows.
    labels = table[request.truth].drop_duplicates()
    labels = labels[~coding.is_missing(labels)]
    said = {text for name in request.predictions for text in table[name].unique()} - {""}
    renames = codings.parse_map(request.renames, said or classes, classes, notes)
    if not request.predictions and any(old != new for old, new in renames.items()):
        raise AadcacheError(
            "--map renames the values of --prediction, and there is none. "
            "Say with --positive which class a high score means."
        )

    answers = []
    for place, name in enumerate(request.predictions):
        is_missing = coding.is_missing(table[name], classes=labels) & ~table[name].isin(renames)
        if scores and not request.scores_are_models:
            is_missing |= np.isnan(scores[request.scores[place]])
        written = table[name].where(truth.notna() & ~is_missing, "")
        meanings = codings.meanings_of(written, classes, cut, renames)
        answers.append(Answers(entry=Entry(label=name), written=[written], meanings=meanings))
    return answers


def _shows_a_trained_subject(
    table: pd.DataFrame, sides: Sides, request: AuditRequest
) -> np.ndarray:
    """Which rows are training rows themselves, or share a person or a file with one."""
    learned_from = sides.training | sides.validation
    shows = sides.training.copy()
    for columns in (list(request.subjects), ["file"] if "file" in table else []):
        names = set(table.loc[learned_from, columns].to_numpy().ravel()) - {""}
        shows |= table[columns].isin(names).any(axis=1).to_numpy()
    return shows


def _describe_units(table: pd.DataFrame, request: AuditRequest, notes: Notes) -> None:
    """Say what counts as a subject, and warn if the rows look like several models' stacked."""
    unit = next(iter(request.subjects), "file" if "file" in table else "row")
    sentence = f"{len(table):,} rows, with intervals by {unit}."
    files = table["file"][table["file"] != ""] if "file" in table else pd.Series([])
    repeated = files.duplicated(keep=False).sum()
    if repeated > len(table) / 2:
        notes.warnings.append(
            "Most files have several rows, and all are scored as one model's. If they come from "
            "several models, seeds or epochs, choose one with --keep."
        )
    if repeated:
        sentence += f" {repeated:,} of them share their file with another, and all count."
    notes.about.insert(0, sentence)
