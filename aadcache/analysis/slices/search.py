"""Finding rules, such as `age <= 4`, whose rows have more errors than is usual for their classes.

This is subgroup discovery by sequential covering, with the Bernoulli scan statistic as quality.
Nothing here is evidence yet, since among thousands of rules some look bad by chance.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import rel_entr

FEWEST_ROWS = 10
"""A condition or a slice needs this many rows."""
_MOST_RULES = 8
_BEAM_WIDTH = 10
_LEAST_QUALITY = 4.0  # a log-likelihood ratio
_LEAST_ODDS_RATIO = 1.5
"""With many rows, a trifling excess of errors would be significant too."""
_MOST_ROWS_OF_A_SUBJECT = 5
"""A subject with more rows weighs only as much as this many."""
_MOST_COVERED = 0.5  # the share of a new rule's rows that earlier rules may hold


@dataclass(frozen=True, kw_only=True)
class Rows:
    """Held-out rows. Each array has an entry for every row."""

    places: np.ndarray
    """The row's number in the cache."""
    subjects: np.ndarray
    """Rows that are linked by a subject or an image have the same number."""
    truth: np.ndarray
    """The true class, as its place among the classes. So is `predicted`."""
    predicted: np.ndarray
    scores: np.ndarray
    """How strongly the model favours each class, with the shape (row, class)."""

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, chosen: np.ndarray) -> Self:
        return type(self)(**{name: values[chosen] for name, values in vars(self).items()})

    @property
    def correct(self) -> np.ndarray:
        return self.truth == self.predicted

    @property
    def subject_count(self) -> int:
        return len(np.unique(self.subjects))

    @property
    def class_count(self) -> int:
        return self.scores.shape[1]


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

    conditions: tuple[int, ...]  # columns of `holds`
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
        counts = _counts(rows, np.where(covered, 0, weights))
        candidates = _extensions((), holds, rows, counts)
        if with_pairs:  # a beam search, from the best single conditions
            starts = list(dict.fromkeys(rule.conditions for rule in _best_first(candidates)))
            for start in starts[:_BEAM_WIDTH]:
                candidates += _extensions(start, holds, rows, counts)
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


def _counts(rows: Rows, weights: np.ndarray) -> np.ndarray:
    """Each row's weight, its weighted error, and the error that its class leads one to expect."""
    errors = weights * ~rows.correct
    class_sizes = np.bincount(rows.truth, weights).clip(min=1e-9)
    class_error_rates = np.bincount(rows.truth, errors) / class_sizes
    return np.stack([weights, errors, weights * class_error_rates[rows.truth]]).astype(np.float32)


def _extensions(
    conditions: tuple[int, ...], holds: np.ndarray, rows: Rows, counts: np.ndarray
) -> list[Rule]:
    """The rules that add one condition to these, in each class and in all together."""
    within = holds[:, conditions].all(axis=1)
    totals_by_class: dict[int | None, np.ndarray] = {}
    for truth in np.unique(rows.truth[within]).tolist():
        chosen = within & (rows.truth == truth)
        totals_by_class[truth] = counts[:, chosen] @ holds[chosen].astype(np.float32)
    totals_by_class[None] = np.sum(list(totals_by_class.values()), axis=0)

    # A second condition must earn more than the best of many would by luck.
    penalty = np.log(holds.shape[1]) if conditions else 0
    rules = []
    for truth, totals in totals_by_class.items():
        qualities = _quality(*totals.astype(float))
        for added in np.flatnonzero(qualities > 0).tolist():
            rules.append(Rule((*conditions, added), truth, qualities[added] - penalty))
    return rules


def _quality(sizes: np.ndarray, errors: np.ndarray, expected_errors: np.ndarray) -> np.ndarray:
    """The log-likelihood ratio of each excess of errors, or 0 where it is too small to matter."""
    right = (sizes - errors).clip(min=0)
    expected_right = (sizes - expected_errors).clip(min=1e-9)
    log_ratio = rel_entr(errors, expected_errors) + rel_entr(right, expected_right)
    matters = errors * expected_right > _LEAST_ODDS_RATIO * expected_errors * right
    return np.where(matters & (sizes >= FEWEST_ROWS), log_ratio, 0)
