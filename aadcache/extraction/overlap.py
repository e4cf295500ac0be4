"""What a table of features says about its rows, set against the labels."""

import numpy as np
import pandas as pd

from aadcache.datasets.table import check_manifest
from aadcache.errors import AadcacheError, listing
from aadcache.extraction.features import Features, cells_as_text
from aadcache.progress import log
from aadcache.protocol.coding import SIDE_WORDS


def shared_columns(features: Features, labels: pd.DataFrame) -> list[tuple[str, str]]:
    """Each table's name for each column, other than `file`, that both have."""
    columns = {_plain(name): name for name in labels.columns if name != "file"}
    return [(own, columns[_plain(own)]) for own in features.other_columns if _plain(own) in columns]


def check_no_labels_as_features(features: Features, labels: pd.DataFrame) -> None:
    """A column of both tables may be a target that would leak, or a true feature such as age."""
    label_names = set(map(_plain, labels.columns))
    subjects = pd.to_numeric(labels.get("subject", pd.Series()), errors="coerce")
    subject_numbers = subjects.to_numpy(np.float32)  # finds a subject column under any name
    found = [
        name
        for name, position in features.assumed_columns.items()
        if _plain(name) in label_names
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
    for own, column in shared_columns(features, labels):
        if column == joined_on:
            continue
        ours, theirs = pd.Series(cells_as_text(features.other_columns[own])), labels[column]
        filled = (ours != "") & (theirs != "")
        rows = _rows_that_differ(ours[filled].str.casefold(), theirs[filled].str.casefold(), column)
        if rows:
            raise AadcacheError(
                f"The features and the labels disagree on `{column}` in {len(rows):,} rows: "
                f"{listing(rows, 5)} (counting from 0). The first has '{ours[rows[0]]}' against "
                f"'{theirs[rows[0]]}'. If the rows are in another order, give both tables a "
                "`file` or `id` column. Otherwise drop the wrong column."
            )


def with_subject_and_split(features: Features, labels: pd.DataFrame) -> pd.DataFrame:
    """The labels, with the features' `subject` and `split` wherever they have none."""
    for own, cells in features.other_columns.items():
        column = _plain(own)
        if column not in ("subject", "split"):
            continue
        given = labels.get(column, pd.Series("", index=labels.index))
        if (given == "").any():
            ours = pd.DataFrame({column: cells_as_text(cells)}, dtype=object)
            filled = check_manifest(ours)[column].where(given == "", given)
            labels = labels.assign(**{column: filled})
            log.info(f"The features' `{own}` is used where the labels have none.")
    return labels


def _plain(name: str) -> str:
    return name.strip().casefold()


def _rows_that_differ(ours: pd.Series, theirs: pd.Series, column: str) -> list[int]:
    if column == "split":
        ours = ours.replace(SIDE_WORDS)
    if _is_recoding(ours, theirs):
        return []
    our_numbers = pd.to_numeric(ours, errors="coerce").to_numpy(float)
    their_numbers = pd.to_numeric(theirs, errors="coerce").to_numpy(float)
    # Fractions may have been rounded on their way into a file. Whole numbers must be equal.
    tolerance = np.where(our_numbers == np.round(our_numbers), 0, 1e-4)
    same = (ours == theirs) | np.isclose(our_numbers, their_numbers, rtol=tolerance)
    return ours.index[~same].tolist()


def _is_recoding(ours: pd.Series, theirs: pd.Series) -> bool:
    """Whether the columns have other words for the same classes, such as 1 and 0 for yes and no."""
    our_words, their_words = set(ours), set(theirs)
    pairs = set(zip(ours, theirs, strict=True))
    one_to_one = len(pairs) == len(our_words) == len(their_words)
    return one_to_one and our_words != their_words and len(pairs) <= len(ours) / 2
