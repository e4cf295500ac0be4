"""Audits whose rows are pairs of people, as in face verification."""

import pandas as pd

from aadcache.analysis.audit.notes import Notes


def describe_pairs(first: pd.Series, second: pd.Series, notes: Notes) -> str:
    """Say how many pairs and people there are, and warn where a person cannot be followed."""
    people = (set(first) | set(second)) - {""}
    unnamed = ((first == "") | (second == "")).sum()
    if unnamed:
        notes.warnings.append(
            f"{unnamed:,} pairs lack a subject, who is taken to be in no other pair. "
            "If such people repeat, the intervals are too narrow."
        )
    if people.isdisjoint(set(first) & set(second)):
        notes.warnings.append(
            f"No name is in both '{first.name}' and '{second.name}'. If a person is in both under "
            "different names, the intervals are too narrow. Give each person one name."
        )
    return (
        f"{len(first):,} pairs of {len(people):,} people, with intervals that allow for both "
        f"people of a pair ({first.name} and {second.name})."
    )


def match_class(first: pd.Series, second: pd.Series, truth: pd.Series, notes: Notes) -> int | None:
    """Of two classes, the one that means "the same person". None if the task is another one."""
    named = ((first != "") & (second != "")).to_numpy()
    is_genuine = (first == second).to_numpy()[named]
    classes, class_of_row = truth.cat.categories, truth.cat.codes.to_numpy()[named]
    if len(classes) != 2 or not is_genuine.any():
        return None
    match = round(class_of_row[is_genuine].mean())  # the class of most genuine pairs

    contradictions = ((class_of_row == match) != is_genuine).sum()
    if contradictions:
        notes.warnings.append(
            f"In {contradictions:,} pairs, '{truth.name}' and the two subjects disagree on whether "
            f"they are the same person. The figures follow '{truth.name}'."
        )
    notes.about.append(
        f"The class {classes[match]} is a match. So the false-match rate (FMR) is the share of "
        f"false positives: errors on the class {classes[1 - match]}. The false-non-match rate "
        f"(FNMR) is the share of false negatives: errors on the class {classes[match]}."
    )
    return match
