"""The optimisers of the gradient loop, with a learning rate for each run of a stack.

`torch.optim` has one rate for a whole tensor, and takes seconds to import. Whatever changes from
step to step is kept in tensors here, so that a CUDA graph of `step` stays right.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

MOMENTUM = 0.9
_SQUARES_MOMENTUM = 0.999
_EPSILON = 1e-8


class Optimizer(ABC):
    """`decays` is each run's decoupled weight decay, which spares an ordinary module's biases."""

    def __init__(self, parameters: Iterable[nn.Parameter], decays: Sequence[float]) -> None:
        self.parameters = [parameter for parameter in parameters if parameter.requires_grad]
        self._decays = np.array(decays)
        self._step_sizes = self.parameters[0].new_zeros(len(decays))
        self._kept_shares = torch.ones_like(self._step_sizes)

    def prepare(self, rates: np.ndarray) -> None:
        """Set each run's learning rate for the next step."""
        self._step_sizes.copy_(torch.from_numpy(self._to_step_sizes(rates)))
        if self._decays.any():
            self._kept_shares.copy_(torch.from_numpy((1 - rates * self._decays).clip(min=0)))

    @abstractmethod
    def step(self, losses: Tensor) -> None:
        """Take one step down each run's loss."""

    def _to_step_sizes(self, rates: np.ndarray) -> np.ndarray:
        return rates

    def _gradients(self, loss: Tensor) -> Sequence[Tensor]:
        return torch.autograd.grad(loss, self.parameters, materialize_grads=True)

    def _decay(self, weight: Tensor) -> None:
        if self._decays.any() and weight.ndim > 1:
            weight.mul_(_by_run(self._kept_shares))


class StackedSGD(Optimizer):
    """SGD with momentum, as in the paper."""

    def __init__(self, parameters: Iterable[nn.Parameter], decays: Sequence[float]) -> None:
        super().__init__(parameters, decays)
        self._velocities = [torch.zeros_like(parameter) for parameter in self.parameters]

    def step(self, losses: Tensor) -> None:
        # Runs share no weights, so scaling a run's loss by its rate scales its gradient alone.
        gradients = self._gradients(losses @ self._step_sizes)
        with torch.no_grad():
            for weight, velocity, gradient in zip(
                self.parameters, self._velocities, gradients, strict=True
            ):
                torch.add(gradient, velocity, alpha=MOMENTUM, out=velocity)
                self._decay(weight)
                weight.sub_(velocity)


class StackedAdamW(Optimizer):
    """Adam with decoupled weight decay (Loshchilov and Hutter, 2019)."""

    def __init__(self, parameters: Iterable[nn.Parameter], decays: Sequence[float]) -> None:
        super().__init__(parameters, decays)
        self._means = [torch.zeros_like(parameter) for parameter in self.parameters]
        self._squares = [torch.zeros_like(parameter) for parameter in self.parameters]
        self._steps_taken = 0

    def step(self, losses: Tensor) -> None:
        gradients = self._gradients(losses.sum())
        with torch.no_grad():
            for weight, mean, square, gradient in zip(
                self.parameters, self._means, self._squares, gradients, strict=True
            ):
                mean.lerp_(gradient, 1 - MOMENTUM)
                square.mul_(_SQUARES_MOMENTUM)
                square.addcmul_(gradient, gradient, value=1 - _SQUARES_MOMENTUM)
                direction = square.sqrt().add_(_EPSILON)
                torch.div(mean, direction, out=direction)
                self._decay(weight)
                weight.addcmul_(direction, _by_run(self._step_sizes), value=-1)

    def _to_step_sizes(self, rates: np.ndarray) -> np.ndarray:
        """With Adam's correction for moving averages that start at zero."""
        self._steps_taken += 1
        correction = math.sqrt(1 - _SQUARES_MOMENTUM**self._steps_taken)
        return rates * correction / (1 - MOMENTUM**self._steps_taken)


def _by_run(values: Tensor) -> Tensor:
    """Shaped to multiply a stack's weights, or a single run's weights of any shape."""
    return values[0] if len(values) == 1 else values[:, None, None]
