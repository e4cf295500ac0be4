"""Choosing the rows to audit: the held-out ones that pass --keep."""

import re

import numpy as np
import pandas as pd

from aadcache.analysis.audit.notes import Notes
from aadcache.analysis.audit.request import Request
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


def choose_rows(table: pd.DataFrame, request: Request, notes: Notes) -> np.ndarray:
    """A mask of the rows. Training rows count only if --keep or --attr names their column."""
    splits = _split_columns(table, request)
    table = table.copy(deep=False)
    for name in splits:
        if name in request.keep:
            table[name] = _as_keep_names_it(table[name], request.keep[name])
    rules = groups.parse_keep(request.keep, table)
    chosen = groups.kept(table, rules)
    kept = "; ".join(f"{name} = {values}" for name, values in rules.items())
    if not chosen.any():
        raise AadcacheError(f"No row has {kept}. Check --keep.")
    if not chosen.all():
        notes.about.append(f"Kept: {kept}, which leaves out {(~chosen).sum():,} rows.")

    named = [name for name in splits if name in rules or name in request.attrs]
    if named:
        _warn_of_training_rows(table.loc[chosen, named[0]], notes)
    elif len(splits) > 1:
        raise AadcacheError(
            f"Several columns look like a split: {listing(splits)}. Choose the held-out rows, "
            f"as in --keep {splits[0]}=test."
        )
    elif splits:
        chosen = _only_test_rows(table[splits[0]], chosen, notes)
    return chosen


def _split_columns(table: pd.DataFrame, request: Request) -> list[str]:
    """`split`, or else whichever columns read like one."""
    in_use = {request.truth, *request.predictions, *request.scores}
    names = [name for name in table if name not in in_use]
    if "split" in names and not coding.is_missing(table["split"]).all():
        return ["split"]
    return [name for name in names if _looks_like_a_split(table[name])]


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


def _as_keep_names_it(values: pd.Series, wanted: str) -> pd.Series:
    """Let `--keep split=test` find rows that the table marks `Testing` or 2."""
    wanted_sides = set(wanted.casefold().replace(" ", "").split(","))
    if not wanted_sides <= {"train", "val", "test"}:
        return values
    try:
        return pd.Series(coding.spell_sides(values), index=values.index, dtype=object)
    except AadcacheError:  # the column has words of its own, which --keep takes as they are
        return values


def _only_test_rows(values: pd.Series, chosen: np.ndarray, notes: Notes) -> np.ndarray:
    try:
        test = chosen & (coding.read_sides(values) == "test")
    except AadcacheError as error:
        raise AadcacheError(
            f"{error} Or choose the held-out rows with --keep {values.name}=VALUE."
        ) from None
    if not test.any():
        found = sorted(set(values[chosen]) - {""})
        raise AadcacheError(
            f"There are no test rows to audit: '{values.name}' has only {listing(found)}. "
            "Rows that a model trained on flatter it. To audit them all the same, give "
            f"--keep {values.name}={','.join(found)}."
        )
    counts = values[chosen & ~test].value_counts()
    if len(counts):
        scored = listing(sorted(values[test].unique()))
        left_out = [
            f"{count:,} marked {text}" if text else f"{count:,} unmarked"
            for text, count in sorted(counts.items())
        ]
        sentence = f"Kept: {values.name} = {scored}, which leaves out {counts.sum():,} rows"
        if len(counts) > 1:
            sentence += f": {listing(left_out)}"
        notes.about.append(f"{sentence}.")
    return test


def _warn_of_training_rows(values: pd.Series, notes: Notes) -> None:
    training = (values.str.casefold().map(coding.SIDE_WORDS.get) == "train").sum()
    if training:
        notes.warnings.append(
            f"{training:,} of the rows are training rows, which flatter a model that saw them."
        )
