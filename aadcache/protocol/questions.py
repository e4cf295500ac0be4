"""Columns that have two readings. Each is refused, with the flags that settle it.

The heuristics here only decide whether to ask. They never decide the answer.
"""

import re
import shlex
from collections.abc import Collection, Mapping, Sequence

import numpy as np
import pandas as pd

from aadcache import tables
from aadcache.errors import AadcacheError
from aadcache.protocol.coding import Recodes, recode_flags
from aadcache.protocol.groups import MAX_UNCUT_NUMBERS

IMPORT_AGAIN = "import or extract the cache again with --subject-column"

_CODES_FOR_UNKNOWN = {"-1", "-9", "-99", "-999", "-9999"}
_NEGATIVE_NUMBER = re.compile(r"[(\[]?-[\d.]")  # also as the start of a bin
_LABEL_SEPARATORS = "|;,+"
_NAME_OF_A_SUBJECT = re.compile(
    r"""
    (.*[ _.-])?
    ( patient | pat | pt | subject | subj | person | participant | individual | identity | user
    | speaker | customer | client | student | child | applicant | candidate | employee | author
    | driver | donor | volunteer | celeb(rity)? | lesion | case | study | video )
    [ _.-]? (id | uu?id | no\.? | nr | num(ber)? | name | code | key | hash | idx | index)?
    [ _.-]? [12ab]?
    | id | pid | mrn | name
    """,
    re.IGNORECASE | re.VERBOSE,
)
_FEWEST_SUBJECTS = 4
_FEWEST_REPEATS = 0.05
"""As a share of the rows. With fewer, hardly any row has another of its subject."""


def check_codes(
    table: pd.DataFrame, columns: Collection[str], recodes: Recodes, keep: Mapping[str, str]
) -> None:
    """Ask about a code such as -1, which may be a real value or may stand for "unknown"."""
    for name in columns:
        present = {text for text in table[name].unique() if text.casefold() not in tables.NO_NUMBER}
        negatives = {text for text in present if _NEGATIVE_NUMBER.match(text)}
        only_negative_is_a_code = len(negatives) == 1 and negatives <= _CODES_FOR_UNKNOWN
        is_no_and_yes = present <= {"-1", "1"}
        if not only_negative_is_a_code or is_no_and_yes:
            continue
        (code,) = negatives
        named = [*recodes.get(name, {}).values(), *keep.get(name, "").split(",")]
        if code not in named:
            raise AadcacheError(
                f"'{name}' has {code} in {(table[name] == code).sum():,} rows. That may be a real "
                "value, or a code for unknown or uncertain.\n"
                f"If it is real, give {recode_flags(name, {code: code})}\n"
                f"If it is unknown, give {recode_flags(name, {code: ''})}\n"
                "To merge it with another value, write that value after the = sign."
            )


def check_classes(
    truth: pd.Series,
    recodes: Recodes,
    predicted: Sequence[pd.Series] = (),
    *,
    may_have_total: bool = False,
) -> None:
    """Ask about an uncut column of categories that may not hold one class a row."""
    name, classes = str(truth.name), truth.dropna().unique().tolist()
    if is_confirmed(name, recodes) or not classes:
        return
    example = classes[0]
    if _is_a_quantity(truth, classes, predicted):
        middle = sorted(classes, key=_number)[len(classes) // 2]
        finding = (
            f"'{name}' has {len(classes):,} different numbers, so it looks like a quantity and "
            f"not a set of classes. Cut it into bands, as in --cut {shlex.quote(name)}={middle}"
        )
    elif joined := _joined_labels(classes):
        finding = (
            f"Many values of '{name}' join its other values, as '{joined[0]}' does, so a cell "
            "seems to hold several labels. Each label needs a column of its own, of yes and no."
        )
    elif may_have_total and _ends_in_a_total(truth, predicted):
        example = truth.iloc[-1]
        finding = (
            f"Only the last row has {name} {example}, and no other row has its prediction, so it "
            "looks like a total. Delete that row."
        )
    else:
        return
    flag = recode_flags(name, {example: example})
    raise AadcacheError(f"{finding}\nIf each value is a class, give {flag}")


def is_confirmed(column: str, recodes: Recodes) -> bool:
    """A rule such as `grade:7=7` says that the column's values are classes as they stand."""
    return any(old == new for old, new in recodes.get(column, {}).items())


def confirming(truth: pd.Series) -> str:
    """The flag that `is_confirmed` looks for."""
    value = truth.dropna().iloc[0]
    return recode_flags(truth.name, {value: value})


def check_subject_is_named(table: pd.DataFrame, how: str, in_use: Collection[str] = ()) -> None:
    """For a table without subjects, ask about a column that looks like a person's id.

    `how` is the advice up to the flag's value, such as "give --subject".
    """
    for name in table:
        words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)  # as in anonPatientId
        if name in in_use or not _NAME_OF_A_SUBJECT.fullmatch(words):
            continue
        ids = table[name][~table[name].str.casefold().isin(tables.NO_VALUE)]
        people = ids.nunique()
        if people >= _FEWEST_SUBJECTS and len(ids) - people >= _FEWEST_REPEATS * len(table):
            raise AadcacheError(
                f"'{name}' looks like a person's id: {len(ids):,} rows share {people:,} values. "
                "One person's rows must not count as independent, nor lie on both sides of a "
                f"split.\nIf it is one, {how} {shlex.quote(name)}\n"
                f"If the rows are independent, {how} none"
            )


def _is_a_quantity(truth: pd.Series, classes: list[str], predicted: Sequence[pd.Series]) -> bool:
    """Whether many different numbers are measurements, such as ages, and not numbered classes."""
    if len(classes) <= MAX_UNCUT_NUMBERS or not tables.is_numeric(pd.Series(classes)):
        return False
    numbers = np.sort([_number(text) for text in classes])
    if (numbers % 1 > 0).any() or str(truth.name).casefold() == "age":
        return True
    if predicted:
        return any(_errs_by_little(truth, one) for one in predicted)
    counts_up = numbers[0] in (0, 1) and (np.diff(numbers) == 1).all()  # as class numbers do
    return not counts_up or len(classes) > len(truth) / 2


def _errs_by_little(truth: pd.Series, predicted: pd.Series) -> bool:
    """A wrong class may have any number, but a wrong quantity lies near the true one."""
    true, guessed = (
        pd.to_numeric(one.astype(object), errors="coerce") for one in (truth, predicted)
    )
    errors = (true - guessed).abs()
    return bool(errors[errors > 0].median() < true.std() / 2)


def _ends_in_a_total(truth: pd.Series, predicted: Sequence[pd.Series]) -> bool:
    """A sum, count or mean below the rows is a class of one row, where the others have several."""
    if truth.nunique() < 3 or (truth.value_counts() == 1).sum() != 1:
        return False
    return all((column == column.iloc[-1]).sum() == 1 for column in (truth, *predicted))


def _number(text: str) -> float:
    return float(text.replace(",", "."))


def _joined_labels(classes: list[str]) -> list[str]:
    """Values such as `cat|dog` that join others. One alone counts only among three classes."""
    bare = {text: re.sub(r"[\[\]'\"]", "", text) for text in classes}  # as in ['cat', 'dog']
    known = set(bare.values())
    joined = []
    for text in classes:
        parts = [part.strip() for part in re.split(f"[{_LABEL_SEPARATORS}]", bare[text])]
        if len(parts) > 1 and known.issuperset(parts):
            joined.append(text)
    return joined if len(joined) > 1 or len(classes) == 3 else []
