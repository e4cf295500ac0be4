"""SGD and AdamW, with a learning rate and a decoupled weight decay for each run of a stack.

PyTorch's optimiser classes have one rate for a whole tensor, and take seconds to import. Whatever
changes from step to step comes into `step` as a tensor, so that a CUDA graph stays right.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd.graph import GradientEdge, get_gradient_edge
from torch.optim.sgd import sgd

from aadcache.training.layers import Dense, dense_layers, trainable

_MOMENTUM = 0.9
_SQUARES_MOMENTUM = 0.999
_EPSILON = 1e-8


class StackedSGD:
    """SGD with momentum, as in the paper. `decays` has each run's weight decay."""

    def __init__(self, model: nn.Module, decays: Sequence[float]) -> None:
        self._weights = trainable(model)
        self._momenta = [torch.zeros_like(weight) for weight in self._weights]
        self._decays = np.array(decays)

    def coefficients(self, rates: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """For these (step, run) rates, what `step` takes at each step. Steps count from 0.

        That is two rows: each run's step size, and the share of its weights that the decay leaves.
        """
        kept_shares = (1 - rates * self._decays).clip(min=0)
        return np.stack([rates, kept_shares], axis=1)

    @contextmanager
    def watching(self) -> Iterator[None]:
        """The model must compute the losses for `step` within this."""
        yield

    def step(self, losses: Tensor, coefficients: Tensor) -> None:
        """Take one step down each run's loss."""
        step_sizes, kept_shares = coefficients
        # Runs share no weights, so scaling a run's loss by its rate scales its gradient alone.
        gradients = torch.autograd.grad(losses @ step_sizes, self._weights, materialize_grads=True)
        by_weight = zip(self._weights, self._momenta, gradients, strict=True)
        self._decay(kept_shares)
        with torch.no_grad():
            for weight, momentum, gradient in by_weight:
                torch.add(gradient, momentum, alpha=_MOMENTUM, out=momentum)
                weight.sub_(momentum)

    @torch.no_grad()
    def _decay(self, kept_shares: Tensor) -> None:
        if self._decays.any():
            by_run = _by_run(kept_shares)
            for weight in self._weights:
                if weight.ndim > 1:  # an ordinary module's biases are spared
                    weight.mul_(by_run)


class DenseSGD(StackedSGD):
    """The same steps, but faster, for our own models, whose weights are all in `Dense` layers.

    At batches of 50, storing gradients as large as the weights and reading them again is a tenth
    of a step. So the matrix product that computes a gradient adds it straight to the momentum.
    """

    def __init__(self, model: nn.Module, decays: Sequence[float]) -> None:
        super().__init__(model, decays)
        self._momentum_of = dict(zip(self._weights, self._momenta, strict=True))
        self._layers = dense_layers(model)
        self._calls: list[tuple[Dense, Tensor, GradientEdge]] = []

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Note each layer's input, and where to ask autograd for its output's gradient."""

        def note(layer: Dense, inputs: tuple[Tensor], output: Tensor) -> None:
            self._calls.append((layer, inputs[0], get_gradient_edge(output)))

        with ExitStack() as hooks:
            for layer in self._layers:
                hooks.enter_context(layer.register_forward_hook(note))
            yield

    def step(self, losses: Tensor, coefficients: Tensor) -> None:
        step_sizes, kept_shares = coefficients
        calls, self._calls = self._calls, []
        gradients = torch.autograd.grad(losses @ step_sizes, [output for _, _, output in calls])
        self._decay(kept_shares)
        with torch.no_grad():
            ones = gradients[0].new_ones(len(losses), 1, gradients[0].shape[1])
            for (layer, x, _), gradient in zip(calls, gradients, strict=True):
                self._momentum_of[layer.weight].baddbmm_(x.mT, gradient)
                self._momentum_of[layer.bias].baddbmm_(ones, gradient)  # the sum over the rows
            self._subtract_and_shrink_momenta()

    def _subtract_and_shrink_momenta(self) -> None:
        """weight -= momentum and then momentum *= 0.9, in a single pass over the memory.

        PyTorch's fused SGD does just that if its dampening of 1 makes it ignore the gradients.
        """
        sgd(
            self._weights,
            self._momenta,
            list(self._momenta),
            lr=1 / _MOMENTUM,
            momentum=_MOMENTUM,
            dampening=1,
            weight_decay=0,
            nesterov=False,
            maximize=False,
            fused=True,
        )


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

    def step(self, losses: Tensor, coefficients: Tensor) -> None:
        step_sizes, kept_shares = coefficients
        gradients = torch.autograd.grad(losses.sum(), self._weights, materialize_grads=True)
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
