"""Picking the rules under which the searched rows have the most errors beyond their classes'.

This is subgroup discovery by sequential covering, with the Bernoulli scan statistic as quality.
Nothing here is evidence yet, since among thousands of rules some look bad by chance.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import rel_entr

from aadcache.analysis.slices.rows import FEWEST_ROWS, Rows

_MOST_RULES = 8
_BEAM_WIDTH = 10
_LEAST_QUALITY = 4.0
_LEAST_ODDS_RATIO = 1.5
"""With many rows, a trifling excess of errors would be significant too."""
_MOST_ROWS_OF_A_SUBJECT = 5
"""A subject with more rows weighs only as much as this many."""
_MOST_COVERED = 0.5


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


@dataclass(frozen=True)
class Rule:
    """The rows that meet all of some conditions, in one true class or (with None) in any."""

    conditions: tuple[int, ...]
    truth: int | None
    quality: float

    def members(self, holds: np.ndarray, rows: Rows) -> np.ndarray:
        """`holds` says which conditions hold, with the shape (row, condition)."""
        return holds[:, self.conditions].all(axis=1) & self.has_class(rows)

    def has_class(self, rows: Rows) -> np.ndarray:
        if self.truth is None:
            return np.ones(len(rows), bool)
        return rows.truth == self.truth


@dataclass(frozen=True, kw_only=True)
class Candidate:
    """A slice that the search proposes."""

    truth: int | None
    """The one true class that its rows have, if it is confined to one."""
    members: np.ndarray
    """Places among the confirming rows. A region's most typical rows come first."""
    conditions: Sequence[Condition] = ()
    """A region of feature space has none."""


def as_columns(masks: Sequence[np.ndarray], rows: int) -> np.ndarray:
    """Masks side by side, with the shape (row, mask). There may be none."""
    return np.array(masks, bool).reshape(len(masks), rows).T


def subject_weights(rows: Rows) -> np.ndarray:
    """A weight for each row, so that a few prolific subjects do not steer the search."""
    sizes = np.bincount(rows.subjects)[rows.subjects]
    return np.minimum(1, _MOST_ROWS_OF_A_SUBJECT / sizes)


def promising_rules(holds: np.ndarray, rows: Rows, *, with_pairs: bool) -> list[Rule]:
    """The best rule, then the best among the rows that it leaves, and so on."""
    weights = subject_weights(rows)
    covered = np.zeros(len(rows), bool)
    rules: list[Rule] = []
    while len(rules) < _MOST_RULES:
        scorer = _Scorer(holds, rows, np.where(covered, 0, weights))
        candidates = scorer.rules_within(())
        if with_pairs and candidates:
            candidates += scorer.pairs(candidates)
        new_rules = (
            rule
            for rule in _best_first(candidates)
            if rule.quality >= _LEAST_QUALITY
            and covered[rule.members(holds, rows)].mean() <= _MOST_COVERED
        )
        best = next(new_rules, None)
        if best is None:
            break
        rules.append(best)
        covered |= best.members(holds, rows)
    return rules


def _best_first(rules: list[Rule]) -> list[Rule]:
    return sorted(rules, key=lambda rule: -rule.quality)


class _Scorer:
    """Scores many rules at once, on weighted rows."""

    def __init__(self, holds: np.ndarray, rows: Rows, weights: np.ndarray) -> None:
        self._holds = holds
        self._truth = rows.truth
        errors = weights * ~rows.correct
        class_sizes = np.bincount(rows.truth, weights).clip(min=1e-9)
        class_error_rates = np.bincount(rows.truth, errors) / class_sizes
        expected_errors = weights * class_error_rates[rows.truth]
        self._counts = np.stack([weights, errors, expected_errors]).astype(np.float32)

    def rules_within(self, conditions: tuple[int, ...]) -> list[Rule]:
        """The rules that add one condition to these, in each class and in all together."""
        within = self._holds[:, conditions].all(axis=1)
        totals_by_class: dict[int | None, np.ndarray] = {}
        for truth in np.unique(self._truth[within]).tolist():
            chosen = within & (self._truth == truth)
            totals = self._counts[:, chosen] @ self._holds[chosen].astype(np.float32)
            totals_by_class[truth] = totals
        totals_by_class[None] = np.sum(list(totals_by_class.values()), axis=0)

        rules = []
        for truth, totals in totals_by_class.items():
            qualities = _quality(*totals.astype(float))
            for added in np.flatnonzero(qualities > 0).tolist():
                rules.append(Rule((*conditions, added), truth, qualities[added]))
        return rules

    def pairs(self, singles: list[Rule]) -> list[Rule]:
        """Beam search. A second condition must earn more than the best of many would by luck."""
        penalty = np.log(self._holds.shape[1])
        starts = dict.fromkeys(rule.conditions for rule in _best_first(singles))
        pairs = []
        for start in list(starts)[:_BEAM_WIDTH]:
            for rule in self.rules_within(start):
                pairs.append(Rule(rule.conditions, rule.truth, rule.quality - penalty))
        return pairs


def _quality(sizes: np.ndarray, errors: np.ndarray, expected_errors: np.ndarray) -> np.ndarray:
    """The log-likelihood ratio of each excess of errors, or 0 where it is too small to matter."""
    right = (sizes - errors).clip(min=0)
    expected_right = (sizes - expected_errors).clip(min=1e-9)
    log_ratio = rel_entr(errors, expected_errors) + rel_entr(right, expected_right)
    matters = errors * expected_right > _LEAST_ODDS_RATIO * expected_errors * right
    return np.where(matters & (sizes >= FEWEST_ROWS), log_ratio, 0)
