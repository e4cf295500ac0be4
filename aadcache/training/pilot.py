"""Choosing how long to train, by early stopping a pilot run on held-out training rows.

The real run then trains on all the rows, so a rare cell gives none of them up.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from aadcache.training.data import TrainingData
from aadcache.training.folds import grouped_folds
from aadcache.training.predictor import StandIn

_FOLDS = 5
_MOST_HELD_OUT = 4000
_MOST_SEEN = 600
_FIRST_CHECK = 16
_GROWTH = 1.2
"""Each check comes this many times as late as the last."""
_PATIENCE = 1.7
"""A pilot ends when it has run this many times as long as its best, and some steps more."""
_PATIENCE_STEPS = 60
_PRICE_OF_A_STEP = 1e-5
"""This is added to the loss for each step, so that a loss which merely creeps down ends the run."""
MOST_STEPS = 4000


class Length(NamedTuple):
    steps: int
    """Where the held-out loss was lowest."""
    loss: float
    converged: bool
    """False if it was still falling at the limit."""
    stand_ins: Sequence[Sequence[StandIn]] = ()
    """For each target, the pilot's scores at that length."""


def held_out_rows(data: TrainingData) -> np.ndarray:
    """A fifth of the subjects of each cell. If that is many, the largest cells are subsampled."""
    folds = grouped_folds(data.classes, data.groups, data.units, _FOLDS)
    if not folds:
        return np.zeros(0, int)
    _, held_out = folds[0]
    return np.intersect1d(held_out, data.sample(_FOLDS * _MOST_HELD_OUT))[: _MOST_HELD_OUT * 2]


def trains_without(data: TrainingData, held_out: np.ndarray) -> np.ndarray:
    """Which rows are left to train on, once the subjects of these rows are held out."""
    return ~np.isin(data.units, data.units[held_out])


def seen_rows(data: TrainingData, held_out: np.ndarray) -> np.ndarray:
    """A sample of the rows that are left to train on."""
    rows = data.sample(_MOST_SEEN)
    return rows[trains_without(data, held_out)[rows]]


def best_lengths(losses_after: Callable[[int], np.ndarray], runs: int) -> list[Length]:
    """`losses_after` trains on up to a number of steps, and gives each run's held-out loss.

    A run that has stopped ignores what follows, so its length does not depend on its stack.
    """
    best_loss = np.full(runs, np.inf)
    best_steps = np.full(runs, _FIRST_CHECK)
    running = np.ones(runs, bool)
    for steps in _checks():
        losses = losses_after(steps) + _PRICE_OF_A_STEP * steps
        better = running & (losses < best_loss)
        best_loss[better], best_steps[better] = losses[better], steps
        running &= steps < _PATIENCE * best_steps + _PATIENCE_STEPS
        if not running.any():
            break
    return [
        Length(steps, loss, converged=steps < MOST_STEPS)
        for steps, loss in zip(best_steps.tolist(), best_loss.tolist(), strict=True)
    ]


def _checks() -> Iterator[int]:
    steps = _FIRST_CHECK
    while steps < MOST_STEPS:
        yield steps
        steps = math.ceil(steps * _GROWTH)
    yield MOST_STEPS
