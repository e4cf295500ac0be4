"""The optimiser of the gradient loop."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

MOMENTUM = 0.9


class StackedSGD:
    """SGD with momentum, and with a learning rate for each run of a stack.

    `torch.optim` has one rate for a whole tensor, and takes seconds to import.
    """

    def __init__(self, parameters: Iterable[nn.Parameter], rates: Tensor) -> None:
        self.parameters = [parameter for parameter in parameters if parameter.requires_grad]
        self.velocities = [torch.zeros_like(parameter) for parameter in self.parameters]
        self.rates = rates

    def step(self, losses: Tensor) -> None:
        """Take one step down each run's loss."""
        # Runs share no weights, so scaling a run's loss by its rate scales its gradient alone.
        scaled = losses @ self.rates
        gradients = torch.autograd.grad(scaled, self.parameters, materialize_grads=True)
        with torch.no_grad():
            for weight, velocity, gradient in zip(
                self.parameters, self.velocities, gradients, strict=True
            ):
                torch.add(gradient, velocity, alpha=MOMENTUM, out=velocity)
                weight.sub_(velocity)
