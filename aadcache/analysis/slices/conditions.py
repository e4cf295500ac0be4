"""Conditions on a cache's labels, such as `site = scalp` or `age <= 4`."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd

from aadcache import tables
from aadcache.errors import AadcacheError
from aadcache.tables.columns import STRUCTURAL

_NAME_OF_AN_ID = re.compile(r"(.*[_ .])?(id|index)|unnamed: \d+", re.IGNORECASE)
_MOST_VALUES = 50
"""Of a column of words, only this many of the commonest values are tried."""
_MOST_NUMERIC_CODES = 10
"""A column of so few different numbers may hold codes, so each number is also tried alone."""
_TAIL_SHARES = np.geomspace(0.01, 0.5, 24)
_BAND_EDGES = np.array([0.2, 0.4, 0.6, 0.8])
FEWEST_ROWS = 10
"""A condition or a slice needs this many rows."""


@dataclass(frozen=True)
class Condition:
    """A column's value lies from `low` to `high`, inclusive."""

    column: str
    text: str
    values: np.ndarray
    """A number for every row of the cache. Words are numbered."""
    low: float = -np.inf
    high: float = np.inf

    def holds(self, places: np.ndarray) -> np.ndarray:
        values = self.values[places]
        return (values >= self.low) & (values <= self.high)


def label_conditions(labels: pd.DataFrame, target: str, searched: np.ndarray) -> list[Condition]:
    """The conditions worth trying. Values and thresholds come from the rows at `searched`."""
    conditions: list[Condition] = []
    for name, values in labels.items():
        if name in STRUCTURAL or _is_copy(values, labels[target]):
            continue
        numbers = _numbers(values)
        if _is_id(name, numbers):
            continue
        if numbers is None:
            conditions += _on_words(name, values, searched)
        else:
            conditions += _on_numbers(name, numbers, searched)
    return [one for one in conditions if _divides(one.holds(searched))]


def _divides(holds: np.ndarray) -> bool:
    return FEWEST_ROWS <= holds.sum() <= len(holds) - FEWEST_ROWS


def _is_copy(values: pd.Series, target: pd.Series) -> bool:
    """Whether a column is the target again, under any names for the classes."""
    return np.array_equal(pd.factorize(values)[0], pd.factorize(target)[0])


def _is_id(name: str, numbers: np.ndarray | None) -> bool:
    """Ids that are words need no check, since none of them is common enough to be tried."""
    if numbers is None:
        return False
    distinct = len(np.unique(numbers))
    if _NAME_OF_AN_ID.fullmatch(name):
        return distinct > _MOST_VALUES
    return distinct == len(numbers) and bool((numbers == numbers.round()).all())


def _numbers(values: pd.Series) -> np.ndarray | None:
    """The column as numbers, or None if it holds anything else."""
    try:
        return tables.numbers(values)
    except AadcacheError:
        return None


def _on_words(name: str, values: pd.Series, searched: np.ndarray) -> Iterator[Condition]:
    codes, words = pd.factorize(values)
    counts = np.bincount(codes[searched])
    for code in np.argsort(-counts, kind="stable")[:_MOST_VALUES]:
        text = f"{name} = {words[code]}" if words[code] else f"{name} is missing"
        yield Condition(name, text, codes, low=code, high=code)


def _on_numbers(name: str, numbers: np.ndarray, searched: np.ndarray) -> Iterator[Condition]:
    yield Condition(name, f"{name} is missing", np.isnan(numbers), low=True)
    known = numbers[searched][np.isfinite(numbers[searched])]
    distinct = np.unique(known)
    if len(distinct) <= _MOST_NUMERIC_CODES:
        for value in distinct:
            yield Condition(name, f"{name} = {value:.15g}", numbers, low=value, high=value)
    if len(distinct) <= 2:
        return

    for limit in _thresholds(known, _TAIL_SHARES):
        yield Condition(name, f"{name} <= {limit:.15g}", numbers, high=limit)
    for limit in _thresholds(known, 1 - _TAIL_SHARES):
        yield Condition(name, f"{name} >= {limit:.15g}", numbers, low=limit)
    edges = _thresholds(known, _BAND_EDGES)
    for low, high in pairwise(edges):
        yield Condition(name, f"{name} from {low:.15g} to {high:.15g}", numbers, low, high)


def _thresholds(known: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """The values at these quantiles, rounded to a hundredth of their spread for easy reading."""
    values = np.quantile(known, shares, method="nearest")
    spread = np.ptp(values) or np.ptp(known)
    decimals = 2 - int(np.floor(np.log10(spread)))
    return np.unique(values.round(max(decimals, 0)))
