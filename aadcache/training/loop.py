"""The one gradient loop. It trains a stack of runs at once, or a single ordinary module."""

import copy
from collections.abc import Sequence

import numpy as np
from torch import nn

from aadcache.protocol.settings import Settings
from aadcache.training.data import TrainingData
from aadcache.training.descent import Objective
from aadcache.training.layers import dense_layers
from aadcache.training.model import Model, TrainedModel
from aadcache.training.predictor import Fitted
from aadcache.training.recipes import (
    Outcome,
    Schedule,
    Training,
    train_adaptively,
    train_as_published,
)


class Loop:
    """Runs in a stack share their recipe, `epochs`, `batch_size` and the method's own options.

    If `stacked`, batches have a leading axis for the run, and so must every parameter. Otherwise
    there is one run, and the model may be any module.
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
        if stacked:
            _check_stackable(model)
        self.rngs = [np.random.default_rng(one.seed) for one in settings]
        for layer in dense_layers(model):
            layer.initialize(self.rngs)
        self.model = model.to(device).train()
        self._training = Training(
            model=self.model,
            data=data,
            settings=settings,
            rngs=self.rngs,
            device=device,
            stacked=stacked,
            takes_offsets=takes_offsets,
        )

    def train(
        self,
        objective: Objective | None = None,
        weights: Sequence[np.ndarray] | None = None,
        schedules: Sequence[Schedule] | None = None,
    ) -> list[Outcome]:
        """Minimise the objective, by default the model's own loss.

        For a method's further stage, each run draws the rows by its `weights`. Where the length of
        training is not fixed, that stage follows `schedules`.
        """
        training, objective = self._training, objective or Objective()
        if training.settings[0].recipe == "paper":
            return train_as_published(training, objective, weights)
        return train_adaptively(training, objective, weights, schedules)

    def results(self, outcomes: Sequence[Outcome]) -> list[Fitted]:
        """Take the stack apart into one trained model for each run."""
        training = self._training
        fitted = []
        for run, outcome in enumerate(outcomes):
            model = _one_run(self.model, run) if training.stacked else self.model
            trained = TrainedModel(model, *training.data.moments).to(training.device)
            fitted.append(
                Fitted(
                    trained, outcome.curves, outcome.choice, outcome.converged, outcome.stand_ins
                )
            )
        return fitted


def _check_stackable(model: Model) -> None:
    """The runs of a stack would share any parameter that lies outside a `Dense`."""
    stacked = {id(p) for layer in dense_layers(model) for p in layer.parameters()}
    for name, parameter in model.named_parameters():
        if id(parameter) not in stacked:
            raise TypeError(
                f"{type(model).__name__}.{name} has no axis for the run. Use Dense layers."
            )


def _one_run(stack: Model, run: int) -> Model:
    """A copy of the model that holds only this run's weights."""
    slices = {id(p): nn.Parameter(p.detach()[run : run + 1].clone()) for p in stack.parameters()}
    return copy.deepcopy(stack, memo=slices)  # the memo gives each parameter's "copy" in advance
