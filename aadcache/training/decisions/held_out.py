"""Held-out logits: those of training rows, from a model that left out the rows' subjects.

A model is too sure of its own training rows, and test rows may not be used. So it is calibrated on
validation rows, or on the held-out logits that its method returned. Failing both, the method is
fitted once more, without a fifth of the subjects. The model itself keeps all its training rows.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from aadcache.errors import AadcacheError
from aadcache.protocol.settings import Settings
from aadcache.protocol.split import shuffle_keys
from aadcache.training.data import TrainingData
from aadcache.training.predictor import Fitted, HeldOut, Predictor
from aadcache.workers import both

Fit = Callable[[TrainingData, Sequence[Settings]], list[Fitted]]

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


def held_out_on(
    data: TrainingData,
    rows: np.ndarray,
    target: int,
    logits: np.ndarray,
    guesses: np.ndarray | None = None,
) -> HeldOut:
    """One target's held-out logits on these training rows, with their labels and weights."""
    labels = data.targets[rows, target]
    weights = data.with_real_shares(data.rows_represented(rows), labels, target)
    if guesses is None:
        guesses = np.zeros((len(rows), 0), np.float32)
    groups = data.true_groups[rows]
    return HeldOut(logits.astype(np.float32), guesses, labels, groups, weights, data.units[rows])


def fit_with_held_out(
    fit: Fit, data: TrainingData, settings: Sequence[Settings], *, side_by_side: bool = False
) -> list[Fitted]:
    """Fit a stack, and refit it if that gives no held-out logits. A run may still have none.

    If the refit is known to be needed, `side_by_side` runs it on a second thread.
    """
    unseeded = [replace(one, seed=0) for one in settings]  # a setting's seeds share one refit
    fit_all = partial(fit, data, settings)
    if side_by_side:
        holdout = Holdout(data)
        all_fitted, logits = both(fit_all, partial(holdout.refit, fit, unseeded))
    else:
        all_fitted = fit_all()
        if all(fitted.held_out for fitted in all_fitted):
            return all_fitted
        holdout = Holdout(data)
        logits = holdout.refit(fit, unseeded)

    results = []
    for one, fitted in zip(unseeded, all_fitted, strict=True):
        held_out = fitted.held_out or holdout.of_model(fitted.predictor, logits.get(one, []))
        results.append(replace(fitted, held_out=held_out))
    return results


class Holdout:
    """A fifth of the subjects of each cell. If that is many, the largest cells are subsampled.

    `rows` are held out, and `may_train` masks the rows of all other subjects. `scored_rows` are
    `rows` and then the *shared* rows, which both models train on, and `matched` compares them on.
    """

    def __init__(self, data: TrainingData) -> None:
        self._data = data
        folds = grouped_folds(data.classes, data.groups, data.units, _HOLDOUT_FOLDS)
        fifth = folds[0][1] if folds else np.zeros(0, int)
        sample = data.sample(_HOLDOUT_FOLDS * _MOST_HELD_OUT)
        self.rows = np.intersect1d(fifth, sample)[: 2 * _MOST_HELD_OUT]
        self.may_train = ~np.isin(data.units, data.units[self.rows])

        sample = data.sample(ROWS_TO_MATCH_ON)
        self._shared_rows = sample[self.may_train[sample]]
        self.scored_rows = np.concatenate([self.rows, self._shared_rows])

    def refit(self, fit: Fit, settings: Sequence[Settings]) -> dict[Settings, list[np.ndarray]]:
        """Fit without the fifth, and score the `scored_rows`. Empty if too few rows are left."""
        data, kept = self._data, np.flatnonzero(self.may_train)
        if not len(self.rows) or not data.has_every_class(data.targets[kept]):
            return {}
        settings = list(dict.fromkeys(settings))
        try:
            refits = fit(data.subset(kept), settings)
        except AadcacheError:  # a user's estimator may need more rows than are left
            return {}
        logits = {}
        for one, refit in zip(settings, refits, strict=True):
            held_out = logits_on(data, self.rows, refit.predictor)
            shared = logits_on(data, self._shared_rows, refit.predictor)
            logits[one] = [np.concatenate(parts) for parts in zip(held_out, shared, strict=True)]
        return logits

    def of_model(self, final: Predictor, logits: Sequence[np.ndarray]) -> list[HeldOut]:
        """From each target's logits on `scored_rows`, by a pilot or refit that has not diverged."""
        if not logits or not all(np.isfinite(of_target).all() for of_target in logits):
            return []
        by_target = []
        for target, wanted in enumerate(logits_on(self._data, self._shared_rows, final)):
            held_out, shared = np.split(logits[target], [len(self.rows)])
            held_out = matched(held_out, shared, wanted)
            by_target.append(held_out_on(self._data, self.rows, target, held_out))
        return by_target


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
