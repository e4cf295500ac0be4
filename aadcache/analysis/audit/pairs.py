"""Audits whose rows are pairs of people, as in face verification."""

import pandas as pd

from aadcache.analysis.audit.request import AuditRequest
from aadcache.analysis.comparison import Comparison, Notes
from aadcache.errors import AadcacheError
from aadcache.protocol import questions


def read_as_pairs(comparison: Comparison, rows: pd.DataFrame, request: AuditRequest) -> None:
    """Describe the pairs. Of two classes, make the one that means "the same person" positive."""
    first, second = (rows[name] for name in request.subjects)
    _describe(first, second, comparison.notes)
    main, truth = comparison.main, comparison.rows[comparison.target]
    if main.rows.any(axis=0).sum() != 2:
        return

    named = ((first != "") & (second != "")).to_numpy()
    is_genuine, class_of_row = (first == second).to_numpy()[named], main.truth[named]
    if not is_genuine.any():
        if questions.is_confirmed(comparison.target, request.recodes):
            return
        raise AadcacheError(
            f"No pair has one name in both '{first.name}' and '{second.name}', although some pairs "
            "must be genuine. So these columns seem to name photos, and not people. Give --subject "
            "two columns in which each person has one name.\n"
            f"If no class means the same person, as for kinship, give {questions.confirming(truth)}"
        )

    match = round(class_of_row[is_genuine].mean())  # the class of most genuine pairs
    comparison.positive, comparison.is_verification = match, True
    if contradictions := ((class_of_row == match) != is_genuine).sum():
        comparison.notes.warnings.append(
            f"In {contradictions:,} pairs, '{truth.name}' and the two subjects disagree on whether "
            f"they are the same person. The figures follow '{truth.name}'."
        )
    comparison.notes.about.append(
        f"The class {main.classes[match]} is a match. So the false-match rate (FMR) is the share "
        f"of false positives: errors on the class {main.classes[1 - match]}. The false-non-match "
        f"rate (FNMR) is the share of false negatives: errors on the class {main.classes[match]}."
    )


def _describe(first: pd.Series, second: pd.Series, notes: Notes) -> None:
    people = (set(first) | set(second)) - {""}
    if unnamed := ((first == "") | (second == "")).sum():
        notes.warnings.append(
            f"{unnamed:,} pairs lack a subject, who is taken to be in no other pair. "
            "If such people repeat, the intervals are too narrow."
        )
    notes.about.insert(
        0,
        f"{len(first):,} pairs of {len(people):,} people, with intervals that allow for both "
        f"people of a pair ({first.name} and {second.name}).",
    )
