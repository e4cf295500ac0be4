"""Bins of numbers as people write them: `3-9`, `(25, 32)`, `70+`, `Less than 25`."""

import math
import re
from collections.abc import Collection
from typing import NamedTuple

import pandas as pd

from aadcache.tables.cells import NO_NUMBER

_LOW = r"(?P<low>-?\d+(?:\.\d+)?)"
_HIGH = r"(?P<high>-?\d+(?:\.\d+)?)"
_UNIT = re.compile(r"\s*(years?( old)?|yrs?|y/?o)\b")
_FORMS = [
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


class Span(NamedTuple):
    """The least and the greatest number that a cell stands for."""

    low: float
    high: float


def find_bins(texts: Collection[str]) -> dict[str, Span]:
    """The span of each of a column's distinct texts that is a bin.

    A bin that ends where another starts, as 20-30 does beside 30-40, stops just short of its end.
    """
    parsed = {text: _parse(text) for text in texts}
    bins = {text: span for text, span in parsed.items() if span}
    starts = {span.low for span in bins.values()}
    for text, span in bins.items():
        if span.low < span.high and span.high in starts:
            bins[text] = Span(span.low, _just_below(span.high))
    return bins


def restore_bins(values: pd.Series) -> pd.Series:
    """In a column of bins, undo a spreadsheet's taking `3-9` for the third of September."""
    texts = values.unique().tolist()
    starts = set()
    for text in texts:
        if span := _parse(text):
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


def _parse(text: str) -> Span | None:
    words = _UNIT.sub("", text.casefold())
    for form in _FORMS:
        match = form.fullmatch(words)
        if match is None:
            continue
        parts = match.groupdict()
        low, high = float(parts.get("low", "-inf")), float(parts.get("high", "inf"))
        if parts.get("open"):
            high = _just_below(high)
        return Span(low, high) if low <= high else None
    return None


def _just_below(number: float) -> float:
    return math.nextafter(number, -math.inf)
