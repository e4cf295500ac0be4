"""Choosing the length and weight decay, by early stopping pilot runs on held-out training rows.

A *pilot* trains a copy of the model without those rows, until its loss on them stops falling.
The final run then trains on all the rows, so a rare cell gives none of them up.

With many rows, a second start would take too long. The pilot then takes larger steps, and is judged
by the mean of its recent weights (Polyak and Juditsky, 1992), which cancels those steps' noise.
The final run only finishes the best such mean.
"""

import copy
import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch

from aadcache.training.decisions.held_out import Holdout
from aadcache.training.gradient.batches import LEFT_OUT, Generators, Sampler, sampling_weights
from aadcache.training.gradient.loop import Loop
from aadcache.training.gradient.optimizers import StackedAdamW
from aadcache.training.layers import copy_of, row_losses, trainable
from aadcache.training.model import Model

_RATE_WITH_FEW_ROWS = 0.5
"""The pilot's constant rate, as a share of the peak. That is the mean of the cosine."""
MANY_ROWS = 30_000
"""From here on, the final run goes on from the pilot's best weights, and does not start again."""
FEWEST_STEPS = 30
_MOST_STEPS = 4000
_WEIGHTS_IN_A_MEAN = 8
_DECAYS = (10.0, 1.0, 0.1)
"""The weight decays that pilots try, in this order, on up to `_FEW_ROWS`."""
_DECAY_WITHOUT_PILOT = 1.0
_FEW_ROWS = 10_000
_CLEAR_GAIN = 0.02
"""Strong decay serves rare cells, so a weaker one must lower the held-out loss by this much."""
_HELD_OUT_EVENNESS = 0.5
"""In the pilot's loss, 0 would weight the rows as they are drawn, and 1 as the sampling does."""
_SUBJECTS_AT_HALF_WEIGHT = 3
"""Where that loss weights the cells alike, one with so few held-out subjects counts as half."""
_ROWS_AT_ONCE = 512


class Pilot(NamedTuple):
    """One run's pilot, at the step where its held-out loss was lowest."""

    steps: int
    loss: float
    weight_decay: float
    logits: list[np.ndarray]
    """Each target's, on the holdout's `scored_rows`."""

    @property
    def converged(self) -> bool:
        return math.isfinite(self.loss) and self.steps < _MOST_STEPS


class Pace(NamedTuple):
    """When a pilot's held-out loss is checked, and when the pilot gives up."""

    first_check: int
    growth: float
    """Each check comes this many times as late as the last."""
    patience: float
    """A run stops once it has taken this many times the steps of its best, plus `more_steps`."""
    more_steps: int
    price: float
    """This is added to the loss for each step, so that a loss which only creeps down ends a run."""


WITH_FEW_ROWS = Pace(first_check=16, growth=1.2, patience=1.7, more_steps=60, price=1e-5)
WITH_MANY_ROWS = Pace(first_check=64, growth=1.2, patience=1, more_steps=120, price=2e-5)
"""It needs less patience, since mean weights have a steady loss. Its larger steps cost more."""


class EarlyStopping:
    """A run that has stopped ignores what follows, so its length does not depend on its stack."""

    def __init__(self, runs: int, pace: Pace) -> None:
        self.best_losses = np.full(runs, np.inf)
        self.best_steps = np.full(runs, pace.first_check)
        self.running = np.ones(runs, bool)
        self.next_check = pace.first_check
        self._pace = pace

    def note(self, losses: np.ndarray) -> np.ndarray:
        """Take each run's held-out loss at the next check, and tell which runs have improved."""
        steps, pace = self.next_check, self._pace
        losses = losses + pace.price * steps
        improved = self.running & (losses < self.best_losses)
        self.best_losses[improved], self.best_steps[improved] = losses[improved], steps
        limits = pace.patience * self.best_steps + pace.more_steps
        self.running &= steps < np.minimum(limits, _MOST_STEPS)
        self.next_check = min(math.ceil(steps * pace.growth), _MOST_STEPS)
        return improved


def weight_decays(sampler: Sampler, decay: float = _DECAY_WITHOUT_PILOT) -> list[float]:
    """Each run's, or `decay` where none is given. Like a ridge penalty, it fades as rows grow."""
    faded = decay * min(1, _FEW_ROWS / len(sampler.data))
    return [faded if one.weight_decay is None else one.weight_decay for one in sampler.settings]


def best_pilots(
    model: Model, sampler: Sampler, holdout: Holdout, new_rngs: Callable[[], Generators]
) -> list[Pilot]:
    """For each run. Its weight decay is weakened for as long as that pays."""
    if not len(holdout.rows):  # all the rows show one subject, so nothing can be measured
        return [Pilot(FEWEST_STEPS, math.nan, decay, []) for decay in weight_decays(sampler)]
    rngs = new_rngs()  # every decay is tried on the same batches
    best = _run_pilots(model, sampler, holdout, rngs, _DECAYS[0])
    if len(sampler.data) >= MANY_ROWS:  # the decay has faded, so a weaker one would change little
        return best

    searching = [one.weight_decay is None for one in sampler.settings]
    for decay in _DECAYS[1:]:
        if not any(searching):
            break
        for run, pilot in enumerate(_run_pilots(model, sampler, holdout, rngs, decay)):
            searching[run] = searching[run] and pilot.loss < best[run].loss - _CLEAR_GAIN
            if searching[run]:
                best[run] = pilot
    return best


def _run_pilots(
    model: Model, sampler: Sampler, holdout: Holdout, rngs: Generators, decay: float
) -> list[Pilot]:
    """Train a copy of the model. With many rows, the model is given the copy's best weights."""
    data, settings, runs = sampler.data, sampler.settings, len(sampler.settings)
    pilot_model, decays = copy_of(model), weight_decays(sampler, decay)
    optimizer = StackedAdamW(pilot_model, decays)
    will_resume = len(data) >= MANY_ROWS
    rates = np.array([one.lr for one in settings]) * (1 if will_resume else _RATE_WITH_FEW_ROWS)
    weights = [of_run * holdout.may_train + LEFT_OUT for of_run in sampler.weights]
    loop = Loop(
        pilot_model,
        replace(sampler, weights=weights),
        optimizer,
        copy.deepcopy(rngs),
        lambda _: rates,
    )
    features = torch.from_numpy(data.features(holdout.scored_rows)).to(sampler.device)
    held_out_loss = _held_out_loss(sampler, holdout.rows)

    stopping = EarlyStopping(runs, WITH_MANY_ROWS if will_resume else WITH_FEW_ROWS)
    best = [Pilot(stopping.next_check, math.inf, decay, []) for decay in decays]
    while stopping.running.any():
        steps, running = stopping.next_check, stopping.running.copy()
        if will_resume:
            judged = _mean_on_the_way(pilot_model, loop, steps * sampler.batch_size)
        else:
            judged = pilot_model
            loop.run_until(steps * sampler.batch_size)
        logits = _logits(judged, features, sampler)
        losses = held_out_loss(logits)
        improved = stopping.note(losses)
        if will_resume:  # these steps are not taken again, so their price no longer counts
            improved = running & (losses < [one.loss for one in best])
            _copy_weights(judged, model, improved, sampler.stacked)
        else:
            losses = stopping.best_losses
        for run in np.flatnonzero(improved):
            of_run = [of_target[run].copy() for of_target in logits]
            best[run] = Pilot(steps, losses[run], decays[run], of_run)
    return best


def _mean_on_the_way(model: Model, loop: Loop, rows_seen: int) -> Model:
    """Train until so many rows are seen, and return a copy with the mean of the weights passed."""
    stops = np.linspace(loop.rows_seen, rows_seen, _WEIGHTS_IN_A_MEAN + 1)[1:]
    means = [torch.zeros_like(weight) for weight in trainable(model)]
    for stop in stops:
        loop.run_until(round(stop))
        for mean, weight in zip(means, trainable(model), strict=True):
            mean.add_(weight.detach(), alpha=1 / len(stops))
    averaged = copy_of(model)
    for mean, weight in zip(means, trainable(averaged), strict=True):
        weight.data = mean
    return averaged


def _held_out_loss(sampler: Sampler, rows: np.ndarray) -> Callable[[list[np.ndarray]], np.ndarray]:
    """Rare cells count for more than their rows, but not so much that a few rows decide."""
    data = sampler.data
    evenness = _HELD_OUT_EVENNESS if sampler.offsets else 1.0
    wanted = np.stack([of_run[rows] for of_run in sampling_weights(data, sampler.settings)])
    if sampler.loss_evens_out_cells:
        by_cell = pd.Series(data.units[rows]).groupby(data.cells[rows])
        subjects = by_cell.transform("nunique").to_numpy()
        trust = subjects / (subjects + _SUBJECTS_AT_HALF_WEIGHT)
        evenness, wanted = 1.0, trust * data.weights("cells")[None, rows]
    drawn = np.stack([of_run[rows] for of_run in sampler.weights])
    weights = wanted**evenness * drawn ** (1 - evenness) * data.rows_represented(rows)
    labels = torch.from_numpy(data.targets[rows]).expand(len(weights), -1, -1)

    def loss(logits: list[np.ndarray]) -> np.ndarray:
        """For each run, from each target's (run, row, class) logits. Held-out rows come first."""
        adjusted = [torch.tensor(of_target[:, : len(rows)]) for of_target in logits]
        # The offsets make up for the part of the balancing that the weights lack. Without its
        # share of the margins, a model would seem to get worse as it learned them.
        for target, table in enumerate(sampler.offsets):
            offsets = (1 - _HELD_OUT_EVENNESS) * table[:, data.groups[rows] + 1]
            adjusted[target] += torch.from_numpy(offsets)
        return np.average(row_losses(adjusted, labels).numpy(), axis=1, weights=weights)

    return loss


@torch.no_grad()
def _logits(model: Model, features: torch.Tensor, sampler: Sampler) -> list[np.ndarray]:
    """Each target's (run, row, class) logits."""
    model.eval()
    by_batch = []
    for batch in features.split(_ROWS_AT_ONCE):
        if sampler.stacked:
            by_batch.append(model(batch.expand(len(sampler.settings), -1, -1)))
        else:
            by_batch.append([logits[None] for logits in model(batch)])
    model.train()
    by_target = zip(*by_batch, strict=True)
    return [torch.cat(parts, dim=1).float().cpu().numpy() for parts in by_target]


@torch.no_grad()
def _copy_weights(source: Model, model: Model, runs: np.ndarray, stacked: bool) -> None:
    """Give the model the source's weights, for the runs of this mask."""
    if not stacked:
        if runs[0]:
            model.load_state_dict(source.state_dict())
        return
    for ours, theirs in zip(model.parameters(), source.parameters(), strict=True):
        for run in np.flatnonzero(runs):
            ours[run] = theirs[run]
