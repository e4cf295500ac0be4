"""Slices by their labels: conditions such as `site = scalp` or `age <= 4`."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd

from aadcache import tables
from aadcache.analysis.slices.search import (
    FEWEST_ROWS,
    Candidate,
    Condition,
    Rows,
    as_columns,
    promising_rules,
)
from aadcache.errors import AadcacheError

_NAME_OF_AN_ID = re.compile(r"(.*[_ .])?(id|index)|unnamed: \d+", re.IGNORECASE)
_MOST_VALUES = 50
"""Of a column of words, only this many of the commonest values are tried."""
_MOST_NUMERIC_CODES = 10
"""A column of so few different numbers may hold codes, so each number is also tried alone."""
_TAIL_SHARES = np.geomspace(0.01, 0.5, 24)
_BAND_EDGES = np.array([0.2, 0.4, 0.6, 0.8])
_MOST_TRAITS = 3
_LEAST_SHARE = 50
_LEAST_EXCESS = 30
"""In percent: how much of a slice must have a trait, and by how much more than the others."""


@dataclass(frozen=True, kw_only=True)
class Trait:
    """A label that most of a slice has. Shares are in percent."""

    label: str
    share: float
    others_share: float
    """Among the other rows, or those of the same class if the slice is confined to one."""

    @property
    def excess(self) -> float:
        return self.share - self.others_share


def label_conditions(labels: pd.DataFrame, target: str, searched: np.ndarray) -> list[Condition]:
    """The conditions worth trying. Values and thresholds come from the rows at `searched`."""
    conditions: list[Condition] = []
    for name, values in labels.items():
        if name in tables.STRUCTURAL or _is_copy(values, labels[target]):
            continue
        try:
            numbers = tables.numbers(values)
        except AadcacheError:
            conditions += _on_words(name, values, searched)
        else:
            if not _is_id(name, numbers):
                conditions += _on_numbers(name, numbers, searched)
    most = len(searched) - FEWEST_ROWS
    return [one for one in conditions if FEWEST_ROWS <= one.holds(searched).sum() <= most]


def among_labels(
    conditions: Sequence[Condition], searched: Rows, confirming: Rows
) -> list[Candidate]:
    holds = as_columns([one.holds(searched.places) for one in conditions], len(searched))
    candidates = []
    for rule in promising_rules(holds, searched, with_pairs=True):
        chosen = [conditions[index] for index in rule.conditions]
        meets_all = np.all([one.holds(confirming.places) for one in chosen], axis=0)
        members = np.flatnonzero(meets_all & rule.has_class(confirming))
        candidates.append(Candidate(truth=rule.truth, members=members, conditions=chosen))
    return candidates


def traits_of(candidate: Candidate, conditions: Sequence[Condition], rows: Rows) -> list[Trait]:
    """The most telling first, with at most one for each column that does not define the slice."""
    is_other = np.ones(len(rows), bool)
    is_other[candidate.members] = False
    if candidate.truth is not None:
        is_other &= rows.truth == candidate.truth
    inside, outside = rows.places[candidate.members], rows.places[is_other]
    defining = {condition.column for condition in candidate.conditions}

    best_of_column: dict[str, Trait] = {}
    for condition in conditions:
        trait = Trait(
            label=condition.text,
            share=100 * float(condition.holds(inside).mean()),
            others_share=100 * float(condition.holds(outside).mean()),
        )
        is_telling = trait.share > _LEAST_SHARE and trait.excess >= _LEAST_EXCESS
        if condition.column in defining or not is_telling:
            continue
        if trait.excess >= best_of_column.get(condition.column, trait).excess:
            best_of_column[condition.column] = trait
    return sorted(best_of_column.values(), key=lambda trait: -trait.excess)[:_MOST_TRAITS]


def _is_copy(values: pd.Series, target: pd.Series) -> bool:
    """Whether a column is the target again, under any names for the classes."""
    return np.array_equal(pd.factorize(values)[0], pd.factorize(target)[0])


def _is_id(name: str, numbers: np.ndarray) -> bool:
    """Ids that are words need no check, since none of them is common enough to be tried."""
    distinct = len(np.unique(numbers))
    if _NAME_OF_AN_ID.fullmatch(name):
        return distinct > _MOST_VALUES
    return distinct == len(numbers) and bool((numbers == numbers.round()).all())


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
