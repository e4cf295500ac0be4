"""Pairing rows of features with rows of labels: by name where both have names, else in order."""

import posixpath
from collections import Counter
from collections.abc import Sequence

import pandas as pd

from aadcache.errors import AadcacheError, listing
from aadcache.extraction.features import Features, cells_as_text
from aadcache.extraction.overlap import (
    check_agreement,
    check_no_labels_as_features,
    shared_columns,
    with_subject_and_split,
)
from aadcache.progress import log


def labels_for(features: Features, labels: pd.DataFrame) -> pd.DataFrame:
    """A row of labels for each row of features, in the features' order, with `file` first."""
    column = None
    if shared := _shared_names(features, labels):
        own, column = shared
        order = _positions(*_names_to_join(features, labels, own, column), own, column)
        if order != list(range(len(order))):
            log.info(f"The features' `{own}` was joined to the labels' `{column}`.")
        labels = labels.iloc[order].reset_index(drop=True)
    elif len(labels) != len(features.values):
        raise AadcacheError(
            f"There are {len(features.values):,} rows of features but {len(labels):,} rows of "
            "labels. They must match, row for row."
        )
    check_no_labels_as_features(features, labels)
    check_agreement(features, labels, joined_on=column)
    labels = with_subject_and_split(features, labels)

    files = pd.Series(features.files(), dtype=object)
    if "file" in labels:
        files = labels["file"].where(labels["file"] != "", files)
    labels = labels.drop(columns="file", errors="ignore")
    labels.insert(0, "file", files)
    return labels


def _shared_names(features: Features, labels: pd.DataFrame) -> tuple[str, str] | None:
    """Which of the features' row names, and which column of the labels, name the same rows."""
    if "file" in features.row_names and "file" in labels:
        return "file", "file"
    for own, column in shared_columns(features, labels):
        ids = cells_as_text(features.other_columns[own])
        if all(map(_is_integer, ids)) and len(set(ids)) == len(ids):
            return own, column
    for own, names in features.row_names.items():
        # Numbers could meet those of another column by chance, so they need a column of their name.
        numeric = all(name.isdigit() for name in names)
        for column in labels:
            cells = labels[column]
            if numeric and column.casefold() != own.casefold():
                continue
            if cells.nunique() <= len(cells) / 2:
                continue  # a label, and not a name
            ours, theirs = _comparable(names, cells.tolist())
            if len(set(ours) & set(theirs)) > min(len(ours), len(theirs)) / 2:
                return own, column
    return None


def _is_integer(text: str) -> bool:
    return text.removeprefix("-").isdecimal()


def _names_to_join(
    features: Features, labels: pd.DataFrame, own: str, column: str
) -> tuple[list[str], list[str]]:
    """The features' names and the labels'. Against a column of integers, `007` is 7."""
    theirs = labels[column].tolist()
    if own in features.row_names:
        return features.row_names[own], theirs
    ours = cells_as_text(features.other_columns[own])
    return ours, [str(int(cell)) if _is_integer(cell) else cell for cell in theirs]


def _positions(names: Sequence[str], cells: Sequence[str], own: str, column: str) -> list[int]:
    """For each row of features, the row of the labels that has its name."""
    ours, theirs = _comparable(names, cells)
    if ours == theirs:
        return list(range(len(ours)))  # names may then repeat, as for two faces in one photo

    problems = []
    our_counts, their_counts = Counter(ours), Counter(theirs)
    for problem, found in [
        ("Only in the features", [name for name in our_counts if name not in their_counts]),
        ("Only in the labels", [name for name in their_counts if name not in our_counts]),
        ("Repeated in the features", [name for name, n in our_counts.items() if n > 1]),
        ("Repeated in the labels", [name for name, n in their_counts.items() if n > 1]),
    ]:
        if found:
            shown = listing([name or "(empty)" for name in found], 5)
            problems.append(f"{problem}: {shown}.")
    if problems:
        raise AadcacheError(
            f"The features' `{own}` ({len(ours):,} rows) and the labels' `{column}` "
            f"({len(theirs):,} rows) do not pair up. {' '.join(problems)} "
            "Each name must be in both once, or else both must list the names in one order."
        )
    position = {name: row for row, name in enumerate(theirs)}
    return [position[name] for name in ours]


def _comparable(ours: Sequence[str], theirs: Sequence[str]) -> tuple[list[str], list[str]]:
    """Both lists of paths, without the leading folders or the extensions that only one has."""
    if set(ours) == set(theirs):
        return list(ours), list(theirs)
    sides = [
        [posixpath.normpath(p.replace("\\", "/")) if p else "" for p in side]
        for side in (ours, theirs)
    ]
    depth = min(max(path.count("/") for path in side) for side in sides) + 1
    extensions = all(any(posixpath.splitext(path)[1] for path in side) for side in sides)

    def shortened(path: str) -> str:
        path = "/".join(path.split("/")[-depth:])
        return path if extensions else posixpath.splitext(path)[0]

    return list(map(shortened, sides[0])), list(map(shortened, sides[1]))
