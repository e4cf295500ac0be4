"""Audits whose rows are pairs of people, as in face verification."""

import pandas as pd

from aadcache.analysis.audit.request import AuditRequest
from aadcache.analysis.comparison import Comparison, Notes
from aadcache.errors import AadcacheError
from aadcache.protocol import questions


def match_class(table: pd.DataFrame, truth: pd.Series, request: AuditRequest) -> str | None:
    """Of the two classes in `truth`, the one that means "the same person". None for other tasks."""
    if not request.rows_are_pairs or truth.nunique() != 2:
        return None
    first, second = (table.loc[truth.index, name] for name in request.subjects)
    of_genuine_pairs = truth[(first == second) & (first != "")].dropna()
    if len(of_genuine_pairs):
        return str(of_genuine_pairs.mode().iloc[0])
    if questions.is_confirmed(request.truth, request.recodes):
        return None
    raise AadcacheError(
        f"No pair has one name in both '{first.name}' and '{second.name}', although some pairs "
        "must be genuine. So these columns seem to name photos, and not people. Give --subject "
        "two columns in which each person has one name.\n"
        f"If no class means the same person, as for kinship, give {questions.confirming(truth)}"
    )


def read_as_pairs(
    comparison: Comparison, people: pd.DataFrame, match_name: str | None, request: AuditRequest
) -> None:
    """Describe the scored pairs, whose two names are in `people`. A match is the positive class."""
    first, second = (people[name] for name in people)
    _describe(first, second, comparison.notes)
    if match_name is None:
        return
    main, target = comparison.main, comparison.target
    match = main.classes.index(match_name)
    if request.positive is not None and not request.scores and comparison.positive != match:
        raise AadcacheError(f"For pairs, the positive class is {match_name}. Leave out --positive.")
    comparison.positive, comparison.is_verification = match, True
    is_named = (first != "") & (second != "")
    if contradictions := (is_named & ((first == second) != (main.truth == match))).sum():
        comparison.notes.warnings.append(
            f"In {contradictions:,} pairs, '{target}' and the two subjects disagree on whether "
            f"they are the same person. The figures follow '{target}'."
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
