"""Holding training rows out, to see how a model does on rows that it did not learn from."""

from collections.abc import Sequence

import numpy as np

from aadcache.protocol.split import shuffle_keys
from aadcache.training.data import TrainingData
from aadcache.training.predictor import HeldOutLogits, Predictor

ROWS_TO_MATCH_ON = 600
"""How many rows, that both trained on, show how two models' logits differ in mean and spread."""
_HOLDOUT_FOLDS = 5
_MOST_HELD_OUT = 4000


def grouped_folds(
    labels: np.ndarray, groups: np.ndarray, units: np.ndarray, count: int = 4
) -> list[tuple[np.ndarray, np.ndarray]]:
    """The training rows and the held-out rows of each fold. A single unit gives no folds.

    The units are sorted by cell, shuffled within it, and dealt to the folds in turn. So each
    subject stays whole, and each cell is spread evenly.
    """
    names, first_rows, unit_of_row = np.unique(units, return_index=True, return_inverse=True)
    if len(names) < 2:
        return []
    keys = shuffle_keys(names, 0, "fold")
    order = np.lexsort((keys, labels[first_rows], groups[first_rows]))  # the last key sorts first
    fold_of_unit = np.empty(len(names), int)
    fold_of_unit[order] = np.arange(len(names)) % count
    fold_of_row = fold_of_unit[unit_of_row]
    return [
        (np.flatnonzero(fold_of_row != fold), np.flatnonzero(fold_of_row == fold))
        for fold in range(min(count, len(names)))
    ]


class Holdout:
    """A fifth of the subjects of each cell. If that is many, the largest cells are subsampled."""

    def __init__(self, data: TrainingData) -> None:
        self._data = data
        folds = grouped_folds(data.classes, data.groups, data.units, _HOLDOUT_FOLDS)
        fifth = folds[0][1] if folds else np.zeros(0, int)
        sample = data.sample(_HOLDOUT_FOLDS * _MOST_HELD_OUT)
        self.rows = np.intersect1d(fifth, sample)[: 2 * _MOST_HELD_OUT]
        self.may_train = ~np.isin(data.units, data.units[self.rows])

        sample = data.sample(ROWS_TO_MATCH_ON)
        self.shared_rows = sample[self.may_train[sample]]
        self.scored_rows = np.concatenate([self.rows, self.shared_rows])

    def of_model(self, final: Predictor, logits: Sequence[np.ndarray]) -> list[HeldOutLogits]:
        """From each target's `logits` on `scored_rows`, of a model that did without the fifth."""
        found = []
        by_target = zip(logits, logits_on(self._data, self.shared_rows, final), strict=True)
        for of_target, wanted in by_target:
            held_out, shared = np.split(of_target, [len(self.rows)])
            found.append(HeldOutLogits(self.rows, matched(held_out, shared, wanted)))
        return found


def logits_on(data: TrainingData, rows: np.ndarray, predictor: Predictor) -> list[np.ndarray]:
    """For each target, on these training rows. An estimator without probabilities gives none."""
    groups = data.groups[rows].clip(min=0)  # an estimator that asks needs a group for every row
    scores = predictor.scores(data.raw_features(rows), groups)
    return [target.logits for target in scores if target.logits is not None]


def matched(logits: np.ndarray, given: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """One model's logits, moved and stretched to have the final model's mean and spread.

    Two trainings end with other biases and other confidence, so a threshold from one would miss
    its rate on the other. On some rows that both trained on, the first has the logits `given`,
    and the final one `wanted`.
    """
    if not len(given):
        return logits
    logits, given, wanted = (z - z.mean(axis=1, keepdims=True) for z in (logits, given, wanted))
    given_spread = given.std(axis=0).mean()
    stretch = wanted.std(axis=0).mean() / given_spread if given_spread > 0 else 1
    return (logits - given.mean(axis=0)) * stretch + wanted.mean(axis=0)
