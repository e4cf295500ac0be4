"""Checking the columns that a table of features and a table of labels both have."""

import numpy as np
import pandas as pd

from aadcache.datasets.table import check_manifest
from aadcache.errors import AadcacheError, listing
from aadcache.extraction.features import Features, cells_as_text
from aadcache.progress import log
from aadcache.protocol.coding import SIDE_WORDS


def shared_columns(features: Features, labels: pd.DataFrame) -> list[tuple[str, str]]:
    """The columns that both tables have, except `file`: (name in features, name in labels)."""
    columns = {_normalised_name(name): name for name in labels.columns if name != "file"}
    return [
        (feature_column, columns[_normalised_name(feature_column)])
        for feature_column in features.other_columns
        if _normalised_name(feature_column) in columns
    ]


def check_no_labels_as_features(features: Features, labels: pd.DataFrame) -> None:
    """A column of both tables may be a target that would leak, or a true feature such as age."""
    label_names = set(map(_normalised_name, labels.columns))
    subjects = pd.to_numeric(labels.get("subject", pd.Series()), errors="coerce")
    subject_numbers = subjects.to_numpy(np.float32)  # finds a subject column under any name
    found = [
        name
        for name, position in features.assumed_columns.items()
        if _normalised_name(name) in label_names
        or np.array_equal(features.values[:, position], subject_numbers)
    ]
    if found:
        raise AadcacheError(
            f"These columns are in both the features and the labels: {listing(found)}. A label "
            "among the features would leak into the model. Drop each from the features, or "
            "rename or drop it in the labels if it really is a feature."
        )


def check_agreement(features: Features, labels: pd.DataFrame, joined_on: str | None) -> None:
    """`labels` is in the features' order. An empty cell agrees with anything."""
    for feature_column, column in shared_columns(features, labels):
        if column == joined_on:
            continue
        in_features = pd.Series(cells_as_text(features.other_columns[feature_column]))
        in_labels = labels[column]
        filled = (in_features != "") & (in_labels != "")
        rows = _rows_that_differ(
            in_features[filled].str.casefold(), in_labels[filled].str.casefold(), column
        )
        if rows:
            raise AadcacheError(
                f"The features and the labels disagree on `{column}` in {len(rows):,} rows: "
                f"{listing(rows, 5)} (counting from 0). The first has '{in_features[rows[0]]}' "
                f"against '{in_labels[rows[0]]}'. If the rows are in another order, give both "
                "tables a `file` or `id` column. Otherwise drop the wrong column."
            )


def with_subject_and_split(features: Features, labels: pd.DataFrame) -> pd.DataFrame:
    """The labels, with the features' `subject` and `split` wherever they have none."""
    for feature_column, cells in features.other_columns.items():
        column = _normalised_name(feature_column)
        if column not in ("subject", "split"):
            continue
        given = labels.get(column, pd.Series("", index=labels.index))
        if (given == "").any():
            in_features = pd.DataFrame({column: cells_as_text(cells)}, dtype=object)
            filled = check_manifest(in_features)[column].where(given == "", given)
            labels = labels.assign(**{column: filled})
            log.info(f"The features' `{feature_column}` is used where the labels have none.")
    return labels


def _normalised_name(name: str) -> str:
    return name.strip().casefold()


def _rows_that_differ(in_features: pd.Series, in_labels: pd.Series, column: str) -> list[int]:
    if column == "split":
        in_features = in_features.replace(SIDE_WORDS)
    if _is_recoding(in_features, in_labels):
        return []
    feature_numbers = pd.to_numeric(in_features, errors="coerce").to_numpy(float)
    label_numbers = pd.to_numeric(in_labels, errors="coerce").to_numpy(float)
    # Fractions may have been rounded on their way into a file. Whole numbers must be equal.
    tolerance = np.where(feature_numbers == np.round(feature_numbers), 0, 1e-4)
    same = (in_features == in_labels) | np.isclose(feature_numbers, label_numbers, rtol=tolerance)
    return in_features.index[~same].tolist()


def _is_recoding(in_features: pd.Series, in_labels: pd.Series) -> bool:
    """Whether the columns have other words for the same classes, such as 1 and 0 for yes and no."""
    feature_words, label_words = set(in_features), set(in_labels)
    pairs = set(zip(in_features, in_labels, strict=True))
    one_to_one = len(pairs) == len(feature_words) == len(label_words)
    return one_to_one and feature_words != label_words and len(pairs) <= len(in_features) / 2
