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
from aadcache.tables.cells import is_file_name


def labels_for(features: Features, labels: pd.DataFrame) -> pd.DataFrame:
    """A row of labels for each row of features, in the features' order, with `file` first."""
    column = None
    if shared := _shared_names(features, labels):
        feature_column, column = shared
        feature_names, label_names = _names_to_join(features, labels, feature_column, column)
        order = _positions(feature_names, label_names, feature_column, column)
        if order != list(range(len(order))):
            log.info(f"The features' `{feature_column}` was joined to the labels' `{column}`.")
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
    for feature_column, column in shared_columns(features, labels):
        ids = cells_as_text(features.other_columns[feature_column])
        if all(map(_is_integer, ids)) and len(set(ids)) == len(ids):
            return feature_column, column
    for feature_column, names in features.row_names.items():
        # Numbers could meet those of another column by chance, so they need a column of their name.
        numeric = all(name.isdigit() for name in names)
        for column in labels:
            cells = labels[column]
            if numeric and column.casefold() != feature_column.casefold():
                continue
            if cells.nunique() <= len(cells) / 2:
                continue  # its values repeat, so it holds labels rather than names
            in_features, in_labels = _comparable(names, cells.tolist())
            if len(set(in_features) & set(in_labels)) > min(len(in_features), len(in_labels)) / 2:
                return feature_column, column
    return None


def _is_integer(text: str) -> bool:
    return text.removeprefix("-").isdecimal()


def _names_to_join(
    features: Features, labels: pd.DataFrame, feature_column: str, column: str
) -> tuple[list[str], list[str]]:
    """The features' names and the labels'. Against a column of integers, `007` is 7."""
    in_labels = labels[column].tolist()
    if feature_column in features.row_names:
        return features.row_names[feature_column], in_labels
    in_features = cells_as_text(features.other_columns[feature_column])
    return in_features, [str(int(cell)) if _is_integer(cell) else cell for cell in in_labels]


def _positions(
    names: Sequence[str], cells: Sequence[str], feature_column: str, column: str
) -> list[int]:
    """For each row of features, the row of the labels that has its name."""
    in_features, in_labels = _comparable(names, cells)
    if in_features == in_labels:
        return list(range(len(in_features)))  # names may then repeat, as for two faces in one photo

    problems = []
    feature_counts, label_counts = Counter(in_features), Counter(in_labels)
    for problem, found in [
        ("Only in the features", [name for name in feature_counts if name not in label_counts]),
        ("Only in the labels", [name for name in label_counts if name not in feature_counts]),
        ("Repeated in the features", [name for name, count in feature_counts.items() if count > 1]),
        ("Repeated in the labels", [name for name, count in label_counts.items() if count > 1]),
    ]:
        if found:
            shown = listing([name or "(empty)" for name in found], 5)
            problems.append(f"{problem}: {shown}.")
    if problems:
        raise AadcacheError(
            f"The features' `{feature_column}` ({len(in_features):,} rows) and the labels' "
            f"`{column}` ({len(in_labels):,} rows) do not pair up. {' '.join(problems)} "
            "Each name must be in both once, or else both must list the names in one order."
        )
    position = {name: row for row, name in enumerate(in_labels)}
    return [position[name] for name in in_features]


def _comparable(
    in_features: Sequence[str], in_labels: Sequence[str]
) -> tuple[list[str], list[str]]:
    """Both lists of paths, without the leading folders or the extensions that only one has."""
    if set(in_features) == set(in_labels):
        return list(in_features), list(in_labels)
    sides = [_normalised(in_features), _normalised(in_labels)]
    depth = min(_greatest_depth(paths) for paths in sides)
    features, labels = (_last_parts(paths, depth) for paths in sides)

    # An id such as cat.12 only seems to have an extension, so see which reading pairs most names.
    readings = [(features, labels), (_stems(features), labels), (features, _stems(labels))]
    if all(map(is_file_name, features + labels)):  # x.JPG may have been saved again as x.png
        readings.append((_stems(features), _stems(labels)))
    return max(readings, key=lambda reading: len(set(reading[0]) & set(reading[1])))


def _last_parts(paths: Sequence[str], depth: int) -> list[str]:
    return ["/".join(path.split("/")[-depth:]) for path in paths]


def _stems(paths: Sequence[str]) -> list[str]:
    return [posixpath.splitext(path)[0] for path in paths]


def _normalised(paths: Sequence[str]) -> list[str]:
    return [posixpath.normpath(path.replace("\\", "/")) if path else "" for path in paths]


def _greatest_depth(paths: Sequence[str]) -> int:
    return max(path.count("/") for path in paths) + 1
