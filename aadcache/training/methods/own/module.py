"""A user's PyTorch module with a `loss`, trained by the gradient loop one run at a time."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from aadcache.errors import AadcacheError, listing
from aadcache.protocol.settings import Option, Settings, Value, options_of
from aadcache.training.data import Shape, TrainingData
from aadcache.training.gradient.batches import Batch, TrainingRows
from aadcache.training.gradient.schedules import Training
from aadcache.training.layers import copy_of, dense_layers
from aadcache.training.methods import GRADIENT_SETTINGS, CodeDiffers
from aadcache.training.methods.own import OwnMethod, Reference, showing_users_line, wrong_result
from aadcache.training.model import Model, TrainedModel
from aadcache.training.predictor import Fitted

_CHECK_ROWS = 64
_NOISE_LOGITS = "logits_on_noise"
"""Stored with the weights, to tell whether the code that is named later computes the same."""


class ModuleMethod(OwnMethod):
    def __init__(self, given: Any, reference: Reference | None) -> None:
        extends_ours = issubclass(given if isinstance(given, type) else type(given), Model)
        super().__init__(given, reference, "network" if extends_ours else "module")
        self.weighs_losses = extends_ours  # AAD is the only one that users are given to extend
        if not callable(getattr(given, "loss", None)):
            raise AadcacheError(f"The module {self.name} needs a method loss(self, batch).")
        if self.is_class:
            first = next(iter(inspect.signature(given).parameters.values()), None)
            if first is None or (first.name != "shape" and first.default is not first.empty):
                raise AadcacheError(f"{self.name} takes no shape. Write __init__(self, shape).")
        if clashes := self.options().keys() & set(GRADIENT_SETTINGS):
            raise AadcacheError(
                f"{self.name} has an option {listing(sorted(clashes))}, as the training loop does. "
                "Give yours another name."
            )

    def options(self) -> dict[str, Option]:
        """An instance is built already, so it has none."""
        return options_of(self.given) if self.is_class else {}

    def fit(self, data: TrainingData, settings: Sequence[Settings], device: str) -> list[Fitted]:
        return [self._fit_one(data, one, device) for one in settings]

    def load(
        self, shape: Shape, options: Mapping[str, Value], tensors: Mapping[str, np.ndarray]
    ) -> TrainedModel:
        weights = dict(tensors)
        expected = weights.pop(_NOISE_LOGITS, None)  # runs of format 1 and 2 have none
        with showing_users_line(self.name), torch.random.fork_rng(devices=[]):
            model = self._build(shape, options)
            try:
                trained = TrainedModel.from_tensors(model, weights)
            except RuntimeError as error:  # the weights have other names or shapes
                raise CodeDiffers from error
            actual = _logits_on_noise(model, "cpu").numpy()
        # A GPU rounds otherwise than the CPU does.
        if expected is not None and np.abs(actual - expected).max() > 0.01 * expected.std():
            raise CodeDiffers
        return trained

    def _fit_one(self, data: TrainingData, settings: Settings, device: str) -> Fitted:
        gpus = [device] if device.startswith("cuda") else []
        with showing_users_line(self.name), torch.random.fork_rng(gpus), torch.enable_grad():
            torch.manual_seed(settings.seed)  # for the module's first weights, and its dropout
            model = self._build(data.shape, settings.options)
            takes_offsets = settings.recipe == "adaptive" and _applies_offsets(model, data, device)
            training = Training(
                model, data, [settings], device, stacked=False, takes_offsets=takes_offsets
            )
            (fitted,) = model.fit_stack(training)
            model.register_buffer(_NOISE_LOGITS, _logits_on_noise(model, device))
            return fitted

    def _build(self, shape: Shape, options: Mapping[str, Value]) -> "_Checked":
        self.prepare_imports()
        module = self.given(shape, **options) if self.is_class else copy_of(self.given)
        return _Checked(shape, module, self.name)


def _logits_on_noise(model: Model, device: str) -> Tensor:
    torch.manual_seed(0)
    noise = torch.randn(_CHECK_ROWS, model.shape.width)
    return torch.cat(model(noise.to(device)), dim=1).detach().float()


def _applies_offsets(model: "_Checked", data: TrainingData, device: str) -> bool:
    """Whether the loss goes through `batch.cross_entropy` or `batch.adjusted`, as one call shows.

    If it does not, offsets would have no effect, and the cells must be balanced by drawing rows.
    """
    calls = []

    class Watched(Batch):
        def adjusted(self, logits: Sequence[Tensor]) -> list[Tensor]:
            calls.append(logits)
            return super().adjusted(logits)

    scratch = copy_of(model)
    for layer in dense_layers(scratch):
        layer.initialize([np.random.default_rng(0)])
    rows = data.sample(_CHECK_ROWS)
    picks = torch.arange(len(rows), device=device)
    batch = TrainingRows(data, rows, data.features(rows), (), device).batch(picks)
    with torch.random.fork_rng([device] if device.startswith("cuda") else []):
        scratch.to(device).train().loss(Watched(**vars(batch)))
    return bool(calls)


class _Checked(Model):
    """The user's module, with what it returns checked and brought to our own models' form."""

    def __init__(self, shape: Shape, module: nn.Module, name: str) -> None:
        super().__init__(shape)
        self.module: Any = module
        self.name = name

    def encode(self, v: Tensor) -> Tensor:
        return self.module.encode(v) if isinstance(self.module, Model) else v

    def forward(self, v: Tensor) -> list[Tensor]:
        with showing_users_line(self.name):
            returned = self.module(v)
        logits = list(returned) if isinstance(returned, list | tuple) else [returned]
        shapes = [tuple(one.shape) if isinstance(one, Tensor) else None for one in logits]
        expected = [(v.shape[0], classes) for classes in self.shape.classes]
        if shapes != expected:
            raise wrong_result(
                type(self.module).forward,
                "must return (row, class) logits, or a list of them with one for each target. "
                f"Expected shapes {expected}, but got {shapes}.",
            )
        return logits

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        returned = self.module.loss(batch)
        losses = returned if isinstance(returned, Mapping) else {"main": returned}
        are_scalars = all(isinstance(one, Tensor) and one.numel() == 1 for one in losses.values())
        if not (are_scalars and "main" in losses and losses["main"].requires_grad):
            raise wrong_result(
                type(self.module).loss,
                "must return a tensor with one number that depends on the weights, "
                "or a dict of such tensors, of which one is named 'main'.",
            )
        return {str(name): one.float().reshape(1) for name, one in losses.items()}
