"""Layers with a leading *runs* axis, and the SGD that trains them."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

MOMENTUM = 0.9


class Dense(nn.Module):
    """One linear layer for each run of a stack: (run, row, inputs) to (run, row, outputs)."""

    weight: Tensor
    bias: Tensor

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.inputs, self.outputs = inputs, outputs

    def initialize(self, rngs: Sequence[np.random.Generator]) -> None:
        """As `nn.Linear` does, but from each run's own generator."""
        for name, rows in (("weight", self.inputs), ("bias", 1)):
            values = np.stack([rng.random((rows, self.outputs), np.float32) for rng in rngs])
            self.register_buffer(
                name, torch.from_numpy(values).mul(2).sub_(1).mul_(self.inputs**-0.5)
            )

    def forward(self, x: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, x, self.weight)


class Mlp(nn.ModuleList):
    """Dense layers with ReLU between them.

    While a `Descent` holds it, a backward pass adds its gradients straight into the velocities, so
    it may be used only once in a loss. That saves two passes over the weights, which at batches
    of 50 cost as much as the products.
    """

    def __init__(self, *widths: int) -> None:
        super().__init__(Dense(inputs, outputs) for inputs, outputs in pairwise(widths))
        self.descent: Descent | None = None

    def forward(self, x: Tensor) -> Tensor:
        if self.descent:
            return _Backpropagated.apply(x, self.descent.anchor, self.descent.states[self])
        return _activations(x, self)[-1]


class _State(NamedTuple):
    weight: Tensor
    bias: Tensor
    weight_velocity: Tensor
    bias_velocity: Tensor


class Descent:
    """SGD with momentum for some `Mlp`s, with a rate for each run.

    `torch.optim` has no such rates, and takes seconds to import. All weights are moved into one
    buffer, so that a step is one operation.
    """

    def __init__(self, mlps: Sequence[Mlp], rates: Tensor) -> None:
        layers = [layer for mlp in mlps for layer in mlp]
        tensors: list[Any] = [tensor for layer in layers for tensor in (layer.weight, layer.bias)]
        # Each tensor starts on a cache line and lies transposed, which suits BLAS best.
        parts = [nn.functional.pad(t.mT.flatten(), (0, -t.numel() % 16)) for t in tensors]
        self.weights = torch.cat(parts)
        self.velocities, self.rates = torch.zeros_like(self.weights), rates
        # A tensor that asks for a gradient makes autograd visit even the first layer.
        self.anchor = torch.zeros((), device=rates.device, requires_grad=True)

        def views(whole: Tensor) -> Iterator[Tensor]:
            for part, like in zip(whole.split(list(map(len, parts))), tensors, strict=True):
                yield part[: like.numel()].view(like.mT.shape).mT

        weights, velocities = views(self.weights), views(self.velocities)
        self.states: dict[Mlp, list[_State]] = {mlp: [] for mlp in mlps}
        for mlp in mlps:
            mlp.descent = self
            for layer in mlp:
                state = _State(next(weights), next(weights), next(velocities), next(velocities))
                layer.weight, layer.bias = state.weight, state.bias
                self.states[mlp].append(state)

    def step(self, loss: Tensor) -> None:
        """Descend on each run's loss. The velocities carry the rates."""
        (loss @ self.rates).backward()
        self.weights.sub_(self.velocities)

    def close(self) -> None:
        for mlp in self.states:
            mlp.descent = None


def _activations(x: Tensor, layers: Iterable[Any]) -> list[Tensor]:
    """Each layer's input, then the output."""
    values = [x]
    for depth, layer in enumerate(layers):
        values.append(torch.baddbmm(layer.bias, values[-1].relu_() if depth else x, layer.weight))
    return values


class _Backpropagated(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, anchor: Tensor, layers: list[_State]) -> Tensor:
        *inputs, output = _activations(x, layers)
        context.save_for_backward(*inputs)
        context.layers = layers
        return output

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, None, None]:  # type: ignore[override]
        inputs, gradient = context.saved_tensors, gradient.contiguous()
        ones = gradient.new_ones(len(gradient), 1, gradient.shape[1])
        for depth, layer in reversed(list(enumerate(context.layers))):
            layer.weight_velocity.mT.baddbmm_(gradient.mT, inputs[depth], beta=MOMENTUM)
            layer.bias_velocity.baddbmm_(ones, gradient, beta=MOMENTUM)
            if depth or context.needs_input_grad[0]:
                gradient = torch.bmm(gradient, layer.weight.mT)
            if depth:
                gradient.mul_(inputs[depth].sign())  # through the ReLU
        return gradient if context.needs_input_grad[0] else None, None, None


class Gate(Mlp):
    """The paper's attention module: a weight in (0, 1) for each feature."""

    def __init__(self, width: int) -> None:
        super().__init__(width, 128, width)

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x).sigmoid()


class Heads(nn.ModuleList):
    """A classifier for each label; by default the paper's."""

    def __init__(
        self, width: int, counts: Sequence[int], hidden: Sequence[int] = (128, 64)
    ) -> None:
        super().__init__(Mlp(width, *hidden, count) for count in counts)

    def forward(self, x: Tensor) -> list[Tensor]:
        return [head(x) for head in self]


def row_losses(logits: Sequence[Tensor], labels: Tensor) -> Tensor:
    """(run, row) cross-entropy, summed over the (run, row, label) labels; -1 counts as nothing."""
    losses = [
        nn.functional.cross_entropy(
            scores.flatten(0, 1), labels[..., i].flatten(), ignore_index=-1, reduction="none"
        ).view(labels.shape[:2])
        for i, scores in enumerate(logits)
    ]
    return sum(losses[1:], losses[0])


def cross_entropy(logits: Sequence[Tensor], labels: Tensor) -> Tensor:
    """Each run's mean over the batch."""
    return row_losses(logits, labels).mean(1)
