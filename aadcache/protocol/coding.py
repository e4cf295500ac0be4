"""How tables write their splits and missing values. Every command reads them through here."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from aadcache import tables
from aadcache.errors import AadcacheError, listing

SIDE_WORDS = {
    **dict.fromkeys(["train", "training", "trn", "trainval"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "validate", "dev", "devel"], "val"),
    **dict.fromkeys(["test", "testing", "tst", "eval", "evaluation"], "test"),
}
_SIDE_CODES = {"0": "train", "1": "val", "2": "test"}  # as in CelebA and Waterbirds

_PLACEHOLDERS = tables.NO_NUMBER | {
    *("unknown", "unk", "unidentified", "unnamed", "unlabelled", "unlabeled", "unspecified"),
    *("anon", "anonymous", "missing", "nobody", "not available", "other", "tbd", "undefined"),
    *("-1", "-9", "-99", "-999", "-9999", "99999", "999999"),
}
_MIN_PLACEHOLDER_ROWS = 20
_MIN_PLACEHOLDER_RATIO = 5


def is_missing(values: pd.Series, *, classes: Iterable[str] | None = None) -> np.ndarray:
    """Which cells of a target, truth, prediction or score hold no value.

    An empty cell, `NA`, `nan`, `null` and the like are always missing. `None`, `?` and `-` are
    missing only among numbers or booleans: among words they may be a class, as in eyewear none or
    glasses. If the `classes` are given, those three are missing unless they are among the classes.
    This is not for attributes or subjects, where `NA` is a name like any other.
    """
    words = _lower_case(values)
    if classes is not None:
        words_for_missing = tables.NO_VALUE | (
            tables.NO_NUMBER - {name.casefold() for name in classes}
        )
        return words.isin(words_for_missing).to_numpy(copy=True)
    present = set(words.unique()) - tables.NO_NUMBER - {"true", "false"}
    among_words = not tables.is_numeric(pd.Series(list(present), dtype=object))
    words_for_missing = tables.NO_VALUE if among_words else tables.NO_NUMBER
    return words.isin(words_for_missing).to_numpy(copy=True)


def read_sides(values: pd.Series) -> np.ndarray:
    """Each row's side of a given split: "train", "val", "test", or "" if it has none.

    With no test rows, the validation rows serve as the test set.
    """
    sides = spell_sides(values)
    if not (sides == "test").any():
        sides[sides == "val"] = "test"
    return sides


def spell_sides(values: pd.Series, *, known_codes: bool = False) -> np.ndarray:
    """A split column as a cache stores it: the same sides, spelled train, val and test.

    `known_codes` is for a data set whose 0, 1 and 2 are documented to mean those three.
    """
    words = _lower_case(values)
    given = ~words.isin(tables.NO_NUMBER)
    present = set(words[given].unique())
    name = values.name or "split"

    if known_codes:
        meanings = SIDE_WORDS | _SIDE_CODES
    elif present and present <= _SIDE_CODES.keys():
        # Tables also use 1 for "is training" or "is test", and 1 and 2 for train and test.
        if present not in ({"0", "1", "2"}, {"0", "2"}, {"2"}):
            raise AadcacheError(
                f"Column '{name}' has only {listing(sorted(present))}, which does not say which "
                "rows are for testing. Write train, val and test there."
            )
        meanings = _SIDE_CODES
    else:
        meanings = SIDE_WORDS

    unknown = given & ~words.isin(meanings.keys())
    if unknown.any():
        raise AadcacheError(
            f"Column '{name}' has {listing(values[unknown].unique(), 5)}, but may only hold "
            "train, val and test, or else 0, 1 and 2. If it is not a split, rename it."
        )
    return words.map(meanings).fillna("").to_numpy(object, copy=True)


def check_subjects(subjects: pd.Series) -> None:
    """Refuse a placeholder such as `unknown` that would make many people count as one.

    Someone may really be called `NA`, so it must also have far more rows than a typical subject.
    """
    counts = subjects[subjects != ""].value_counts()
    suspect = counts.to_numpy() >= _MIN_PLACEHOLDER_ROWS
    suspect[suspect] = _lower_case(counts.index[suspect].to_series()).isin(_PLACEHOLDERS)
    typical = 0 if suspect.all() else counts[~suspect].median()
    for name, rows in counts[suspect].items():
        if rows >= _MIN_PLACEHOLDER_RATIO * typical:
            raise AadcacheError(
                f"'{name}' is the subject of {rows:,} rows, which would all count as one person. "
                "Leave the cell empty where the subject is not known. If this is one person, "
                "give them another name."
            )


def _lower_case(values: pd.Series) -> pd.Series:
    codes, texts = pd.factorize(values)
    lowered = [str(text).strip().casefold() for text in texts]
    with_empty = np.array([*lowered, ""], dtype=object)  # the code of a NaN or None is -1
    return pd.Series(with_empty[codes], index=values.index, dtype=object)
