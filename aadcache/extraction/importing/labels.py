"""Pairing features with labels: on `file` or `id` where both have it, and else by order.

1. Pair the rows. The `key` is the column that they are joined on, or None.
2. Refuse a label among the features, and any other column of both tables that disagrees.
3. Unless distinct files settled the pairs, refuse signs that the two orders differ.
4. Fill gaps in the labels' `file`, `subject` and `split` from the features.

Throughout, `ours` comes from the features, and `theirs` from the labels.
"""

from collections import Counter

import numpy as np
import pandas as pd

from aadcache import datasets, tables
from aadcache.datasets.table import check_manifest
from aadcache.errors import AadcacheError, listing
from aadcache.extraction.importing.features import Features, normalised
from aadcache.extraction.importing.row_names import check_same_index, check_same_order, comparable
from aadcache.progress import log
from aadcache.protocol.coding import SIDE_WORDS


def labels_for(
    features: Features, source: tables.Table, dataset: str, rename: dict[str, str | None]
) -> pd.DataFrame:
    """A row of labels for each row of features, in the features' order, with `file` first."""
    try:
        labels = datasets.labels_for_import(dataset, source, rename)
    except AadcacheError:
        if normalised(rename["file"] or "") not in features.other_columns:
            raise
        # Only the features have the column that --path-column names.
        labels = datasets.labels_for_import(dataset, source, rename | {"file": None})

    headings = {normalised(heading): heading for heading in labels.columns}
    shared = [name for name in features.other_columns if name in headings]
    key = next((name for name in ("file", "id") if name in shared), None)
    if key:
        order = _join(features.text(key), labels[headings[key]].tolist(), key)
        labels = labels.iloc[order].reset_index(drop=True)
        shared.remove(key)
    elif len(labels) != len(features.values):
        raise AadcacheError(
            f"There are {len(features.values):,} rows of features but {len(labels):,} rows of "
            "labels. They must match, row for row."
        )
    _check_no_labels_as_features(features, labels)
    for name in shared:
        _check_agreement(pd.Series(features.text(name)), labels[headings[name]], name)
    # Distinct files settle the pairs. An `id` may only count each table's own rows.
    labels_index = source.index if isinstance(source, pd.DataFrame) else None
    if key != "file" or not labels["file"].is_unique:
        check_same_order(features, labels, labels_index, key)
    if not key and features.index is not None and labels_index is not None:
        check_same_index(features.index, labels_index)
    return _completed(labels, features)


def _completed(labels: pd.DataFrame, features: Features) -> pd.DataFrame:
    """The labels, with the features' `file`, `subject` and `split` wherever they have none."""
    for name in ("subject", "split"):
        given = labels.get(name, pd.Series("", index=labels.index))
        if name in features.other_columns and (given == "").any():
            own = check_manifest(pd.DataFrame({name: features.text(name)}, dtype=object))
            labels = labels.assign(**{name: own[name].where(given == "", given)})
            log.info(f"The features' `{name}` is used where the labels have none.")

    files = pd.Series(features.files(), dtype=object)
    if "file" in labels:
        files = labels["file"].where(labels["file"] != "", files)
    labels = labels.drop(columns="file", errors="ignore")
    labels.insert(0, "file", files)
    return labels


def _join(in_features: list[str], in_labels: list[str], key: str) -> list[int]:
    """For each row of features, the row of the labels that has its name."""
    ours, theirs = comparable(in_features, in_labels)
    if ours == theirs:
        return list(range(len(ours)))  # names may then repeat, as for two faces in one photo

    problems = _unpaired("features", in_features, ours, theirs)
    problems += _unpaired("labels", in_labels, theirs, ours)
    if problems:
        raise AadcacheError(
            f"The features ({len(ours):,} rows) and the labels ({len(theirs):,} rows) do not pair "
            f"up on `{key}`. {' '.join(problems)} Each name must be in both once, or else both "
            "must list the names in one order."
        )
    log.info(f"The features were joined to the labels on `{key}`.")
    position = {name: row for row, name in enumerate(theirs)}
    return [position[name] for name in ours]


def _unpaired(side: str, as_written: list[str], names: list[str], others: list[str]) -> list[str]:
    """Sentences on the names of one side that the other lacks, and on those that repeat."""
    shown = {name: text or "(empty)" for name, text in zip(names, as_written, strict=True)}
    known = set(others)
    found = {
        "Only": [shown[name] for name in shown if name not in known],
        "Repeated": [shown[name] for name, count in Counter(names).items() if count > 1],
    }
    return [f"{how} in the {side}: {listing(some, 5)}." for how, some in found.items() if some]


def _check_no_labels_as_features(features: Features, labels: pd.DataFrame) -> None:
    """A column of both tables may be a target that would leak, or a true feature such as age."""
    headings = set(map(normalised, labels.columns))
    subjects = pd.to_numeric(labels.get("subject", pd.Series()), errors="coerce")
    subject_numbers = subjects.to_numpy(np.float32)  # finds a subject column under any name
    # `assumed_columns` names a DataFrame's feature columns. It is empty if the user picked them.
    found = [
        name
        for name, values in zip(features.assumed_columns, features.values.T, strict=False)
        if normalised(name) in headings or np.array_equal(values, subject_numbers)
    ]
    if found:
        raise AadcacheError(
            f"These columns are in both the features and the labels: {listing(found)}. A label "
            "among the features would leak into the model. Drop each from the features, or "
            "rename or drop it in the labels if it really is a feature."
        )


def _check_agreement(in_features: pd.Series, in_labels: pd.Series, name: str) -> None:
    """An empty cell agrees with anything, and so do other words for the same classes."""
    filled = (in_features != "") & (in_labels != "")
    ours, theirs = in_features[filled].str.casefold(), in_labels[filled].str.casefold()
    if name == "split":  # the labels' sides are spelled train, val and test already
        ours = ours.replace(SIDE_WORDS)
    pairs = set(zip(ours, theirs, strict=True))
    one_to_one = len(pairs) == ours.nunique() == theirs.nunique()
    values_repeat = len(pairs) <= len(ours) / 2  # any two columns of unique values are one to one
    if one_to_one and values_repeat and set(ours) != set(theirs):
        return  # such as 1 and 0 for yes and no

    our_numbers = pd.to_numeric(ours, errors="coerce").to_numpy(float)
    their_numbers = pd.to_numeric(theirs, errors="coerce").to_numpy(float)
    # Fractions may have been rounded on their way into a file. Whole numbers must be equal.
    tolerance = np.where(our_numbers == np.round(our_numbers), 0, 1e-4)
    same = (ours == theirs) | np.isclose(our_numbers, their_numbers, rtol=tolerance)
    if rows := ours.index[~same].tolist():
        raise AadcacheError(
            f"The features and the labels disagree on `{name}` in {len(rows):,} rows: "
            f"{listing(rows, 5)} (counting from 0). The first has '{in_features[rows[0]]}' "
            f"against '{in_labels[rows[0]]}'. If the rows are in another order, give both "
            "tables a `file` or `id` column, or name theirs with --path-column. Otherwise drop "
            "the wrong column."
        )
