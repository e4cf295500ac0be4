"""Pairing features with labels: on `file` or `id` where both have it, and else by order.

Whatever else both tables say about a row must then agree.
"""

import re
from collections import Counter

import numpy as np
import pandas as pd

from aadcache import datasets, tables
from aadcache.datasets.table import check_manifest
from aadcache.errors import AadcacheError, listing
from aadcache.extraction.importing.features import Features, normalised
from aadcache.progress import log
from aadcache.protocol.coding import SIDE_WORDS

_EXTENSIONS = re.compile(r"(\.[A-Za-z]\w{1,3})+$")  # an id such as cat.12 has none


def read_labels(
    features: Features, source: tables.Table, dataset: str, rename: dict[str, str | None]
) -> pd.DataFrame:
    """The column of paths that `rename` names may be in the features, the labels or both."""
    try:
        return datasets.read_labels(dataset, source, rename)
    except AadcacheError:
        if normalised(rename["file"] or "") not in features.other_columns:
            raise
    return datasets.read_labels(dataset, source, rename | {"file": None})


def labels_for(features: Features, labels: pd.DataFrame) -> pd.DataFrame:
    """A row of labels for each row of features, in the features' order, with `file` first."""
    headings = {normalised(heading): heading for heading in labels.columns}
    shared = [name for name in features.other_columns if name in headings]
    key = next((name for name in ("file", "id") if name in shared), None)
    if key:
        order = _join(features.text(key), labels[headings[key]].tolist(), key)
        labels = labels.iloc[order].reset_index(drop=True)
        shared.remove(key)
    else:
        _check_same_order(features, labels)
    _check_no_labels_as_features(features, labels)
    for name in shared:
        _check_agreement(pd.Series(features.text(name)), labels[headings[name]], name)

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
    ours, theirs = _comparable(in_features, in_labels)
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


def _comparable(first: list[str], second: list[str]) -> tuple[list[str], list[str]]:
    """Both lists of names in one spelling, without the leading folders that only one has."""
    if set(first) == set(second):
        return first, second
    first_parts, second_parts = list(map(_parts, first)), list(map(_parts, second))
    depth = min(max(map(len, first_parts)), max(map(len, second_parts)))
    first = ["/".join(parts[-depth:]) for parts in first_parts]
    second = ["/".join(parts[-depth:]) for parts in second_parts]
    if set(first) == set(second):
        return first, second
    return list(map(_stem, first)), list(map(_stem, second))


def _parts(path: str) -> list[str]:
    return [part for part in path.replace("\\", "/").split("/") if part not in ("", ".")]


def _stem(name: str) -> str:
    """`x.JPG` may have been saved again as `x.png`, and a column of integers has 7 for `007`."""
    stem = _EXTENSIONS.sub("", name)
    return (stem.lstrip("0") or "0") if stem.isdecimal() else stem


def _check_same_order(features: Features, labels: pd.DataFrame) -> None:
    """Refuse tables of two lengths, or that name the same rows in two orders under any heading."""
    rows = len(features.values)
    if len(labels) != rows:
        raise AadcacheError(
            f"There are {rows:,} rows of features but {len(labels):,} rows of labels. "
            "They must match, row for row."
        )
    out_of_order = []
    for name, cells in features.text_columns().items():
        if all(map(str.isdecimal, cells)):
            continue  # numbers could meet those of another column by chance
        for heading in labels.columns[labels.nunique() > rows / 2]:
            ours, theirs = _comparable(cells, labels[heading].tolist())
            if ours == theirs:
                return
            if len(set(ours) & set(theirs)) > rows / 2:
                out_of_order.append(f"the features' `{name}` and the labels' `{heading}`")
    if out_of_order:
        raise AadcacheError(
            f"The same names are in {out_of_order[0]}, but not row for row. To join on them, "
            "call both `file`, or call one `file` and give the other's heading to --path-column."
        )


def _check_no_labels_as_features(features: Features, labels: pd.DataFrame) -> None:
    """A column of both tables may be a target that would leak, or a true feature such as age."""
    headings = set(map(normalised, labels.columns))
    subjects = pd.to_numeric(labels.get("subject", pd.Series()), errors="coerce")
    subject_numbers = subjects.to_numpy(np.float32)  # finds a subject column under any name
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
    if name == "split":
        ours = ours.replace(SIDE_WORDS)
    pairs = set(zip(ours, theirs, strict=True))
    one_to_one = len(pairs) == ours.nunique() == theirs.nunique()
    if one_to_one and set(ours) != set(theirs) and len(pairs) <= len(ours) / 2:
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
            "tables a `file` or `id` column. Otherwise drop the wrong column."
        )
