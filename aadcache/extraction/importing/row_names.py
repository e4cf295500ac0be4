"""Matching the names that two tables give their rows, and noticing when their orders differ.

Features with `paths` of a.jpg, b.jpg and labels with `image` of b.png, a.png have no column to join
on, but pairing them by order would be wrong. Such tables are refused.

Throughout, `ours` comes from the features, and `theirs` from the labels.
"""

import itertools
import os
import re
from typing import Any

import pandas as pd

from aadcache.errors import AadcacheError
from aadcache.extraction.importing.features import Features, cells_as_text, normalised

_EXTENSION = r"\.[A-Za-z]\w{1,3}"  # an id such as cat.12 has none
_LAST_EXTENSION = re.compile(f"{_EXTENSION}$")
_ALL_EXTENSIONS = re.compile(f"({_EXTENSION})+$")
_NEARLY_ALL = 0.9
_FRACTION = re.compile(r"-?\d+\.\d+(e-?\d+)?")


def comparable(first: list[str], second: list[str]) -> tuple[list[str], list[str]]:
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


def check_same_index(in_features: pd.Index, in_labels: pd.Index) -> None:
    """pandas would pair such rows by their index, and scikit-learn by their order."""
    if not in_features.equals(in_labels) and set(in_features) == set(in_labels):
        raise AadcacheError(
            "The features and the labels have the same index, but in two orders. To join on it, "
            "call `rename_axis('id')` on both. To pair the rows as they stand, call "
            "`reset_index(drop=True)` on both."
        )


def check_same_order(
    features: Features, labels: pd.DataFrame, labels_index: pd.Index | None, key: str | None
) -> None:
    """Refuse columns that name the same rows in two orders, whatever their headings."""
    columns, index = features.other_columns, features.index
    only_counts_rows = isinstance(index, pd.RangeIndex)
    is_shared = index is not None and index.equals(labels_index)
    if index is not None and not (key or only_counts_rows or is_shared):  # it may hold ids
        columns = {"index": index, **columns}
    in_features = _naming_columns(columns, key)
    if not in_features:
        return
    varied = labels.loc[:, labels.nunique() > len(labels) / 2]
    in_labels = _naming_columns(dict(varied.items()), key)
    agreeing, out_of_order = [], []
    for name, heading in itertools.product(in_features, in_labels):
        our_first, their_first = in_features[name][0], in_labels[heading][0]
        if bool(_FRACTION.fullmatch(our_first)) != bool(_FRACTION.fullmatch(their_first)):
            continue  # only one is a measurement, so comparing them would be a waste of time
        ours, theirs = comparable(in_features[name], in_labels[heading])
        are_bare_numbers = our_first.isdecimal() and their_first.isdecimal()
        if ours == theirs:
            agreeing.append((name, heading))
        elif _name_the_same_rows(ours, theirs, are_bare_numbers):
            out_of_order.append((name, heading))

    for name, heading in out_of_order:
        # Two orders are fine if either column matches a third, as with `id` beside `partner_id`.
        if not any(name == pair[0] or heading == pair[1] for pair in agreeing):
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
