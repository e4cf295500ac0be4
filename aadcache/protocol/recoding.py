"""Renaming and merging a column's values, as `--recode` asks."""

import re
import shlex
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

import pandas as pd

from aadcache import tables
from aadcache.errors import AadcacheError, listing

RecodeRules = str | Iterable[str] | Mapping[str, Any] | None
"""`"sex:M=male"`, a list of such texts, or a mapping such as `{"sex": {"M": "male"}}`."""
Recodes = dict[str, dict[str, str]]
"""For each column, the new name of each value that a rule names. "" is the empty cell."""

_BOOLEANS = {"false": "0", "true": "1", "0": "false", "1": "true"}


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
