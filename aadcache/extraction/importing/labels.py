"""Pairing features with labels: on `file` or `id` where both have it, and else by order.

1. Pair the rows. The `key` is the column that they are joined on, or None.
2. Refuse a label among the features, and any other column of both tables that disagrees.
3. Unless distinct files settled the pairs, refuse signs that the two orders differ.
4. Fill gaps in the labels' `file`, `subject` and `split` from the features.

Throughout, `ours` comes from the features, and `theirs` from the labels.
"""

import itertools
import os
import re
from collections import Counter
from typing import Any

import numpy as np
import pandas as pd

from aadcache import datasets, tables
from aadcache.datasets.table import check_manifest
from aadcache.errors import AadcacheError, listing
from aadcache.extraction.importing.features import Features, cells_as_text, normalised
from aadcache.progress import log
from aadcache.protocol.coding import SIDE_WORDS

_EXTENSION = r"\.[A-Za-z]\w{1,3}"  # an id such as cat.12 has none
_LAST_EXTENSION = re.compile(f"{_EXTENSION}$")
_ALL_EXTENSIONS = re.compile(f"({_EXTENSION})+$")
_NEARLY_ALL = 0.9
_FRACTION = re.compile(r"-?\d+\.\d+(e-?\d+)?")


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
        _check_same_order(features, labels, labels_index, key)
    if not key and features.index is not None and labels_index is not None:
        _check_same_index(features.index, labels_index)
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
    """Both lists of names, in the spellings that pair the most of them."""
    if set(first) == set(second):
        return first, second
    first_parts, second_parts = list(map(_parts, first)), list(map(_parts, second))
    # Keep as many folders as the shallower list has: `/data/a/1.jpg` then pairs with `a/1.jpg`.
    depth = min(max(map(len, first_parts)), max(map(len, second_parts)))
    first = _if_as_distinct(["/".join(parts[-depth:]) for parts in first_parts], first)
    second = _if_as_distinct(["/".join(parts[-depth:]) for parts in second_parts], second)
    if set(first) == set(second):
        return first, second
    readings = itertools.product(_spellings(first), _spellings(second))
    return max(readings, key=lambda reading: len(set(reading[0]).intersection(reading[1])))


def _spellings(names: list[str]) -> list[list[str]]:
    """`x.JPG` may have been saved again as `x.png`, and a column of integers has 7 for `007`."""
    spellings = [names]
    for extension in (_LAST_EXTENSION, _ALL_EXTENSIONS):
        stems = [extension.sub("", name) for name in names]
        stems = [(stem.lstrip("0") or "0") if stem.isdecimal() else stem for stem in stems]
        if stems not in spellings:
            spellings.append(_if_as_distinct(stems, names))
    return spellings


def _if_as_distinct(shorter: list[str], names: list[str]) -> list[str]:
    """`shorter`, unless it makes two names alike: those would seem to agree in any order."""
    return shorter if len(set(shorter)) == len(set(names)) else names


def _parts(path: str) -> list[str]:
    return [part for part in path.replace("\\", "/").split("/") if part not in ("", ".")]


def _check_same_index(in_features: pd.Index, in_labels: pd.Index) -> None:
    """pandas would pair such rows by their index, and scikit-learn by their order."""
    if not in_features.equals(in_labels) and set(in_features) == set(in_labels):
        raise AadcacheError(
            "The features and the labels have the same index, but in two orders. To join on it, "
            "call `rename_axis('id')` on both. To pair the rows as they stand, call "
            "`reset_index(drop=True)` on both."
        )


def _check_same_order(
    features: Features, labels: pd.DataFrame, labels_index: pd.Index | None, key: str | None
) -> None:
    """Refuse columns that name the same rows in two orders, whatever their headings."""
    columns, index = features.other_columns, features.index
    # An index may hold ids, unless it only counts the rows or both tables have the same one.
    if not (key or index is None or isinstance(index, pd.RangeIndex) or index.equals(labels_index)):
        columns = {"index": index, **columns}
    in_features = _naming_columns(columns, key)
    if not in_features:
        return
    varied = labels.loc[:, labels.nunique() > len(labels) / 2]
    in_labels = _naming_columns(dict(varied.items()), key)
    agreeing, out_of_order = [], []
    for name, heading in itertools.product(in_features, in_labels):
        first_cells = in_features[name][0], in_labels[heading][0]
        if len({bool(_FRACTION.fullmatch(cell)) for cell in first_cells}) == 2:
            continue  # only one is a measurement, so comparing them would be a waste of time
        ours, theirs = _comparable(in_features[name], in_labels[heading])
        are_bare_numbers = all(map(str.isdecimal, first_cells))
        if ours == theirs:
            agreeing.append((name, heading))
        elif _name_the_same_rows(ours, theirs, are_bare_numbers):
            out_of_order.append((name, heading))

    for name, heading in out_of_order:
        # Two orders are fine if either column matches a third, as with `id` beside `partner_id`.
        if not any(name == ours or heading == theirs for ours, theirs in agreeing):
            raise AadcacheError(
                f"The same names are in the features' `{name}` and the labels' `{heading}`, but "
                "not row for row. To join on them, call both `file`, or call one `file` and give "
                "the other's heading to --path-column. If they are unrelated, drop one."
            )


def _name_the_same_rows(ours: list[str], theirs: list[str], are_bare_numbers: bool) -> bool:
    """Two columns of bare numbers can meet by chance, so those must show more."""
    common = set(ours) & set(theirs)
    if not are_bare_numbers:
        return len(common) > len(ours) / 2
    # Counters from 0 and from 1 share nearly all their numbers, but in the same sequence.
    sequences = [[name for name in names if name in common] for names in (ours, theirs)]
    share_nearly_all = len(common) >= _NEARLY_ALL * len({*ours, *theirs})
    return share_nearly_all and sequences[0] != sequences[1]


def _naming_columns(columns: dict[str, Any], key: str | None) -> dict[str, list[str]]:
    """The columns besides `key` that may name the rows, since their cells mostly differ."""
    found = {}
    for heading, cells in columns.items():
        if normalised(heading) == key:
            continue
        names = cells_as_text(cells)
        if "float" in str(getattr(cells, "dtype", "")) and any("." in name for name in names):
            continue  # a measurement
        if len(set(names)) > len(names) / 2:
            shared_folder_length = os.path.commonprefix(names).rfind("/") + 1
            found[heading] = [name[shared_folder_length:].casefold() for name in names]
    return found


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
            "tables a `file` or `id` column, or name theirs with --path-column. Otherwise drop "
            "the wrong column."
        )
