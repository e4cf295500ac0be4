"""Test rows under one grouping: their counts, their rates, and the rows behind each rate."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from aadcache.metrics.clusters import Clusters

FEWEST_SHOWN = 2
"""A group or cell with fewer subjects has no figures, and does not count towards any."""


class Rates(NamedTuple):
    """In percent, and NaN where undefined. They may have leading axes, such as one for seeds."""

    overall: np.ndarray
    accuracy: np.ndarray
    """Its shape is (..., group)."""
    recall: np.ndarray
    """This and the rest have the shape (..., group, class). Recall is a cell's accuracy."""
    false_positive_rate: np.ndarray
    precision: np.ndarray
    selection_rate: np.ndarray

    def mean(self) -> "Rates":
        """The mean over the first axis, such as the seeds."""
        return Rates(*(average(values, 0) for values in self))


class Rate(NamedTuple):
    """A rate that each group has."""

    kind: Literal["accuracy", "recall", "false_positive_rate", "selection_rate"]
    class_: int = 0
    """The class that it is about. Accuracy is about all of them."""

    def pick(self, rates: Rates) -> np.ndarray:
        """This rate's values, with the shape (..., group)."""
        if self.kind == "accuracy":
            return rates.accuracy
        return getattr(rates, self.kind)[..., self.class_]


ACCURACY = Rate("accuracy")


@dataclass(frozen=True, kw_only=True)
class Grouping:
    """Its methods take predictions as class numbers, with the shape (seed, row)."""

    name: str
    classes: Sequence[str]
    groups: Sequence[str]
    truth: np.ndarray
    """Each row's class number."""
    group: np.ndarray
    """Each row's group number. It is -1 where unknown, and such rows are left out."""
    subject: np.ndarray
    """Each row's subject number, from 0."""
    partner: np.ndarray | None = None
    """If the rows are pairs of people, the second one's number. It may equal the first one's."""

    @cached_property
    def rows(self) -> np.ndarray:
        """The number of rows in each cell, with the shape (group, class)."""
        return self._count(self.truth)

    @cached_property
    def cell_subjects(self) -> np.ndarray:
        """The number of subjects in each cell, with the shape (group, class)."""
        cells = self.group * len(self.classes) + self.truth
        return self._distinct(cells, self.rows.size).reshape(self.rows.shape)

    @cached_property
    def group_subjects(self) -> np.ndarray:
        return self._distinct(self.group, len(self.groups))

    @cached_property
    def effective_cell_subjects(self) -> np.ndarray:
        """Kish's effective number of subjects, with the shape (group, class)."""
        of_class = [self.truth == index for index in range(len(self.classes))]
        return np.column_stack([self.clusters.effective_subjects(rows) for rows in of_class])

    @cached_property
    def clusters(self) -> Clusters:
        return Clusters.of(self.subject, self.group, len(self.groups), self.partner)

    @cached_property
    def pooled(self) -> "Grouping":
        """The same rows as one group."""
        return replace(self, groups=["all"], group=np.where(self.group < 0, -1, 0))

    @property
    def recalls(self) -> list[Rate]:
        return [Rate("recall", index) for index in range(len(self.classes))]

    @property
    def odds(self) -> list[Rate]:
        """The rates that equalised odds asks to be equal.

        With two classes, one's false positives are the other's misses, and need no second look.
        """
        if len(self.classes) == 2:
            return self.recalls
        indices = range(len(self.classes))
        return self.recalls + [Rate("false_positive_rate", index) for index in indices]

    @property
    def selections(self) -> list[Rate]:
        """The rates that demographic parity asks to be equal. With two classes, one is enough."""
        indices = [1] if len(self.classes) == 2 else range(len(self.classes))
        return [Rate("selection_rate", index) for index in indices]

    def events(self, rate: Rate, predictions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows that a rate is a share of, and the (seed, row) outcomes that it counts."""
        every_row = np.ones(len(self.truth), bool)
        if rate.kind == "accuracy":
            return every_row, predictions == self.truth
        of_the_class = self.truth == rate.class_
        counted = {
            "recall": of_the_class,
            "false_positive_rate": ~of_the_class,
            "selection_rate": every_row,
        }
        return counted[rate.kind], predictions == rate.class_

    def observed(self, predictions: np.ndarray) -> Rates:
        """The rates of each seed."""
        correct = np.where(predictions == self.truth, predictions, -1)
        hits = np.stack([self._count(seed) for seed in correct])
        predicted = np.stack([self._count(seed) for seed in predictions])

        group_rows = self.rows.sum(axis=1, keepdims=True)
        group_subjects = self.group_subjects[:, None]
        # The subjects behind a false-positive rate are those of the group's other classes.
        other_subjects = self.cell_subjects.sum(axis=1, keepdims=True) - self.cell_subjects
        other_subjects = np.minimum(other_subjects, group_subjects)
        return Rates(
            overall=_percent(hits.sum(axis=(1, 2)), group_rows.sum(), group_subjects.sum()),
            accuracy=_percent(hits.sum(axis=2), group_rows[:, 0], self.group_subjects),
            recall=_percent(hits, self.rows, self.cell_subjects),
            false_positive_rate=_percent(predicted - hits, group_rows - self.rows, other_subjects),
            precision=_percent(hits, predicted, group_subjects),
            selection_rate=_percent(predicted, group_rows, group_subjects),
        )

    def confusion(self, predictions: np.ndarray) -> np.ndarray:
        """In percent of each cell, over all seeds, with the shape (group, truth, prediction)."""
        classes = len(self.classes)
        known = self.group >= 0
        counts = np.zeros((len(self.groups), classes, classes), int)
        for seed in predictions:
            np.add.at(counts, (self.group[known], self.truth[known], seed[known]), 1)
        totals = counts.sum(axis=2, keepdims=True)
        return _percent(counts, totals, self.cell_subjects[..., None])

    def _count(self, classes: np.ndarray) -> np.ndarray:
        """From a class for each row, the counts by (group, class). Class -1 is not counted."""
        shape = (len(self.groups), len(self.classes))
        cells = self.group * len(self.classes) + classes
        counted = cells[(classes >= 0) & (self.group >= 0)]
        return np.bincount(counted, minlength=shape[0] * shape[1]).reshape(shape)

    def _distinct(self, codes: np.ndarray, count: int) -> np.ndarray:
        """How many different subjects have each code."""
        people = np.stack([self.subject] if self.partner is None else [self.subject, self.partner])
        combinations = pd.unique((people * count + codes)[:, self.group >= 0].ravel())
        return np.bincount(combinations % count, minlength=count)


def average(values: np.ndarray, axis: int) -> np.ndarray:
    """`nanmean`, without its warning where all values are NaN."""
    return share(np.nansum(values, axis), np.isfinite(values).sum(axis))


def share(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """`part / whole`, or NaN where the whole is 0."""
    return part / np.where(whole > 1e-9, whole, np.nan)


def _percent(part: np.ndarray, whole: np.ndarray, subjects: np.ndarray) -> np.ndarray:
    """NaN where too few subjects are behind the figure."""
    return 100 * share(part, np.where(subjects >= FEWEST_SHOWN, whole, 0))
