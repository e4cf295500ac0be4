"""Layers that can hold the weights of several runs, so that a sweep trains them all at once.

Each takes a (row, feature) tensor like any PyTorch layer. While a *stack* of runs is trained,
tensors have a leading axis for the run: (run, row, feature).
"""

import copy
from collections.abc import Sequence
from itertools import pairwise
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor, nn

Module = TypeVar("Module", bound=nn.Module)


class Dense(nn.Module):
    """A linear layer for each run of a stack."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.inputs, self.outputs = inputs, outputs
        self.weight = nn.Parameter(torch.zeros(1, inputs, outputs))
        self.bias = nn.Parameter(torch.zeros(1, 1, outputs))

    def initialize(self, rngs: Sequence[np.random.Generator]) -> None:
        """Draw weights as `nn.Linear` does, but from each run's own generator."""
        self.weight = self._uniform(rngs, self.inputs)
        self.bias = self._uniform(rngs, 1)

    def assign(self, head: np.ndarray) -> None:
        """Take one run's (input + 1, output) weights, whose last row is the bias."""
        self.weight.data[0] = torch.from_numpy(head[:-1])
        self.bias.data[0] = torch.from_numpy(head[-1:])

    def forward(self, x: Tensor) -> Tensor:
        if x.ndim == 2:
            return torch.addmm(self.bias[0], x, self.weight[0])
        return torch.baddbmm(self.bias, x, self.weight)

    def _uniform(self, rngs: Sequence[np.random.Generator], rows: int) -> nn.Parameter:
        draws = np.stack([rng.random((rows, self.outputs), np.float32) for rng in rngs])
        bound = self.inputs**-0.5
        return nn.Parameter((2 * torch.from_numpy(draws) - 1) * bound)


class Mlp(nn.ModuleList):
    """Dense layers with ReLU between them."""

    def __init__(self, *widths: int) -> None:
        super().__init__(Dense(inputs, outputs) for inputs, outputs in pairwise(widths))

    def forward(self, x: Tensor) -> Tensor:
        *hidden, last = self
        for layer in hidden:
            x = layer(x).relu_()
        return last(x)


class Gate(Mlp):
    """The paper's attention module: a weight in (0, 1) for each feature."""

    def __init__(self, width: int) -> None:
        super().__init__(width, 128, width)

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x).sigmoid_()


class Heads(nn.ModuleList):
    """A classifier for each label, with `counts` classes. The hidden widths are the paper's."""

    def __init__(
        self, width: int, counts: Sequence[int], hidden: Sequence[int] = (128, 64)
    ) -> None:
        super().__init__(Mlp(width, *hidden, count) for count in counts)

    def forward(self, x: Tensor) -> list[Tensor]:
        return [head(x) for head in self]


def dense_layers(network: nn.Module) -> list[Dense]:
    return [module for module in network.modules() if isinstance(module, Dense)]


def trainable(network: nn.Module) -> list[Tensor]:
    return [weight for weight in network.parameters() if weight.requires_grad]


def copy_of(module: Module) -> Module:
    """A deep copy. `copy.deepcopy` alone refuses computed weights, such as `weight_norm`'s."""
    computed = {
        id(value): value.detach().clone()
        for part in module.modules()
        for value in vars(part).values()
        if isinstance(value, Tensor) and not value.is_leaf
    }
    return copy.deepcopy(module, memo=computed)


def row_losses(logits: Sequence[Tensor], labels: Tensor, smoothing: float = 0) -> Tensor:
    """Each row's cross-entropy, summed over its (..., row, label) labels. Label -1 is unknown."""
    losses = []
    for index, scores in enumerate(logits):
        truth = labels[..., index]
        flat = nn.functional.cross_entropy(
            scores.flatten(0, -2),
            truth.flatten(),
            ignore_index=-1,
            reduction="none",
            label_smoothing=smoothing,
        )
        losses.append(flat.view(truth.shape))
    return sum(losses[1:], start=losses[0])


def cross_entropy(logits: Sequence[Tensor], labels: Tensor) -> Tensor:
    """The mean over the batch's rows."""
    return row_losses(logits, labels).mean(-1)
