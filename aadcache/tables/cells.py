"""What a cell's text means: a number, a bin of numbers, a missing value, or a label."""

import math
import re
import unicodedata
from collections.abc import Collection
from decimal import Decimal
from typing import NamedTuple

import numpy as np
import pandas as pd

from aadcache.errors import AadcacheError, listing

NO_VALUE = frozenset(
    {"", "na", "n/a", "n.a.", "<na>", "nan", "-nan", "nat", "null", "\\n"}
    | {"#n/a", "#na", "#null!", "#num!", "#ref!", "#value!", "#div/0!"}
)
"""How R, pandas, databases and spreadsheets write a missing value, in lower case."""
NO_NUMBER = NO_VALUE | {"none", "?", ".", "-", "--"}
"""Where a number belongs, these are missing too."""

_NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?")
_WHOLE_FLOAT = re.compile(r"-?\d+\.0+|-?\d\.\d+e[-+]\d\d")  # as `%f` and numpy.savetxt write them
_MAYBE_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}\.000")  # `5.000` may be five thousand
_EXTENSION = re.compile(r".\.(jpe?g?|jfif|png|bmp|webp|avif|hei[cf]|tiff?|gif|p[bgpn]m)$", re.I)

# Bins as people write them: `3-9`, `(25, 32)`, `70+`, `Less than 25`. `open` excludes `high`.
_LOW = r"(?P<low>-?\d+(?:\.\d+)?)"
_HIGH = r"(?P<high>-?\d+(?:\.\d+)?)"
_UNIT = re.compile(r"\s*(years?( old)?|yrs?|y/?o)\b")
_BINS = [
    re.compile(form)
    for form in (
        rf"[(\[]?{_LOW} ?(?:[-\u2013\u2014_]|to) ?(?P<open><)?{_HIGH}[)\]]?",
        rf"\[{_LOW}[,;] ?{_HIGH}(?P<open>\))",
        rf"[(\[]{_LOW}[,;] ?{_HIGH}[)\]]",
        rf"[(\[]{_LOW}[,;] ?inf[)\]]",
        rf"[(\[]-inf[,;] ?{_HIGH}(?:\]|(?P<open>\)))",
        rf"{_LOW} ?(?:\+|plus|(?:and|or|&) (?:over|above|older|more|up))",
        rf"(?:>=?|≥|over|above|(?:more|greater|older) than) ?{_LOW}",
        rf"{_HIGH} (?:and|or|&) (?:under|below|younger|less)",
        rf"(?:<=|≤|up to) ?{_HIGH}",
        rf"(?P<open><|under|below|(?:less|younger) than) ?{_HIGH}",
    )
]

# The dates that a spreadsheet makes of bins such as `3-9`.
_MONTHS = {
    **{"jan": 1, "feb": 2, "mar": 3, "apr": 4, "may": 5, "jun": 6},
    **{"jul": 7, "aug": 8, "sep": 9, "oct": 10, "nov": 11, "dec": 12},
    **{"mär": 3, "mrz": 3, "mai": 5, "sept": 9, "okt": 10, "dez": 12},
}
_MONTH = rf"(?P<month>{'|'.join(_MONTHS)})\.?"
_DATES = [
    re.compile(form)
    for form in (
        rf"(?P<number>\d\d?)[-./ ]+{_MONTH}",
        rf"{_MONTH}[-/ ]+(?P<number>\d\d?)",
        r"\d\d(?P<year>\d\d)-(?P<month>\d\d)-(?P<number>\d\d)(?: 00:00:00)?",
    )
]


def is_number(text: str) -> bool:
    return bool(_NUMBER.fullmatch(text))


def is_file_name(text: str) -> bool:
    """Whether a cell names a picture."""
    return bool(_EXTENSION.search(text))


def plain_number(text: str) -> str:
    """`1` for `1.000000` and `1.000000000000000000e+00`. Any other text stays."""
    if _WHOLE_FLOAT.fullmatch(text) and float(text).is_integer() and abs(float(text)) < 2**63:
        return str(int(Decimal(text)))
    return text


def without_float_suffix(identifiers: pd.Series) -> pd.Series:
    """Undo pandas' writing of whole numbers as `7.0`, which one blank cell in a column causes.

    A table joined from two files may have both `7.0` and `7`. Beside `7.1`, `7.0` is a name.
    """
    present = (text for text in identifiers if text.casefold() not in NO_VALUE)
    if all(re.fullmatch(r"-?\d+(\.0)?", text) for text in present):
        return identifiers.str.removesuffix(".0")
    return identifiers


def label_key(text: str) -> str:
    """What all spellings of one label share. Single letters keep their case: `a` is not `A`."""
    text = unicodedata.normalize("NFKC", text)  # full-width letters, as Asian keyboards type them
    if len(text) > 1:
        text = text.removesuffix(".")  # the test rows of UCI's Adult table have `>50K.`
    return plain_number(text).casefold() if len(text) > 1 else text


def numbers(values: pd.Series) -> np.ndarray:
    """A text column as floats, with NaN where it is missing. Decimal commas are understood."""
    codes, found = pd.factorize(values)
    texts = ["" if text.casefold() in NO_NUMBER else text for text in found.tolist()]
    filled = [text for text in texts if text]
    if bad := [text for text in filled if not _NUMBER.fullmatch(text)]:
        raise AadcacheError(f"Column '{values.name}' must hold numbers, but has {listing(bad, 3)}.")
    commas = [text for text in filled if "," in text]
    if commas and all(re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", text) for text in commas):
        raise AadcacheError(
            f"Column '{values.name}' has {commas[0]}, which may be a decimal or thousands. "
            "Save it with a decimal point and no thousands separator."
        )
    return np.array([float(text.replace(",", ".") or "nan") for text in texts])[codes]


def is_numeric(values: pd.Series) -> bool:
    """Whether every cell is a number or missing."""
    texts = values.unique().tolist()
    return all(text.casefold() in NO_NUMBER or _NUMBER.fullmatch(text) for text in texts)


def one_spelling(values: pd.Series, *, lower: bool = False) -> pd.Series:
    """Give each label its commonest spelling. The names of files stay as they are.

    With `lower`, `Male` and `Female` are always written in lower case.
    """
    chosen: dict[str, str] = {}
    changes = {}
    counts = values.value_counts().to_dict()
    # The commonest spelling comes first. Of equally common ones, lower case does.
    for text in sorted(counts, key=lambda text: (-counts[text], text.swapcase())):
        if is_file_name(text):
            continue
        tidy = _tidied(text)
        key = tidy if _MAYBE_THOUSANDS.fullmatch(tidy) else label_key(tidy)
        if key in ("true", "false") or (lower and key in ("male", "female")):
            tidy = key
        spelling = chosen.setdefault(key, tidy)
        if spelling != text:
            changes[text] = spelling
    return values.map(lambda text: changes.get(text, text)) if changes else values


def _tidied(text: str) -> str:
    """With single spaces, one encoding for accents, and no `.0` after a whole number."""
    words = unicodedata.normalize("NFC", text).replace("\0", " ").split()
    tidy = re.sub(r"^(-?\d+)[.,]0{1,2}$", r"\1", " ".join(words))
    return tidy if _MAYBE_THOUSANDS.fullmatch(tidy) else plain_number(tidy)


class Span(NamedTuple):
    """The least and the greatest number that a cell stands for."""

    low: float
    high: float


def find_bins(texts: Collection[str]) -> dict[str, Span]:
    """The span of each of a column's distinct texts that is a bin.

    A bin that ends where another starts, as 20-30 does beside 30-40, stops just short of its end.
    """
    parsed = {text: _as_bin(text) for text in texts}
    bins = {text: span for text, span in parsed.items() if span}
    starts = {span.low for span in bins.values()}
    for text, span in bins.items():
        if span.low < span.high and span.high in starts:
            bins[text] = Span(span.low, math.nextafter(span.high, -math.inf))
    return bins


def restore_bins(values: pd.Series) -> pd.Series:
    """In a column of bins, undo a spreadsheet's taking `3-9` for the third of September."""
    texts = values.unique().tolist()
    starts = set()
    for text in texts:
        if span := _as_bin(text):
            starts.add(span.low)
        elif text.casefold() not in NO_NUMBER and not _as_date(text):
            return values
    if len(starts) < 2:
        return values
    return values.map({text: bin_of_date(text, starts) for text in texts})


def bin_of_date(text: str, starts: Collection[float]) -> str:
    """`3-9` for `03-Sep` or `9-Mar`, and any other text as it is. Other bins begin at `starts`."""
    date = _as_date(text)
    if date is None:
        return text
    month = _MONTHS.get(date["month"]) or int(date["month"])
    number = int(date["number"])
    year = date.groupdict().get("year")
    if year and number == 1 and {int(year), int(year) + 1} & set(starts):
        number = int(year)  # 10-19 was taken for October 2019
    return f"{min(month, number)}-{max(month, number)}"


def _as_date(text: str) -> re.Match[str] | None:
    for form in _DATES:
        if match := form.fullmatch(text.casefold()):
            return match
    return None


def _as_bin(text: str) -> Span | None:
    words = _UNIT.sub("", text.casefold())
    for form in _BINS:
        match = form.fullmatch(words)
        if match is None:
            continue
        parts = match.groupdict()
        low, high = float(parts.get("low", "-inf")), float(parts.get("high", "inf"))
        if parts.get("open"):
            high = math.nextafter(high, -math.inf)
        return Span(low, high) if low <= high else None
    return None
