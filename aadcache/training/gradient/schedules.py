"""The two schedules: train as the paper does, or adapt to the rows. `--set recipe=` picks one.

To adapt, *pilots* (runs that stop early on held-out rows) choose the length and the weight decay.
"""

import copy
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from torch import nn

from aadcache.protocol.settings import Settings
from aadcache.training.data import TrainingData, cell_weights
from aadcache.training.decisions.held_out import Holdout
from aadcache.training.gradient import pilot
from aadcache.training.gradient.batches import (
    Sampler,
    draws_beside_offsets,
    logit_offsets,
    sampling_weights,
)
from aadcache.training.gradient.loop import Loop
from aadcache.training.gradient.optimizers import DenseSGD, StackedAdamW, StackedSGD
from aadcache.training.layers import dense_layers
from aadcache.training.model import Model, TrainedModel
from aadcache.training.predictor import Curves, Fitted

_CURVE_POINTS = 10
_WIDER_MARGINS = 2
"""A loss that evens out the cells dwells on a small cell's rows, and so memorises them more."""
_LENGTH_FACTOR = 1.8
"""The final run's length over the pilot's best. It has more rows, and its rate dies away."""
_FINISH_FACTOR = 0.15
"""The same for a run that goes on from the pilot's best weights."""
_FINISH_RATE = 0.25
"""Such a run's first rate, as a share of the peak."""


class Outcome(NamedTuple):
    """What training tells of one run."""

    curves: Curves
    choice: str
    converged: bool
    length: int
    """How many rows it drew."""
    weight_decay: float
    pilot_logits: Sequence[np.ndarray] = ()


class Training:
    """A model's runs, which share their schedule, `epochs`, `batch_size` and the method's options.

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
        like: Sequence[Outcome] = (),
    ) -> list[Outcome]:
        """Minimise the loss of the model, or of a part of it.

        For a method's further stage, each run draws the rows by its `weights`. It needs no pilot,
        since it takes its length and weight decay from `like`.
        """
        if self.settings[0].recipe == "adaptive":
            return self._adaptively(part, self._adaptive_sampler(part, weights), like)
        return self._as_published(part, self._sampler(weights, offsets=[]))

    def results(self, outcomes: Sequence[Outcome]) -> list[Fitted]:
        """Take the stack apart into one trained model for each run."""
        fitted = []
        for run, (curves, choice, converged, _, _, logits) in enumerate(outcomes):
            model = _one_run(self.model, run) if self._stacked else self.model
            trained = TrainedModel(model, *self.data.moments).to(self.device)
            held_out = self._holdout.of_model(trained, logits) if logits else []
            fitted.append(Fitted(trained, curves, choice, converged, held_out))
        return fitted

    @cached_property
    def _holdout(self) -> Holdout:
        return Holdout(self.data)

    def _sampler(self, weights: Sequence[np.ndarray] | None, offsets: list[np.ndarray]) -> Sampler:
        weights = weights or sampling_weights(self.data, self.settings)
        return Sampler(self.data, self.settings, weights, offsets, self._stacked, self.device)

    def _adaptive_sampler(self, part: Model, weights: Sequence[np.ndarray] | None) -> Sampler:
        """Logit offsets do what they can of the sampling, in place of drawing rare rows often."""
        data, samplings = self.data, [one.sampling for one in self.settings]
        if not self._takes_offsets:
            return self._sampler(weights, offsets=[])
        if part.evens_out_cells:  # so only the small cells' margins are left for the offsets
            offsets = []
            for classes in data.targets.T:
                evenly = cell_weights(classes, data.groups, "cells")
                margins = logit_offsets(classes, data.groups, "cells", draws=evenly)
                offsets.append(_WIDER_MARGINS * np.stack([margins] * len(samplings)))
            # As published, every cell is drawn alike. One that batches lack could not be weighed.
            weights = [data.weights(one if one == "natural" else "cells") for one in samplings]
            return replace(self._sampler(weights, offsets), loss_evens_out_cells=True)

        draws = {name: draws_beside_offsets(data, name) for name in set(samplings)}
        offsets = []
        for classes in data.targets.T:
            tables = {
                name: logit_offsets(classes, data.groups, name, draws[name]) for name in draws
            }
            offsets.append(np.stack([tables[name] for name in samplings]))
        by_run = [draws[name] for name in samplings]
        if weights:  # a further stage chooses among the rows as the first one draws them
            by_run = [drawn * chosen for drawn, chosen in zip(by_run, weights, strict=True)]
        return self._sampler(by_run, offsets)

    def _as_published(self, part: Model, sampler: Sampler) -> list[Outcome]:
        """SGD at a constant rate."""
        epochs = self.settings[0].epochs
        assert epochs is not None
        length = epochs * len(self.data)
        rates = np.array([one.lr for one in self.settings])
        decays = [one.weight_decay or 0 for one in self.settings]
        optimizer = (DenseSGD if self._stacked else StackedSGD)(part, decays)
        loop = Loop(part, sampler, optimizer, self.rngs, lambda _: rates)
        loop.run_until(length)
        by_run = zip(loop.curves([length] * len(decays), epochs), decays, strict=True)
        return [Outcome(one, "", _has_levelled_off(one), length, decay) for one, decay in by_run]

    def _adaptively(self, part: Model, sampler: Sampler, like: Sequence[Outcome]) -> list[Outcome]:
        """AdamW with a cosine rate. What the settings leave open is chosen by pilot runs."""
        epochs, batch_size = self.settings[0].epochs, sampler.batch_size
        peak_rates = np.array([one.lr for one in self.settings])
        pilots, resumes_pilot = [], False
        if epochs is not None:
            lengths = [epochs * len(self.data)] * len(self.settings)
            decays = pilot.weight_decays(sampler)
        elif like:
            lengths = [max(one.length, pilot.FEWEST_STEPS * batch_size) for one in like]
            decays = [one.weight_decay for one in like]
        else:
            pilots = pilot.best_pilots(part, sampler, self._holdout, self._new_rngs)
            resumes_pilot = len(self.data) >= pilot.MANY_ROWS
            factor = _FINISH_FACTOR if resumes_pilot else _LENGTH_FACTOR
            steps = [max(round(factor * one.steps), pilot.FEWEST_STEPS) for one in pilots]
            lengths = [count * batch_size for count in steps]
            decays = [one.weight_decay for one in pilots]
        if resumes_pilot:
            peak_rates *= _FINISH_RATE

        def cosine_rates(steps: np.ndarray) -> np.ndarray:
            """A run that has reached its length stands still while the rest of its stack trains."""
            progress = np.minimum(steps * batch_size / np.array(lengths), 1)
            return peak_rates * (1 + np.cos(np.pi * progress)) / 2

        loop = Loop(part, sampler, StackedAdamW(part, decays), self._new_rngs(), cosine_rates)
        loop.run_until(max(lengths))

        outcomes = []
        for run, curves in enumerate(loop.curves(lengths, epochs or _CURVE_POINTS)):
            length = lengths[run] + (pilots[run].steps * batch_size if resumes_pilot else 0)
            choice = _describe(sampler, run, length, decays[run], piloted=bool(pilots))
            converged = pilots[run].converged if pilots else _has_levelled_off(curves)
            logits = pilots[run].logits if pilots else ()
            outcomes.append(Outcome(curves, choice, converged, length, decays[run], logits))
        return outcomes

    def _new_rngs(self) -> list[np.random.Generator]:
        """New for each stage, since how much a run has drawn depends on the rest of its stack."""
        return [rng.spawn(1)[0] for rng in self.rngs]


def _one_run(stack: Model, run: int) -> Model:
    """A copy of the model that holds only this run's weights."""
    slices = {id(p): nn.Parameter(p.detach()[run : run + 1].clone()) for p in stack.parameters()}
    return copy.deepcopy(stack, memo=slices)  # the memo gives each parameter's "copy" in advance


def _describe(sampler: Sampler, run: int, length: int, decay: float, *, piloted: bool) -> str:
    size = sampler.batch_size
    steps = math.ceil(length / size)
    sentence = f"AdamW took {steps:,} steps of {size} rows, with weight decay {decay:.3g}"
    if piloted:
        sentence += "; pilot runs on held-out training rows chose what was not given"
    if not np.allclose(sampler.data.weights(sampler.settings[run].sampling), 1):
        how = (
            "logit offsets"
            if sampler.offsets and not sampler.loss_evens_out_cells
            else "drawing rare rows more often"
        )
        sentence += f". The cells were balanced by {how}"
    if sampler.offsets and sampler.settings[run].sampling == "groups":
        sentence += ". The rarer classes were given a margin"
    return f"{sentence}."


def _has_levelled_off(curves: Curves) -> bool:
    """Whether the main loss falls much more slowly at the end than it did on average."""
    losses = curves["main"]
    if len(losses) < 3:
        return False
    last_fall = (losses[-3] - losses[-1]) / 2
    mean_fall = (losses[0] - losses[-1]) / (len(losses) - 1)
    return last_fall <= max(mean_fall / 2, losses[-1] / 1000) or mean_fall <= 0
