"""A user's table as a source of predictions: any models' classes or scores, in columns."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from aadcache.analysis.comparison import Comparison, Entry, Notes
from aadcache.analysis.sources import codings, scoring
from aadcache.analysis.sources.scores import ModelColumns, as_models, give_to_models, read_scores
from aadcache.analysis.sources.scoring import Answers, Request
from aadcache.analysis.sources.sides import Sides, find_sides
from aadcache.errors import AadcacheError, listing, one_of
from aadcache.protocol import coding, questions
from aadcache.protocol.coding import recode_flags
from aadcache.protocol.fates import Fate, Masks


def comparison(
    table: pd.DataFrame,
    request: Request,
    target: str,
    attrs: Sequence[str],
    subjects: Sequence[str],
    models: ModelColumns,
    fates: Masks | None = None,
) -> Comparison:
    """`table` has been recoded already. With two `subjects`, its rows are pairs of people.

    `fates` are any that the table itself does not show.
    """
    notes = Notes()
    cuts = {name: request.cuts.get(name) for name in (target, *attrs, request.by) if name}
    _check_roles(target, models, attrs, request.by, subjects)
    request.check_cuts_are_used(cuts)
    sides = find_sides(table, request.keep, attrs, [target, *models.predictions, *models.scores])
    people = table[list(subjects)]
    for name, names in people[sides.audited].items():
        if (names == "").all():
            raise AadcacheError(f"'{name}' is empty in the rows to audit, so it names no subjects.")
        coding.check_subjects(names)
    _check_for_unclear_class(table[sides.kept], target, models.predictions, request)

    # Read every row's labels, and each model's answer.
    rows = scoring.labelled_rows(table, sides.kept, target, cuts, request)
    rows["subject"] = table[subjects[0]] if subjects else ""
    truth, are_pairs = rows[target], len(subjects) == 2
    match = _match_class(people, truth[sides.audited], request) if are_pairs else None
    scores = {name: read_scores(table[name].where(sides.kept, "")) for name in models.scores}
    answers = _predicted_answers(table, truth, models, scores, request, notes)
    if models.scores_are_models:
        # A pair belongs to neither of its people, so a threshold counts each pair by itself.
        whose = pd.Series("", rows.index) if are_pairs else rows["subject"]
        answers += as_models(models, scores, truth, whose, match, sides, request, notes)

    # Test each model against the first, or against the one that the user chose.
    by_label = {one.entry.label: one.entry for one in answers}
    reference = by_label[one_of("model", request.against or answers[0].entry.label, by_label)]
    if request.against and len(by_label) == 1:
        raise AadcacheError("--against needs a second model to compare with the first.")
    for entry in by_label.values():
        entry.references = [] if entry is reference else [reference]
    # The reference is exempt from --require, unless a mix of flags leaves unclear which is first.
    is_mixed = models.predictions and models.scores_are_models
    judged = scoring.to_be_judged(answers, None if is_mixed and not request.against else reference)

    masks = _fates(table, people, sides)
    for fate, mask in (fates or {}).items():
        masks[fate] = masks.get(fate, False) | np.asarray(mask)
    ledger, rows = scoring.account(rows, target, attrs, answers, masks)
    people = people.loc[rows.index]
    partners = people[subjects[1]] if are_pairs else None
    found = scoring.compare(rows, ledger, answers, judged, request, notes, partners=partners)
    if are_pairs:
        _describe_pairs(people, notes)
    else:
        _describe_rows(table.loc[rows.index], subjects, notes)
    if match is not None:
        _read_as_verification(found, people, match, None if scores else request.positive)
    if scores:
        give_to_models(models, scores, found, request)
    return found


def _check_roles(
    target: str, models: ModelColumns, attrs: Sequence[str], by: str | None, subjects: Sequence[str]
) -> None:
    clashes = {
        "the truth and --attr": {target} & {*attrs},
        "the truth and a model": {target} & {*models.predictions, *models.scores},
        "--prediction and --score": {*models.predictions} & {*models.scores},
        "--attr and --by": {*attrs} & {by},
    }
    for roles, names in clashes.items():
        if names:
            raise AadcacheError(f"'{names.pop()}' is given as both {roles}. Name another.")
    if len(subjects) > 2:
        raise AadcacheError(
            "--subject takes one column, or two if the rows are pairs of people, "
            f"not {listing(subjects)}."
        )
    if target in ("file", "subject"):
        raise AadcacheError(
            f"The column '{target}' says who or what a row shows. If it is the truth, rename it."
        )
    for name in (*attrs, by):
        if name in ("file", "subject", *subjects):
            raise AadcacheError(
                f"'{name}' says who or what a row shows, so each of its groups would be one "
                "subject. Give --attr and --by a column of groups. If this is one, rename it."
            )


def _check_for_unclear_class(
    table: pd.DataFrame, target: str, predictions: Sequence[str], request: Request
) -> None:
    """Among words, `None` or `?` may be a class or a missing value. Predicting it settles that."""
    values = pd.Series(table[target].unique(), dtype=object)
    settled = [text for name in predictions for text in table[name].unique()]
    settled += request.recodes.get(target, {}).values()
    is_unclear = coding.is_missing(values, classes=settled) & ~coding.is_missing(values)
    if is_unclear.any() and (~coding.is_missing(values, classes=[])).sum() >= 2:
        word = values[is_unclear].iloc[0]
        raise AadcacheError(
            f"'{target}' has {word}, which no model predicts.\n"
            f"If it is a class, give {recode_flags(target, {word: word})}\n"
            f"If it stands for a missing value, give {recode_flags(target, {word: ''})}"
        )


def _predicted_answers(
    table: pd.DataFrame,
    truth: pd.Series,
    models: ModelColumns,
    scores: dict[str, np.ndarray],
    request: Request,
    notes: Notes,
) -> list[Answers]:
    """One for each column of predictions. A row lacks its answer if it lacks the model's score."""
    classes, cut = truth.cat.categories.tolist(), request.cuts.get(str(truth.name))
    # A class such as `none` is still a class where --keep has left out its rows.
    labels = table[truth.name].drop_duplicates()
    labels = labels[~coding.is_missing(labels)]
    predicted = {text for name in models.predictions for text in table[name].unique()} - {""}
    if models.probabilities is not None:
        predicted |= set(models.probabilities)
    renames = codings.parse_map(request.renames, predicted or classes, classes, notes)
    if not models.predictions and any(old != new for old, new in renames.items()):
        raise AadcacheError(
            "--map renames the values of --prediction, and there is none. "
            "Say with --positive which class a high score means."
        )

    answers = []
    for place, name in enumerate(models.predictions):
        is_missing = coding.is_missing(table[name], classes=labels) & ~table[name].isin(renames)
        if scores and not models.scores_are_models:
            is_missing |= np.isnan(scores[models.scores[place]])
        written = table[name].where(truth.notna() & ~is_missing, "")
        words, probabilities = written, None
        if models.probabilities is not None:
            words = pd.Series(list(models.probabilities), dtype=object, name=name)
            probabilities = models.probabilities.to_numpy()[np.newaxis]
        meanings = codings.meanings_of(words, classes, cut, renames)
        answers.append(Answers(Entry(label=name), [written], meanings, probabilities))
    return answers


def _fates(table: pd.DataFrame, people: pd.DataFrame, sides: Sides) -> dict[Fate, np.ndarray]:
    """For each reason not to score a row, or not to trust its score, the rows it applies to."""
    # An audited row may be a training row itself, or share a person or a file with one.
    is_trained_on = sides.training.copy()
    for names in (people, table.filter(["file"]), table.filter(["sha256"])):
        learned = set(names[sides.training | sides.validation].to_numpy().ravel()) - {""}
        is_trained_on |= names.isin(learned).any(axis=1).to_numpy()
    return {
        Fate.NOT_KEPT: ~sides.kept,
        Fate.TRAINING: ~sides.audited & ~sides.unassigned,
        Fate.NO_SPLIT: sides.unassigned,
        Fate.TRAINED_SUBJECT: is_trained_on,
    }


def _describe_rows(table: pd.DataFrame, subjects: Sequence[str], notes: Notes) -> None:
    """Say what counts as a subject, and warn if the rows look like several models' stacked."""
    unit = next(iter(subjects), "file" if "file" in table else "row")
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


def _describe_pairs(people: pd.DataFrame, notes: Notes) -> None:
    names = set(people.to_numpy().ravel()) - {""}
    if unnamed := (people == "").any(axis=1).sum():
        notes.warnings.append(
            f"{unnamed:,} pairs lack a subject, who is taken to be in no other pair. "
            "If such people repeat, the intervals are too narrow."
        )
    notes.about.insert(
        0,
        f"{len(people):,} pairs of {len(names):,} people, with intervals that allow for both "
        f"people of a pair ({' and '.join(people)}).",
    )


def _match_class(people: pd.DataFrame, truth: pd.Series, request: Request) -> str | None:
    """Of the two classes of pairs, the one that means "the same person". None for other tasks."""
    if truth.nunique() != 2:
        return None
    first, second = (people.loc[truth.index, name] for name in people)
    of_genuine_pairs = truth[(first == second) & (first != "")].dropna()
    if len(of_genuine_pairs):
        return str(of_genuine_pairs.mode().iloc[0])
    if questions.is_confirmed(str(truth.name), request.recodes):
        return None
    raise AadcacheError(
        f"No pair has one name in both '{first.name}' and '{second.name}', although some pairs "
        "must be genuine. So these columns seem to name photos, and not people. Give --subject "
        "two columns in which each person has one name.\n"
        f"If no class means the same person, as for kinship, give {questions.confirming(truth)}"
    )


def _read_as_verification(
    comparison: Comparison, people: pd.DataFrame, match: str, positive: str | int | None
) -> None:
    """A match is the positive class, so `positive` may only name that."""
    main, target = comparison.main, comparison.target
    place = main.classes.index(match)
    if positive is not None and comparison.positive != place:
        raise AadcacheError(f"For pairs, the positive class is {match}. Leave out --positive.")
    comparison.positive, comparison.is_verification = place, True
    first, second = (people[name] for name in people)
    is_named = (first != "") & (second != "")
    if contradictions := (is_named & ((first == second) != (main.truth == place))).sum():
        comparison.notes.warnings.append(
            f"In {contradictions:,} pairs, '{target}' and the two subjects disagree on whether "
            f"they are the same person. The figures follow '{target}'."
        )
    comparison.notes.about.append(
        f"The class {match} is a match. So the false-match rate (FMR) is the share of false "
        f"positives: errors on the class {main.classes[1 - place]}. The false-non-match rate "
        f"(FNMR) is the share of false negatives: errors on the class {match}."
    )
