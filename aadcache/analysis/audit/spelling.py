"""Writing predictions in the truth's words, by --map and where the meaning is plain."""

import re
import shlex
from collections.abc import Collection, Iterable, Mapping, Sequence

import pandas as pd

from aadcache.errors import AadcacheError, listing
from aadcache.tables import label_key

_BOOLEANS = {"false": "0", "true": "1", "0": "false", "1": "true"}


def respell(values: pd.Series, spellings: Mapping[str, str]) -> pd.Series:
    changes = {old: new for old, new in spellings.items() if old != new}
    return values.map(lambda text: changes.get(text, text)) if changes else values


def find(texts: Iterable[str], known: Collection[str]) -> dict[str, str]:
    """For each text, the known value that it plainly means, if there is one.

    Case does not matter, except in single letters, and true and false are 1 and 0.
    """
    by_key = {label_key(name): name for name in known}
    if by_key.keys() <= {"0", "1"} or by_key.keys() <= {"false", "true"}:
        by_key |= {_BOOLEANS[key]: name for key, name in by_key.items()}
    return {text: by_key[label_key(text)] for text in texts if label_key(text) in by_key}


def parse_map(
    rules: Sequence[str], predicted: Collection[str], classes: Collection[str]
) -> dict[str, str]:
    """The new name of each predicted value that a rule such as `Man=male` names.

    A new name is a class, or the value itself to say that it is meant, or "" for no prediction.
    """
    renames: dict[str, str] = {}
    for rule in rules:
        values, typed = _split_rule(rule, predicted)
        for old in values:
            new = _new_name(old, typed, classes)
            if renames.setdefault(old, new) != new:
                raise AadcacheError(f"--map gives '{old}' two names. Keep one.")
    return renames


def map_flags(renames: Mapping[str, str]) -> str:
    """The flags for these renames, ready to paste into a shell."""
    return " ".join(f"--map {shlex.quote(f'{old}={new}')}" for old, new in sorted(renames.items()))


def _split_rule(rule: str, predicted: Collection[str]) -> tuple[list[str], str]:
    """The predicted values that a rule names, in each column's spelling, and their new name.

    Values may contain `=`, as `<=50K` does, so each `=` is tried in turn.
    """
    places = [match.start() for match in re.finditer("=", rule)]
    if not places:
        raise AadcacheError(f"--map takes PREDICTED=CLASS, as in Man=male; not '{rule}'.")
    for place in places:
        old = rule[:place].strip()
        if values := sorted(find(predicted, [old])):
            return values, rule[place + 1 :].strip()
    raise AadcacheError(
        f"--map {rule} names a value that is never predicted. The predictions have "
        f"{listing(sorted(predicted), 20)}."
    )


def _new_name(old: str, typed: str, classes: Collection[str]) -> str:
    if not typed:
        return ""
    if found := find([typed], classes) or find([typed], [old]):
        return found[typed]
    raise AadcacheError(
        f"--map gives '{old}' the name '{typed}', which is no class of the truth. "
        f"Choose from: {listing(classes, 20)}."
    )
