"""SGD and AdamW, with a learning rate and a decoupled weight decay for each run of a stack.

`torch.optim` has one rate for a whole tensor, and takes seconds to import. Whatever changes from
step to step comes into `step` as a tensor, so that a CUDA graph of it stays right.
"""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd.graph import get_gradient_edge

from aadcache.training.layers import DensePass, dense_layers

_MOMENTUM = 0.9
_SQUARES_MOMENTUM = 0.999
_EPSILON = 1e-8


class StackedSGD:
    """SGD with momentum, as in the paper. `decays` has each run's weight decay."""

    def __init__(self, model: nn.Module, decays: Sequence[float]) -> None:
        self._weights: list[Tensor] = [one for one in model.parameters() if one.requires_grad]
        self._momenta = [torch.zeros_like(weight) for weight in self._weights]
        self._decays = np.array(decays)

    def coefficients(self, rates: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """For these (step, run) rates, what `step` takes at each step. Steps count from 0.

        That is two rows: each run's step size, and the share of its weights that the decay leaves.
        """
        kept_shares = (1 - rates * self._decays).clip(min=0)
        return np.stack([rates, kept_shares], axis=1)

    def step(self, losses: Callable[[], Tensor], coefficients: Tensor) -> None:
        """Take one step down each run's loss. Calling `losses` runs the model."""
        step_sizes, kept_shares = coefficients
        # Runs share no weights, so scaling a run's loss by its rate scales its gradient alone.
        self._add_gradients(lambda: losses() @ step_sizes)
        with torch.no_grad():
            self._decay(kept_shares)
            torch._foreach_sub_(self._weights, self._momenta)

    def _add_gradients(self, loss: Callable[[], Tensor]) -> None:
        """momentum = 0.9 * momentum + gradient"""
        gradients = torch.autograd.grad(loss(), self._weights, materialize_grads=True)
        torch._foreach_mul_(self._momenta, _MOMENTUM)
        torch._foreach_add_(self._momenta, gradients)

    def _decay(self, kept_shares: Tensor) -> None:
        if self._decays.any():
            by_run = _by_run(kept_shares)
            for weight in self._weights:
                if weight.ndim > 1:  # an ordinary module's biases are spared
                    weight.mul_(by_run)


class DenseSGD(StackedSGD):
    """The same steps, faster, for a model whose weights are all in `Dense` layers that run once.

    At batches of 50, storing a gradient as large as the weights and then reading it again is a
    fifth of a step. So one matrix product computes it and adds it to the momentum.
    """

    def __init__(self, model: nn.Module, decays: Sequence[float]) -> None:
        super().__init__(model, decays)
        self._layers = dense_layers(model)
        self._momentum_of = dict(zip(self._weights, self._momenta, strict=True))

    def _add_gradients(self, loss: Callable[[], Tensor]) -> None:
        passes: list[DensePass] = []
        for layer in self._layers:
            layer.passes = passes
        total = loss()
        for layer in self._layers:
            layer.passes = None

        outputs, biases = [one.output for one in passes], [one.layer.bias for one in passes]
        gradients = torch.autograd.grad(total, [*outputs, *map(get_gradient_edge, biases)])
        of_outputs, of_biases = gradients[: len(passes)], gradients[len(passes) :]
        with torch.no_grad():
            for one, gradient in zip(passes, of_outputs, strict=True):
                self._momentum_of[one.layer.weight].baddbmm_(one.input.mT, gradient, beta=_MOMENTUM)
        momenta = [self._momentum_of[bias] for bias in biases]
        torch._foreach_mul_(momenta, _MOMENTUM)
        torch._foreach_add_(momenta, of_biases)


class StackedAdamW(StackedSGD):
    """With Adam's step size for each weight (Loshchilov and Hutter, 2019)."""

    def __init__(self, model: nn.Module, decays: Sequence[float]) -> None:
        super().__init__(model, decays)
        self._squares = [torch.zeros_like(weight) for weight in self._weights]

    def coefficients(self, rates: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """With Adam's correction for moving averages that start at zero."""
        taken = steps[:, None] + 1
        coefficients = super().coefficients(rates, steps)
        coefficients[:, 0] *= np.sqrt(1 - _SQUARES_MOMENTUM**taken) / (1 - _MOMENTUM**taken)
        return coefficients

    def step(self, losses: Callable[[], Tensor], coefficients: Tensor) -> None:
        step_sizes, kept_shares = coefficients
        gradients = torch.autograd.grad(losses().sum(), self._weights, materialize_grads=True)
        by_weight = zip(self._weights, self._momenta, self._squares, gradients, strict=True)
        by_run = _by_run(step_sizes)
        with torch.no_grad():
            self._decay(kept_shares)
            for weight, mean, square, gradient in by_weight:
                mean.lerp_(gradient, 1 - _MOMENTUM)
                square.mul_(_SQUARES_MOMENTUM)
                square.addcmul_(gradient, gradient, value=1 - _SQUARES_MOMENTUM)
                direction = square.sqrt().add_(_EPSILON)
                torch.div(mean, direction, out=direction)
                weight.addcmul_(direction, by_run, value=-1)


def _by_run(values: Tensor) -> Tensor:
    """Shaped to multiply a stack's weights, or a single run's weights of any shape."""
    return values[0] if len(values) == 1 else values[:, None, None]
