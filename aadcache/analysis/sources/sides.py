"""Which rows of a table are audited, and which ones the models learned from.

`find_sides` finds the column that holds the split, if any, and applies the other rules of --keep.
It audits what --keep names in that column, else all rows if it is an --attr, else the test rows.
"""

import re
from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from aadcache.errors import AadcacheError, listing
from aadcache.protocol import coding, groups

_SPLIT_NAMES = re.compile(
    r"""
    (\w+_)?(splits?|partition)
    | ((is|in|for|used?_?(in|for))[-_. ]?)?
      (train(ing)?|test(ing)?|val(id(ation)?)?|dev|eval(uation)?|(hold|held)[-_. ]?out)
      ([-_. ]?(set|data|row|image|sample|flag|mask))?
    """,
    re.IGNORECASE | re.VERBOSE,
)
_CODES = {"", "0", "1", "2", "true", "false", "t", "f", "yes", "no", "y", "n"}
_HELD_OUT_WORD = re.compile(r"test|val|dev|hold|held")
_MAX_SPLIT_VALUES = 12


class Sides(NamedTuple):
    """Masks of the rows. All lie within `kept`."""

    kept: np.ndarray
    """They pass --keep. A rule on the split does not leave out training and validation rows."""
    audited: np.ndarray
    training: np.ndarray
    validation: np.ndarray
    unassigned: np.ndarray
    """Their split is empty, although others are marked for training. They may be test rows."""


def find_sides(
    table: pd.DataFrame, keep: Mapping[str, str], attrs: Collection[str], in_use: Collection[str]
) -> Sides:
    """Training rows are audited only if --keep or --attr names their column."""
    unused = [name for name in table if name not in in_use]
    if "split" in unused and not coding.is_missing(table["split"]).all():
        splits = ["split"]
    else:
        splits = [name for name in unused if _looks_like_a_split(table[name])]
    named = [name for name in splits if name in keep or name in attrs]
    if len(splits) > 1 and not named:
        raise AadcacheError(
            f"Several columns look like a split: {listing(splits)}. Choose the held-out rows, "
            f"as in --keep {splits[0]}=test."
        )
    split = next(iter(named or splits), None)
    rules = {name: text for name, text in keep.items() if name != split}
    kept = groups.kept(table, groups.parse_keep(rules, table))
    if split is None or not kept.any():
        return Sides(kept, kept, *np.zeros((3, len(kept)), bool))

    words = _side_words(table[split])
    if split in keep:
        audited = kept & _passing(table[split], words, keep[split])
    else:
        audited = kept if named else _only_test_rows(table[split], kept)
    training = words == "train"
    if not training.any():  # as in is_test, or where only the held-out rows are marked
        training = (words == "") & ~audited
    unassigned = kept & (words == "") & ~audited & ~training
    if split in keep:  # the user has named the sides, so rows with none are simply not kept
        kept, unassigned = kept & ~unassigned, np.zeros_like(kept)
    return Sides(kept, audited, kept & training, kept & (words == "val") & ~audited, unassigned)


def _looks_like_a_split(values: pd.Series) -> bool:
    distinct = values.unique()
    if len(distinct) > _MAX_SPLIT_VALUES:
        return False
    words = {text.casefold() for text in distinct} - {""}
    training = {word for word in words if coding.SIDE_WORDS.get(word) == "train"}
    others = words - training
    if training and (not others or any(_HELD_OUT_WORD.search(word) for word in others)):
        return True
    if {coding.SIDE_WORDS.get(word) for word in words} == {"val", "test"}:
        return True
    return bool(words and words <= _CODES and _SPLIT_NAMES.fullmatch(str(values.name)))


def _side_words(values: pd.Series) -> np.ndarray:
    """Train, val or test for each row, or "" where the column has a word of its own."""
    try:
        return coding.spell_sides(values)
    except AadcacheError:
        return values.str.casefold().map(coding.SIDE_WORDS).fillna("").to_numpy(object)


def _passing(values: pd.Series, words: np.ndarray, wanted: str) -> np.ndarray:
    """`--keep split=test` also finds the rows that the table marks `Testing` or 2."""
    if set(wanted.casefold().replace(" ", "").split(",")) <= set(words) - {""}:
        values = pd.Series(words, values.index, dtype=object, name=values.name)
    column = values.to_frame()
    return groups.kept(column, groups.parse_keep({str(values.name): wanted}, column))


def _only_test_rows(values: pd.Series, kept: np.ndarray) -> np.ndarray:
    try:
        test = kept & (coding.read_sides(values) == "test")
    except AadcacheError as error:
        raise AadcacheError(
            f"{error} Or choose the held-out rows with --keep {values.name}=VALUE."
        ) from None
    if not test.any():
        found = sorted(set(values[kept]) - {""})
        raise AadcacheError(
            f"There are no test rows to audit: '{values.name}' has only {listing(found)}. "
            "Rows that a model trained on flatter it. To audit them all the same, give "
            f"--keep {values.name}={','.join(found)}."
        )
    return test
