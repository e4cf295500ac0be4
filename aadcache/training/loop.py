"""The one gradient loop. It trains a stack of runs at once, or a single ordinary module."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from aadcache.protocol.sampling import draw
from aadcache.protocol.settings import Settings
from aadcache.training.cuda_graphs import ReplayedStep
from aadcache.training.data import TrainingData, Window
from aadcache.training.layers import dense_layers
from aadcache.training.model import Model, TrainedModel
from aadcache.training.optimizers import StackedSGD
from aadcache.training.predictor import Fitted
from aadcache.workers import check_wanted

Curves = dict[str, list[float]]


class Batch(NamedTuple):
    """The training rows of one step, as a method's `loss` gets them.

    Attributes:
        features: Floats of shape (row, feature), standardised unless that is switched off.
        targets: Class numbers of shape (row, target).
        attrs: Group numbers of shape (row, attribute). An unknown group is -1.
        groups: A number for each row's combination of the attributes, or -1 if any is unknown.
    """

    features: Tensor
    targets: Tensor
    attrs: Tensor
    groups: Tensor


Loss = Callable[[Batch], Mapping[str, Tensor]]


class Loop:
    """Runs in a stack share `epochs`, `batch_size` and the method's own options.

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
    ) -> None:
        if stacked:
            _check_stackable(model)
        self.data, self.settings, self.device, self.stacked = data, settings, device, stacked
        self.rngs = [np.random.default_rng(one.seed) for one in settings]
        for layer in dense_layers(model):
            layer.initialize(self.rngs)
        self.model = model.to(device).train()

    def train(
        self,
        loss: Loss,
        part: nn.Module | None = None,
        weights: Sequence[np.ndarray] | None = None,
    ) -> list[Curves]:
        """Minimise the loss, and return each run's mean losses by epoch.

        `part` is the part of the model to train, by default all of it. Each run draws the rows
        by its `weights`, by default those of its sampling.
        """
        if weights is None:
            samplings = {one.sampling for one in self.settings}
            of_sampling = {sampling: self.data.weights(sampling) for sampling in samplings}
            weights = [of_sampling[one.sampling] for one in self.settings]
        parameters = (self.model if part is None else part).parameters()
        optimizer = StackedSGD(parameters, self._by_run([one.lr for one in self.settings]))
        totals: dict[str, Tensor] = {}
        curves: list[Curves] = [{} for _ in self.settings]

        step = None
        with _flushing_denormals():
            for epoch in range(self.settings[0].epochs):
                for window in self.data.windows(epoch):
                    if step is None or self.data.streamed:
                        step = self._step_function(window, loss, optimizer, totals)
                    for rows in self._batches(window, weights):
                        check_wanted()
                        step(rows)
                self._end_epoch(totals, curves)
        return curves

    def results(self, curves: Sequence[Curves]) -> list[Fitted]:
        """Take the stack apart into one trained model for each run."""
        fitted = []
        for run, losses in enumerate(curves):
            model = _one_run(self.model, run) if self.stacked else self.model
            trained = TrainedModel(model, *self.data.moments).to(self.device)
            fitted.append(Fitted(trained, curves=losses))
        return fitted

    def _step_function(
        self, window: Window, loss: Loss, optimizer: StackedSGD, totals: dict[str, Tensor]
    ) -> Callable[[Tensor], None]:
        """A function that takes one step on some rows of the window, and adds up their losses."""
        features = self._on_device(window.features)
        targets = self._on_device(self.data.targets[window.rows])
        attrs = self._on_device(self.data.attrs[window.rows])
        groups = self._on_device(self.data.groups[window.rows])
        lambdas = self._by_run([one.lambda_ for one in self.settings])

        def step(rows: Tensor) -> None:
            # `embedding` picks rows faster than indexing does.
            batch = Batch(torch.embedding(features, rows), targets[rows], attrs[rows], groups[rows])
            losses = {name: value.reshape(-1) for name, value in loss(batch).items()}
            terms = [lambdas * value if name == "main" else value for name, value in losses.items()]
            optimizer.step(sum(terms[1:], start=terms[0]))
            for name, value in losses.items():
                if name not in totals:
                    totals[name] = torch.zeros_like(value)
                totals[name].add_(value.detach(), alpha=rows.shape[-1])

        # An ordinary module may branch on its data, which a graph would not replay.
        return ReplayedStep(step) if features.is_cuda and self.stacked else step

    def _batches(self, window: Window, weights: Sequence[np.ndarray]) -> Sequence[Tensor]:
        """The row numbers of each step, within the window."""
        drawn = [
            draw(of_run[window.rows] * window.shares, window.draws, rng)
            for of_run, rng in zip(weights, self.rngs, strict=True)
        ]
        batch_size = self.settings[0].batch_size
        if self.stacked:
            return self._on_device(np.stack(drawn)).split(batch_size, dim=1)
        batches = self._on_device(drawn[0]).split(batch_size)
        if batch_size > 1 and len(batches[-1]) == 1:  # batch normalisation cannot take one row
            return (*batches[:-2], torch.cat(batches[-2:]))
        return batches

    def _end_epoch(self, totals: Mapping[str, Tensor], curves: Sequence[Curves]) -> None:
        for name, total in totals.items():
            means = (total / len(self.data)).tolist()
            for of_run, mean in zip(curves, means, strict=True):
                of_run.setdefault(name, []).append(mean)
            total.zero_()

    def _by_run(self, values: Sequence[float]) -> Tensor:
        return self._on_device(np.array(values, np.float32))

    def _on_device(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(values).to(self.device)


def _check_stackable(model: Model) -> None:
    """The runs of a stack would share any parameter that lies outside a `Dense`."""
    stacked = {id(p) for layer in dense_layers(model) for p in layer.parameters()}
    for name, parameter in model.named_parameters():
        if id(parameter) not in stacked:
            raise TypeError(
                f"{type(model).__name__}.{name} has no axis for the run. Build it from Dense "
                "layers."
            )


def _one_run(stack: Model, run: int) -> Model:
    """A copy of the model that holds only this run's weights."""
    slices = {id(p): nn.Parameter(p.detach()[run : run + 1].clone()) for p in stack.parameters()}
    return copy.deepcopy(stack, memo=slices)  # the memo gives each parameter's "copy" in advance


@contextmanager
def _flushing_denormals() -> Iterator[None]:
    """A dead unit's velocity decays into numbers so small that some processors crawl on them."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
