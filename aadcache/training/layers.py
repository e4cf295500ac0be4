"""Layers with a leading *runs* axis, which take their own step of SGD during the backward pass."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

MOMENTUM = 0.9


class Dense(nn.Module):
    """One linear layer for each run of a stack: (run, row, inputs) to (run, row, outputs).

    Between `start` and `stop`, every backward pass through it is a step of SGD with momentum, so
    it may be used only once in a loss. Adding the gradient straight into the velocity saves two
    passes over the weights, which at batches of 50 cost as much as the products. It also spares
    `torch.optim`, which takes seconds to import.
    """

    weight: Tensor
    bias: Tensor

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.inputs, self.outputs = inputs, outputs
        self.rate: Tensor | None = None
        self.velocity: list[Tensor] = []

    def initialize(self, rngs: Sequence[np.random.Generator]) -> None:
        """As `nn.Linear` does, but from each run's own generator."""
        for name, rows in (("weight", self.inputs), ("bias", 1)):
            values = np.stack([rng.random((rows, self.outputs), np.float32) for rng in rngs])
            self.register_buffer(
                name, torch.from_numpy(values).mul(2).sub_(1).mul_(self.inputs**-0.5)
            )

    def start(self, rates: Tensor) -> None:
        # A tensor that asks for a gradient makes autograd visit even the first layer.
        self.rate = rates.view(-1, 1, 1).clone().requires_grad_()
        self.velocity = [torch.zeros_like(self.weight), torch.zeros_like(self.bias)]

    def stop(self) -> None:
        self.rate, self.velocity = None, []

    def forward(self, x: Tensor) -> Tensor:
        if self.rate is None:
            return torch.baddbmm(self.bias, x, self.weight)
        return _Step.apply(x, self.rate, self)


class _Step(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, rate: Tensor, layer: Dense) -> Tensor:
        context.save_for_backward(x)
        context.layer = layer
        return torch.baddbmm(layer.bias, x, layer.weight)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, None, None]:  # type: ignore[override]
        (x,), layer = context.saved_tensors, context.layer
        weight, (of_weight, of_bias) = layer.weight, layer.velocity
        passed_on = torch.bmm(gradient, weight.mT) if context.needs_input_grad[0] else None
        of_weight.baddbmm_(x.mT, gradient, beta=MOMENTUM)
        torch.add(gradient.sum(1, keepdim=True), of_bias, alpha=MOMENTUM, out=of_bias)
        weight.addcmul_(of_weight, layer.rate, value=-1)
        layer.bias.addcmul_(of_bias, layer.rate, value=-1)
        return passed_on, None, None


class Mlp(nn.ModuleList):
    """Dense layers with ReLU between them."""

    def __init__(self, *widths: int) -> None:
        super().__init__(Dense(inputs, outputs) for inputs, outputs in pairwise(widths))

    def forward(self, x: Tensor) -> Tensor:
        for depth, layer in enumerate(self):
            x = layer(x.relu() if depth else x)
        return x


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
        nn.functional.cross_entropy(scores.mT, labels[..., i], ignore_index=-1, reduction="none")
        for i, scores in enumerate(logits)
    ]
    return sum(losses[1:], losses[0])


def cross_entropy(logits: Sequence[Tensor], labels: Tensor) -> Tensor:
    """Each run's mean over the batch."""
    return row_losses(logits, labels).mean(1)
