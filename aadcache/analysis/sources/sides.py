"""Which rows of a table are audited, and which ones the models learned from.

The rows that are audited depend on the column that holds the split:

    there is no such column     all rows
    --keep has a rule on it     the rows that this rule names
    it is an --attr             all rows, so that the sides can be compared
    otherwise                   the test rows

The rules of --keep on other columns apply in every case.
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
    """`in_use` are the columns of the truth and of the models, which cannot be the split."""
    split = _split_column(table, named=[*keep, *attrs], in_use=in_use)
    rules = {name: text for name, text in keep.items() if name != split}
    kept = groups.kept(table, groups.parse_keep(rules, table))
    if split is None or not kept.any():
        return Sides(kept, kept, *np.zeros((3, len(kept)), bool))

    words = _side_words(table[split])
    if split in keep:
        audited = kept & _passing(table[split], words, keep[split])
    elif split in attrs:
        audited = kept
    else:
        audited = _only_test_rows(table[split], kept)
    validation = kept & (words == "val") & ~audited

    # Where no row is marked for training, as in a column `is_test`, the unmarked rows are the
    # training rows. Otherwise they have no side.
    unmarked = kept & (words == "") & ~audited
    no_rows = np.zeros_like(kept)
    if not (words == "train").any():
        return Sides(kept, audited, unmarked, validation, unassigned=no_rows)
    training = kept & (words == "train")
    if split in keep:  # the user has named the sides, so rows with none are simply not kept
        return Sides(kept & ~unmarked, audited, training, validation, unassigned=no_rows)
    return Sides(kept, audited, training, validation, unassigned=unmarked)


def _split_column(
    table: pd.DataFrame, named: Collection[str], in_use: Collection[str]
) -> str | None:
    """`split`, or else the column that looks like one. Of several, a flag must have `named` it."""
    unused = [name for name in table if name not in in_use]
    if "split" in unused and not coding.is_missing(table["split"]).all():
        return "split"
    candidates = [name for name in unused if _looks_like_a_split(table[name])]
    chosen = [name for name in candidates if name in named]
    if len(candidates) > 1 and not chosen:
        raise AadcacheError(
            f"Several columns look like a split: {listing(candidates)}. Choose the held-out rows, "
            f"as in --keep {candidates[0]}=test."
        )
    return next(iter(chosen or candidates), None)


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
    """Train, val or test for each row, or "" where its cell is empty or has another word."""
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
