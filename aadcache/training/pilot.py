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
_PRICE_OF_A_STEP = 1e-5
"""This is added to the loss for each step, so that a loss which merely creeps down ends the run."""
MOST_STEPS = 4000


class Checks(NamedTuple):
    """When a pilot's held-out loss is measured, in steps."""

    first: int
    growth: float
    """Each check comes this many times as late as the last."""
    patience: float
    """A pilot ends when it has run this many times as long as its best, and `more_steps`."""
    more_steps: int


CLOSE_CHECKS = Checks(first=16, growth=1.2, patience=1.7, more_steps=60)
SPARSE_CHECKS = Checks(first=32, growth=1.3, patience=1.4, more_steps=40)
"""For many rows, whose held-out loss is steadier and costs more to measure."""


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


def best_lengths(
    losses_after: Callable[[int], np.ndarray],
    runs: int,
    checks: Checks = CLOSE_CHECKS,
    on_improvement: Callable[[np.ndarray], None] | None = None,
) -> list[Length]:
    """`losses_after` trains on up to a number of steps, and gives each run's held-out loss.

    `on_improvement` is told which runs have just reached their best loss so far.
    A run that has stopped ignores what follows, so its length does not depend on its stack.
    """
    best_loss = np.full(runs, np.inf)
    best_steps = np.full(runs, checks.first)
    running = np.ones(runs, bool)
    for steps in _steps_to_check(checks):
        losses = losses_after(steps) + _PRICE_OF_A_STEP * steps
        better = running & (losses < best_loss)
        best_loss[better], best_steps[better] = losses[better], steps
        if on_improvement and better.any():
            on_improvement(better)
        running &= steps < checks.patience * best_steps + checks.more_steps
        if not running.any():
            break
    return [
        Length(steps, loss, converged=steps < MOST_STEPS)
        for steps, loss in zip(best_steps.tolist(), best_loss.tolist(), strict=True)
    ]


def _steps_to_check(checks: Checks) -> Iterator[int]:
    steps = checks.first
    while steps < MOST_STEPS:
        yield steps
        steps = math.ceil(steps * checks.growth)
    yield MOST_STEPS
