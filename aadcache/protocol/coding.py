"""What a column's values mean: missing values, the sides of a split, and `--recode`."""

import re
import shlex
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from aadcache import tables
from aadcache.errors import AadcacheError, listing

RecodeRules = str | Iterable[str] | Mapping[str, Any] | None
"""`"sex:M=male"`, a list of such texts, or a mapping such as `{"sex": {"M": "male"}}`."""
Recodes = dict[str, dict[str, str]]
"""For each column, the new name of each value that a rule names. "" is the empty cell."""

SIDE_WORDS = {
    **dict.fromkeys(["train", "training", "trn", "trainval"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "validate", "dev", "devel"], "val"),
    **dict.fromkeys(["test", "testing", "tst", "eval", "evaluation"], "test"),
}
_SIDE_CODES = {"0": "train", "1": "val", "2": "test"}  # as in CelebA and Waterbirds
_BOOLEANS = {"false": "0", "true": "1", "0": "false", "1": "true"}  # the other spelling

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
    if classes is None:
        present = set(words.unique()) - {"true", "false"}
        classes = () if tables.is_numeric(pd.Series(list(present), dtype=object)) else present
    no_class = tables.NO_NUMBER - {name.casefold() for name in classes}
    return words.isin(tables.NO_VALUE | no_class).to_numpy(copy=True)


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
    name = values.name or "split"
    codes, distinct = pd.factorize(values, use_na_sentinel=False)  # so each is read only once
    words = _lower_case(pd.Series(distinct))
    given = ~words.isin(tables.NO_NUMBER)
    present = set(words[given])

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
            f"Column '{name}' has {listing(distinct[unknown], 5)}, but may only hold "
            "train, val and test, or else 0, 1 and 2. If it is not a split, rename it."
        )
    return words.map(meanings).fillna("").to_numpy(object)[codes]


def check_subjects(subjects: pd.Series) -> None:
    """Refuse a placeholder such as `unknown` that would make many people count as one.

    Someone may really be called `NA`, so it must also have far more rows than a typical subject.
    """
    counts = subjects[subjects != ""].value_counts()
    suspect = counts.to_numpy() >= _MIN_PLACEHOLDER_ROWS
    # Of the subjects with that many rows, only those named like a placeholder stay suspect.
    suspect[suspect] = _lower_case(counts.index[suspect].to_series()).isin(_PLACEHOLDERS)
    typical = 0 if suspect.all() else counts[~suspect].median()
    for name, rows in counts[suspect].items():
        if rows >= _MIN_PLACEHOLDER_RATIO * typical:
            raise AadcacheError(
                f"'{name}' is the subject of {rows:,} rows, which would all count as one person. "
                "Leave the cell empty where the subject is not known. If this is one person, "
                "give them another name."
            )


def parse_recodes(rules: RecodeRules, table: pd.DataFrame) -> Recodes:
    """Columns and values come out as the table spells them, and in sorted order."""
    recodes: Recodes = {}
    for rule in _as_texts(rules):
        column, renaming = _split_off_column(rule, table)
        present = table[column].unique().tolist()
        olds, new = split_renaming(renaming, present)
        if not olds:
            raise AadcacheError(
                f"--recode {rule} names a value that '{column}' does not have. "
                f"It has: {listing(sorted(value or '(empty)' for value in present), 20)}."
            )
        renames = recodes.setdefault(column, {})
        new = spelled_as([new], [*present, *renames.values()], booleans=False).get(new, new)
        for old in olds:
            if renames.setdefault(old, new) != new:
                raise AadcacheError(f"--recode gives '{old}' of '{column}' two names. Keep one.")
    return {column: dict(sorted(recodes[column].items())) for column in sorted(recodes)}


def recoded(table: pd.DataFrame, recodes: Recodes) -> pd.DataFrame:
    """All of a column's rules apply at once, so two values can be swapped."""
    table = table.copy(deep=False)
    for column, renames in recodes.items():
        table[column] = renamed(table[column], renames)
    return table


def renamed(values: pd.Series, renames: Mapping[str, str]) -> pd.Series:
    changes = {old: new for old, new in renames.items() if old != new}
    return values.map(lambda text: changes.get(text, text)) if changes else values


def check_recodes_are_used(recodes: Recodes, in_use: Collection[str | None]) -> None:
    for column in recodes:
        if column not in in_use:
            raise AadcacheError(
                f"--recode has no effect on '{column}', which this command does not use. "
                "Leave it out."
            )


def spelled_as(
    texts: Iterable[str], known: Collection[str], *, booleans: bool = True
) -> dict[str, str]:
    """For each text, the known value that it plainly means, if there is one.

    Case does not matter, except in single letters. With `booleans`, true and false are 1 and 0.
    """
    by_key = {tables.label_key(name): name for name in known}
    if booleans and (by_key.keys() <= {"0", "1"} or by_key.keys() <= {"false", "true"}):
        by_key |= {_BOOLEANS[key]: name for key, name in by_key.items()}
    keys = {text: tables.label_key(text) for text in texts}
    return {text: by_key[key] for text, key in keys.items() if key in by_key}


def split_renaming(renaming: str, values: Collection[str]) -> tuple[list[str], str]:
    """From `OLD=NEW`, those of the values that OLD means, and NEW.

    Values may contain `=`, as `<=50K` does, so each `=` is tried in turn.
    """
    for old, new in _splits(renaming, "="):
        if found := sorted(spelled_as(values, [old])):
            return found, new
    return [], ""


def describe_recodes(recodes: Recodes) -> list[str]:
    """A clause for each column whose values change."""
    clauses = []
    for column, renames in recodes.items():
        changed = {old: new for old, new in renames.items() if old != new}
        changes = [f"{old or 'empty'} as {new or 'missing'}" for old, new in changed.items()]
        clauses += [f"{column} read with {listing(changes)}"] if changes else []
    return clauses


def recode_words(recodes: Recodes) -> list[str]:
    """The command-line words that give these recodes."""
    words = []
    for column, renames in recodes.items():
        for old, new in renames.items():
            words += ["--recode", f"{column}:{old}={new}"]
    return words


def recode_flags(column: object, renames: Mapping[str, str]) -> str:
    """For a message, ready to paste into a shell."""
    return shlex.join(recode_words({str(column): dict(renames)}))


def _lower_case(values: pd.Series) -> pd.Series:
    codes, texts = pd.factorize(values)
    lowered = [str(text).strip().casefold() for text in texts]
    with_empty = np.array([*lowered, ""], dtype=object)  # the code of a NaN or None is -1
    return pd.Series(with_empty[codes], index=values.index, dtype=object)


def _as_texts(rules: RecodeRules) -> list[str]:
    if isinstance(rules, str):
        return [rules]
    if not isinstance(rules, Mapping):
        return [str(rule) for rule in rules or ()]
    texts = []
    for column, renames in rules.items():
        if not isinstance(renames, Mapping):
            raise AadcacheError(f"recode takes a mapping from old to new values for '{column}'.")
        for pair in renames.items():
            old, new = ("" if pd.isna(value) else value for value in pair)
            texts.append(f"{column}:{old}={new}")
    return texts


def _split_off_column(rule: str, table: pd.DataFrame) -> tuple[str, str]:
    """A column's name may contain `:`, so each `:` is tried in turn."""
    readings = [(name, rest) for name, rest in _splits(rule, ":") if "=" in rest]
    if not readings:
        raise AadcacheError(f"--recode takes COLUMN:OLD=NEW, as in sex:M=male; not '{rule}'.")
    known = [(name, rest) for name, rest in readings if tables.has_column(table, name)]
    name, rest = (known or readings)[0]
    return tables.column(table, name), rest


def _splits(text: str, separator: str) -> Iterator[tuple[str, str]]:
    for match in re.finditer(separator, text):
        yield text[: match.start()].strip(), text[match.end() :].strip()
