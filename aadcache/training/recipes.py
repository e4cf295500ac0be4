"""The two ways to train a gradient method: as the paper does, or as the training rows suggest."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from aadcache.protocol.settings import Settings
from aadcache.training import pilot
from aadcache.training.balancing import logit_offsets
from aadcache.training.batches import LEFT_OUT, Sampler
from aadcache.training.data import TrainingData
from aadcache.training.descent import Curves, Descent, Objective
from aadcache.training.layers import copy_of
from aadcache.training.optimizers import StackedAdamW, StackedSGD
from aadcache.training.pilot_rows import PilotRows
from aadcache.training.predictor import StandIn

_CURVE_POINTS = 10
_PILOT_RATE = 0.5
"""The pilot's constant rate, as a share of the peak. That is the mean of the cosine schedule."""
_LENGTH_FACTOR = 1.8
"""The real run's length over the pilot's best. It has more rows, and its rate dies away."""
_MANY_ROWS = 30_000
"""From here on, the real run goes on from the pilot's best weights, and does not start again."""
_FINISH_FACTOR = 0.6
"""Such a run's length over the pilot's best."""
_FEWEST_STEPS = 30
_DECAYS = (10.0, 1.0, 0.1)
"""The weight decays that pilots try, in this order, on up to `_SMALL` rows."""
_DECAY_WITHOUT_PILOT = 1.0
_CLEAR_GAIN = 0.02
"""Strong decay serves rare cells, so a weaker one must lower the held-out loss by this much."""
_SMALL = 10_000
_HELD_OUT_EVENNESS = 0.5
"""In the pilot's loss, 0 would weight all rows alike, and 1 as the sampling does."""


class Schedule(NamedTuple):
    """How long one run trains, and how strongly it is regularised."""

    rows: int
    weight_decay: float


class Outcome(NamedTuple):
    """What training tells of one run."""

    curves: Curves
    choice: str
    converged: bool
    schedule: Schedule
    stand_ins: Sequence[Sequence[StandIn]] = ()


@dataclass(frozen=True, kw_only=True)
class Training:
    """A model and its runs, ready to be trained. The runs share a recipe, epochs and batch size."""

    model: nn.Module
    data: TrainingData
    settings: Sequence[Settings]
    rngs: Sequence[np.random.Generator]
    device: str
    stacked: bool
    takes_offsets: bool
    """Whether the model's loss applies a batch's logit offsets."""

    def sampling_weights(self) -> list[np.ndarray]:
        samplings = {one.sampling for one in self.settings}
        weights = {sampling: self.data.weights(sampling) for sampling in samplings}
        return [weights[one.sampling] for one in self.settings]


def train_as_published(
    training: Training, objective: Objective, weights: Sequence[np.ndarray] | None = None
) -> list[Outcome]:
    """SGD at a constant rate. The rows are drawn by `weights`, or by the sampling's."""
    settings, first = training.settings, training.settings[0]
    assert first.epochs is not None and first.batch_size is not None
    sampler = Sampler(
        data=training.data,
        weights=weights or training.sampling_weights(),
        offsets=(),
        rngs=training.rngs,
        batch_size=first.batch_size,
        whole_batches=False,
        stacked=training.stacked,
        device=training.device,
    )
    parameters = objective.part(training.model).parameters()
    optimizer = StackedSGD(parameters, [one.weight_decay or 0 for one in settings])
    descent = Descent(training.model, objective, optimizer, sampler, _lambdas(settings))
    length = first.epochs * len(training.data)
    rates = np.array([one.lr for one in settings])
    descent.run_until(length, lambda _: rates)
    descent.close()

    all_curves = descent.curves([length] * len(settings), [first.epochs] * len(settings))
    return [
        Outcome(curves, "", _has_levelled_off(curves), Schedule(length, one.weight_decay or 0))
        for curves, one in zip(all_curves, settings, strict=True)
    ]


def train_adaptively(
    training: Training,
    objective: Objective,
    weights: Sequence[np.ndarray] | None = None,
    schedules: Sequence[Schedule] | None = None,
) -> list[Outcome]:
    """AdamW with a cosine schedule. What the settings leave open is chosen from the rows.

    A method with a further stage may give that stage's row `weights`, and its `schedules`.
    """
    settings, epochs = training.settings, training.settings[0].epochs
    plan = _AdaptivePlan(training, objective, weights)
    piloted, peak_rates = None, plan.rates
    if schedules is not None:
        lengths = [one.rows for one in schedules]
        plan.decays = np.array([one.weight_decay for one in schedules])
    elif epochs is not None:
        lengths = [epochs * len(training.data)] * len(settings)
    else:
        piloted = plan.run_pilots()
        factor = _LENGTH_FACTOR
        if plan.goes_on_from_pilot:
            factor, peak_rates = _FINISH_FACTOR, _PILOT_RATE * plan.rates
        lengths = [round(factor * one.steps) * plan.batch_size for one in piloted]
    if epochs is None:
        lengths = [max(length, _FEWEST_STEPS * plan.batch_size) for length in lengths]

    def cosine_schedule(rows_seen: int) -> np.ndarray:
        """A run that has reached its own length stands still while the rest of its stack trains."""
        progress = np.minimum(rows_seen / np.array(lengths), 1)
        return peak_rates * (1 + np.cos(np.pi * progress)) / 2

    descent = plan.real_descent()
    descent.run_until(max(lengths), cosine_schedule)
    descent.close()

    outcomes = []
    all_curves = descent.curves(lengths, [epochs or _CURVE_POINTS] * len(settings))
    for run, (curves, length) in enumerate(zip(all_curves, lengths, strict=True)):
        converged = piloted[run].converged if piloted else _has_levelled_off(curves)
        if piloted and plan.goes_on_from_pilot:
            length += piloted[run].steps * plan.batch_size
        choice = plan.describe(run, length, piloted=piloted is not None)
        schedule = Schedule(length, plan.decays[run])
        stand_ins = piloted[run].stand_ins if piloted else ()
        outcomes.append(Outcome(curves, choice, converged, schedule, stand_ins))
    return outcomes


class _AdaptivePlan:
    """All that the adaptive recipe decides before it trains."""

    def __init__(
        self, training: Training, objective: Objective, weights: Sequence[np.ndarray] | None
    ) -> None:
        data, settings = training.data, training.settings
        self._training, self._objective = training, objective
        self.batch_size = settings[0].batch_size or _batch_size(len(data))
        self.rates = np.array([one.lr for one in settings])
        self.decays = self._decays_at(_DECAY_WITHOUT_PILOT)
        self.goes_on_from_pilot = len(data) >= _MANY_ROWS

        self._offsets = []
        if training.takes_offsets:
            weights = weights or [np.ones(len(data))] * len(settings)
            for classes in data.targets.T:
                by_run = [logit_offsets(classes, data.groups, one.sampling) for one in settings]
                self._offsets.append(np.stack(by_run))
        self.weights = weights or training.sampling_weights()

    def real_descent(self) -> Descent:
        return self._descent(self._training.model, self.weights, self.decays, self._new_rngs())

    def _new_rngs(self) -> list[np.random.Generator]:
        """How far a generator gets used depends on the rest of the stack, so none is used twice."""
        return [rng.spawn(1)[0] for rng in self._training.rngs]

    def _decays_at(self, decay: float) -> np.ndarray:
        """Each run's weight decay. Like a ridge penalty, a chosen one fades as the rows grow."""
        faded = decay * min(1, _SMALL / len(self._training.data))
        given = [one.weight_decay for one in self._training.settings]
        return np.array([faded if value is None else value for value in given])

    def _descent(
        self,
        model: nn.Module,
        weights: Sequence[np.ndarray],
        decays: np.ndarray,
        rngs: Sequence[np.random.Generator],
    ) -> Descent:
        training = self._training
        sampler = Sampler(
            data=training.data,
            weights=weights,
            offsets=self._offsets,
            rngs=rngs,
            batch_size=self.batch_size,
            whole_batches=True,
            stacked=training.stacked,
            device=training.device,
        )
        optimizer = StackedAdamW(self._objective.part(model).parameters(), decays.tolist())
        return Descent(model, self._objective, optimizer, sampler, _lambdas(training.settings))

    def run_pilots(self) -> list[pilot.Length]:
        """Choose each run's length. Its weight decay is weakened for as long as that pays."""
        held_out = pilot.held_out_rows(self._training.data)
        if not len(held_out):
            return [pilot.Length(_FEWEST_STEPS, math.nan, converged=False)] * len(self.rates)
        rows = PilotRows(self._training.data, held_out, self._training.device)
        rngs = self._new_rngs()
        self.decays = self._decays_at(_DECAYS[0])
        best = self._run_pilot(rows, self.decays, copy.deepcopy(rngs))
        if self.goes_on_from_pilot:  # the decay has faded, so a weaker one would change little
            return best

        is_open = [one.weight_decay is None for one in self._training.settings]
        for decay in _DECAYS[1:]:
            if not any(is_open):
                break
            decays = self._decays_at(decay)
            for run, tried in enumerate(self._run_pilot(rows, decays, copy.deepcopy(rngs))):
                is_open[run] = is_open[run] and tried.loss < best[run].loss - _CLEAR_GAIN
                if is_open[run]:
                    best[run], self.decays[run] = tried, decays[run]
        return best

    def _run_pilot(
        self, rows: PilotRows, decays: np.ndarray, rngs: Sequence[np.random.Generator]
    ) -> list[pilot.Length]:
        training, held_out = self._training, rows.held_out
        model = copy_of(training.model)
        weights = [of_run * rows.may_train + LEFT_OUT for of_run in self.weights]
        descent = self._descent(model, weights, decays, rngs)

        # Rare cells count for more than their rows, but not so much that a few rows decide.
        # The offsets make up for the part of the balancing that the weights lack.
        evenness = _HELD_OUT_EVENNESS if self._offsets else 1.0
        row_weights = np.stack([weights[held_out] for weights in training.sampling_weights()])
        row_weights = row_weights**evenness * training.data.stands_for(held_out)
        offsets = [(1 - evenness) * table for table in self._offsets]
        logits_after = {}

        def losses_after(steps: int) -> np.ndarray:
            descent.run_until(steps * self.batch_size, lambda _: _PILOT_RATE * self.rates)
            runs = len(self.rates) if training.stacked else None
            logits_after[steps] = rows.logits(model, self._objective, runs)
            losses = rows.held_out_losses(logits_after[steps], offsets)
            return np.average(losses, axis=1, weights=row_weights)

        if self.goes_on_from_pilot:
            keep = partial(_copy_weights, model, training)
            lengths = pilot.best_lengths(losses_after, len(self.rates), pilot.SPARSE_CHECKS, keep)
        else:
            lengths = pilot.best_lengths(losses_after, len(self.rates))
        descent.close()
        return [
            length._replace(stand_ins=rows.stand_ins(logits_after[length.steps], run))
            for run, length in enumerate(lengths)
        ]

    def describe(self, run: int, length: int, *, piloted: bool) -> str:
        steps = math.ceil(length / self.batch_size)
        sentence = (
            f"AdamW took {steps:,} steps of {self.batch_size} rows, with weight decay "
            f"{self.decays[run]:.3g}"
        )
        if piloted:
            sentence += "; pilot runs on held-out training rows chose what was not given"
        weights = self._training.data.weights(self._training.settings[run].sampling)
        if not np.allclose(weights, 1):
            how = "logit offsets" if self._offsets else "drawing rare rows more often"
            sentence += f". The cells were balanced by {how}"
        return f"{sentence}."


@torch.no_grad()
def _copy_weights(source: nn.Module, training: Training, runs: np.ndarray) -> None:
    """Give the model in training the source's weights, for the runs of this mask."""
    if not training.stacked:
        training.model.load_state_dict(source.state_dict())
        return
    for ours, theirs in zip(training.model.parameters(), source.parameters(), strict=True):
        for run in np.flatnonzero(runs):
            ours[run] = theirs[run]


def _lambdas(settings: Sequence[Settings]) -> list[float]:
    return [one.lambda_ for one in settings]


def _batch_size(rows: int) -> int:
    if rows <= 1000:
        return 64
    return 128 if rows <= 50_000 else 256


def _has_levelled_off(curves: Curves) -> bool:
    """Whether the main loss falls much more slowly at the end than it did on average."""
    losses = curves.get("main", next(iter(curves.values())))
    if len(losses) < 3:
        return False
    last_fall = (losses[-3] - losses[-1]) / 2
    mean_fall = (losses[0] - losses[-1]) / (len(losses) - 1)
    return last_fall <= max(mean_fall / 2, losses[-1] / 1000) or mean_fall <= 0
