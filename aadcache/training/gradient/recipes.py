"""The two values of the setting `recipe`: train as the paper does, or as the rows suggest."""

import copy
import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from torch import nn

from aadcache.protocol.settings import Settings
from aadcache.training.data import TrainingData
from aadcache.training.decisions.held_out import Holdout
from aadcache.training.gradient import pilot
from aadcache.training.gradient.batches import Sampler, logit_offsets, sampling_weights
from aadcache.training.gradient.loop import Loop
from aadcache.training.layers import dense_layers
from aadcache.training.model import Model, TrainedModel
from aadcache.training.predictor import Curves, Fitted

_CURVE_POINTS = 10
_LENGTH_FACTOR = 1.8
"""The final run's length over the pilot's best. It has more rows, and its rate dies away."""
_FINISH_FACTOR = 0.6
"""The same for a run that goes on from the pilot's best weights."""
_FEWEST_STEPS = 30
_DECAY_WITHOUT_PILOT = 1.0


class Schedule(NamedTuple):
    """How many rows one run draws, and how strongly it is regularised."""

    rows: int
    weight_decay: float


class Outcome(NamedTuple):
    """What training tells of one run."""

    curves: Curves
    choice: str
    converged: bool
    schedule: Schedule
    pilot_logits: Sequence[np.ndarray] = ()


class Training:
    """A model's runs, which share their recipe, `epochs`, `batch_size` and the method's options.

    If `stacked`, batches have a leading axis for the run, and so must every parameter. Otherwise
    there is one run, and the model may be any module. `takes_offsets` says whether its loss
    applies a batch's logit offsets.
    """

    def __init__(
        self,
        model: Model,
        data: TrainingData,
        settings: Sequence[Settings],
        device: str,
        *,
        stacked: bool = True,
        takes_offsets: bool = True,
    ) -> None:
        self.data, self.settings, self.device = data, settings, device
        self._stacked, self._takes_offsets = stacked, takes_offsets
        self.rngs = [np.random.default_rng(one.seed) for one in settings]
        for layer in dense_layers(model):
            layer.initialize(self.rngs)
        self.model = model.to(device).train()

    def train(
        self,
        part: Model,
        weights: Sequence[np.ndarray] | None = None,
        schedules: Sequence[Schedule] | None = None,
    ) -> list[Outcome]:
        """Minimise the loss of the model, or of a part of it.

        For a method's further stage, each run draws the rows by its `weights`. Where the length of
        training is not given, that stage follows `schedules`.
        """
        data, settings = self.data, self.settings
        offsets = []
        if settings[0].recipe == "adaptive" and self._takes_offsets:
            weights = weights or [np.ones(len(data))] * len(settings)
            for classes in data.targets.T:
                by_run = [logit_offsets(classes, data.groups, one.sampling) for one in settings]
                offsets.append(np.stack(by_run))
        sampler = Sampler(
            data=data,
            settings=settings,
            weights=weights or sampling_weights(data, settings),
            offsets=offsets,
            stacked=self._stacked,
            device=self.device,
        )
        if settings[0].recipe == "paper":
            return self._as_published(part, sampler)
        return self._adaptively(part, sampler, schedules)

    def results(self, outcomes: Sequence[Outcome]) -> list[Fitted]:
        """Take the stack apart into one trained model for each run."""
        fitted = []
        for run, outcome in enumerate(outcomes):
            model = _one_run(self.model, run) if self._stacked else self.model
            trained = TrainedModel(model, *self.data.moments).to(self.device)
            held_out = []
            if outcome.pilot_logits:
                held_out = self._holdout.logits_for(trained, outcome.pilot_logits)
            fitted.append(
                Fitted(trained, outcome.curves, outcome.choice, outcome.converged, held_out)
            )
        return fitted

    @cached_property
    def _holdout(self) -> Holdout:
        return Holdout(self.data)

    def _as_published(self, part: Model, sampler: Sampler) -> list[Outcome]:
        """SGD at a constant rate."""
        epochs = self.settings[0].epochs
        assert epochs is not None
        length = epochs * len(self.data)
        rates = np.array([one.lr for one in self.settings])
        decays = [one.weight_decay or 0 for one in self.settings]
        loop = Loop(part, sampler, self.rngs, decays)
        loop.run_until(length, lambda _: rates)
        loop.close()
        by_run = zip(loop.curves([length] * len(decays), epochs), decays, strict=True)
        return [
            Outcome(curves, "", _has_levelled_off(curves), Schedule(length, decay))
            for curves, decay in by_run
        ]

    def _adaptively(
        self, part: Model, sampler: Sampler, schedules: Sequence[Schedule] | None
    ) -> list[Outcome]:
        """AdamW with a cosine schedule. What the settings leave open is chosen by pilot runs."""
        epochs, batch_size = self.settings[0].epochs, sampler.batch_size
        peak_rates = np.array([one.lr for one in self.settings])
        pilots, goes_on = [], False
        if schedules is None and epochs is not None:
            decays = pilot.weight_decays(sampler, _DECAY_WITHOUT_PILOT)
            schedules = [Schedule(epochs * len(self.data), decay) for decay in decays]
        elif schedules is None:
            pilots, goes_on = self._pilots(part, sampler), len(self.data) >= pilot.MANY_ROWS
            factor = _FINISH_FACTOR if goes_on else _LENGTH_FACTOR
            schedules = [
                Schedule(round(factor * one.steps) * batch_size, one.weight_decay) for one in pilots
            ]
        if goes_on:
            peak_rates *= pilot.PILOT_RATE
        shortest = _FEWEST_STEPS * batch_size if epochs is None else 0
        lengths = [max(one.rows, shortest) for one in schedules]
        decays = [one.weight_decay for one in schedules]

        def cosine_schedule(rows_seen: int) -> np.ndarray:
            """A run that has reached its length stands still while the rest of its stack trains."""
            progress = np.minimum(rows_seen / np.array(lengths), 1)
            return peak_rates * (1 + np.cos(np.pi * progress)) / 2

        loop = Loop(part, sampler, self._new_rngs(), decays)
        loop.run_until(max(lengths), cosine_schedule)
        loop.close()

        outcomes = []
        for run, curves in enumerate(loop.curves(lengths, epochs or _CURVE_POINTS)):
            pilot_rows = pilots[run].steps * batch_size if goes_on else 0
            schedule = Schedule(lengths[run] + pilot_rows, decays[run])
            choice = _describe(sampler, run, schedule, piloted=bool(pilots))
            converged = pilots[run].converged if pilots else _has_levelled_off(curves)
            logits = pilots[run].logits if pilots else ()
            outcomes.append(Outcome(curves, choice, converged, schedule, logits))
        return outcomes

    def _pilots(self, part: Model, sampler: Sampler) -> list[pilot.Pilot]:
        if len(self._holdout.rows):
            return pilot.best_pilots(part, sampler, self._holdout, self._new_rngs())
        # All the rows show one subject, so nothing can be measured.
        decays = pilot.weight_decays(sampler, _DECAY_WITHOUT_PILOT)
        return [pilot.Pilot(_FEWEST_STEPS, math.nan, decay, []) for decay in decays]

    def _new_rngs(self) -> list[np.random.Generator]:
        """How far a generator gets used depends on the rest of the stack, so none is used twice."""
        return [rng.spawn(1)[0] for rng in self.rngs]


def _one_run(stack: Model, run: int) -> Model:
    """A copy of the model that holds only this run's weights."""
    slices = {id(p): nn.Parameter(p.detach()[run : run + 1].clone()) for p in stack.parameters()}
    return copy.deepcopy(stack, memo=slices)  # the memo gives each parameter's "copy" in advance


def _describe(sampler: Sampler, run: int, schedule: Schedule, *, piloted: bool) -> str:
    steps = math.ceil(schedule.rows / sampler.batch_size)
    sentence = (
        f"AdamW took {steps:,} steps of {sampler.batch_size} rows, with weight decay "
        f"{schedule.weight_decay:.3g}"
    )
    if piloted:
        sentence += "; pilot runs on held-out training rows chose what was not given"
    if not np.allclose(sampler.data.weights(sampler.settings[run].sampling), 1):
        how = "logit offsets" if sampler.offsets else "drawing rare rows more often"
        sentence += f". The cells were balanced by {how}"
    return f"{sentence}."


def _has_levelled_off(curves: Curves) -> bool:
    """Whether the main loss falls much more slowly at the end than it did on average."""
    losses = curves["main"]
    if len(losses) < 3:
        return False
    last_fall = (losses[-3] - losses[-1]) / 2
    mean_fall = (losses[0] - losses[-1]) / (len(losses) - 1)
    return last_fall <= max(mean_fall / 2, losses[-1] / 1000) or mean_fall <= 0
