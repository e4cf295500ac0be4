"""The one gradient loop: it takes an optimiser's steps, and keeps the losses that they saw.

It can train a *stack* of runs at once: weights and batches then have a leading axis for the run.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from aadcache.training.gradient.batches import Generators, Sampler, TrainingRows
from aadcache.training.model import Model
from aadcache.training.predictor import Curves
from aadcache.workers import check_wanted

_MOMENTUM = 0.9
_SQUARES_MOMENTUM = 0.999
_EPSILON = 1e-8
_STEPS_BEFORE_CAPTURE = 3


class StackedSGD:
    """SGD with momentum, as in the paper, with a rate and a decoupled weight decay for each run.

    `torch.optim` has one rate for a whole tensor, and takes seconds to import. Whatever changes
    from step to step is kept in tensors here, so that a CUDA graph of `step` stays right.
    """

    def __init__(self, parameters: Iterable[nn.Parameter], decays: Sequence[float]) -> None:
        self._weights = [parameter for parameter in parameters if parameter.requires_grad]
        self._momenta = [torch.zeros_like(weight) for weight in self._weights]
        self._decays = np.array(decays)
        self._step_sizes = self._weights[0].new_zeros(len(decays))
        self._kept_shares = torch.ones_like(self._step_sizes)

    def prepare(self, rates: np.ndarray) -> None:
        """Set each run's learning rate for the next step."""
        self._step_sizes.copy_(torch.from_numpy(self._to_step_sizes(rates)))
        if self._decays.any():
            self._kept_shares.copy_(torch.from_numpy((1 - rates * self._decays).clip(min=0)))

    def step(self, losses: Tensor) -> None:
        """Take one step down each run's loss."""
        # Runs share no weights, so scaling a run's loss by its rate scales its gradient alone.
        loss = losses @ self._step_sizes
        gradients = torch.autograd.grad(loss, self._weights, materialize_grads=True)
        by_weight = zip(self._weights, self._momenta, gradients, strict=True)
        with torch.no_grad():
            for weight, velocity, gradient in by_weight:
                torch.add(gradient, velocity, alpha=_MOMENTUM, out=velocity)
                self._decay(weight)
                weight.sub_(velocity)

    def _to_step_sizes(self, rates: np.ndarray) -> np.ndarray:
        return rates

    def _decay(self, weight: Tensor) -> None:
        if self._decays.any() and weight.ndim > 1:  # an ordinary module's biases are spared
            weight.mul_(_by_run(self._kept_shares))


class StackedAdamW(StackedSGD):
    """The same, with Adam's step size for each weight (Loshchilov and Hutter, 2019)."""

    def __init__(self, parameters: Iterable[nn.Parameter], decays: Sequence[float]) -> None:
        super().__init__(parameters, decays)
        self._squares = [torch.zeros_like(weight) for weight in self._weights]
        self._steps_taken = 0

    def step(self, losses: Tensor) -> None:
        gradients = torch.autograd.grad(losses.sum(), self._weights, materialize_grads=True)
        by_weight = zip(self._weights, self._momenta, self._squares, gradients, strict=True)
        with torch.no_grad():
            for weight, mean, square, gradient in by_weight:
                mean.lerp_(gradient, 1 - _MOMENTUM)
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
        return rates * correction / (1 - _MOMENTUM**self._steps_taken)


def _by_run(values: Tensor) -> Tensor:
    """Shaped to multiply a stack's weights, or a single run's weights of any shape."""
    return values[0] if len(values) == 1 else values[:, None, None]


class Loop:
    """Each run draws its batches from its own generator."""

    def __init__(
        self, model: Model, sampler: Sampler, optimizer: StackedSGD, rngs: Generators
    ) -> None:
        lambdas = [one.lambda_ for one in sampler.settings]
        main_weights = torch.tensor(lambdas, dtype=torch.float32, device=sampler.device)
        latest: dict[str, Tensor] = {}

        # This does not refer to the loop, so the rows in memory are freed as soon as the loop is.
        def take_step(rows: TrainingRows, picks: Tensor) -> None:
            by_name = model.loss(rows.batch(picks))
            losses = {name: loss.reshape(-1) for name, loss in by_name.items()}
            optimizer.step(model.total_loss(losses, main_weights))
            # Written in place, since a replayed graph returns nothing.
            if not latest:
                latest.update({name: torch.zeros_like(loss) for name, loss in losses.items()})
            for name in latest.keys() & losses.keys():
                latest[name].copy_(losses[name].detach())

        self._take_step, self._latest, self._optimizer = take_step, latest, optimizer
        self._batches = sampler.steps(rngs)
        # An ordinary module may branch on its data, which a CUDA graph would not replay.
        self._replays = sampler.stacked and sampler.device.startswith("cuda")
        self._rows: TrainingRows | None = None
        self._step: Callable[[Tensor], None]
        self._history: list[Tensor] = []
        self._batch_sizes: list[int] = []
        self.rows_seen = 0

    def run_until(self, rows_seen: int, rates: Callable[[int], np.ndarray]) -> None:
        """Step until so many rows have been drawn. `rates` gives each run's, from that count."""
        with _flushing_denormals():
            while self.rows_seen < rows_seen:
                check_wanted()
                rows, picks = next(self._batches)
                if rows is not self._rows:
                    step = partial(self._take_step, rows)
                    self._rows, self._step = rows, ReplayedStep(step) if self._replays else step
                self._optimizer.prepare(rates(self.rows_seen))
                self._step(picks)
                self._history.append(torch.stack(list(self._latest.values())))
                self._batch_sizes.append(picks.shape[-1])
                self.rows_seen += picks.shape[-1]

    def curves(self, lengths: Sequence[int], points: int) -> list[Curves]:
        """For each run, each loss's mean in `points` equal parts of its first `lengths` rows."""
        history = torch.stack(self._history).cpu().numpy()  # (step, loss, run)
        sizes = np.array(self._batch_sizes)
        seen_before = np.cumsum(sizes) - sizes
        all_curves = []
        for run, length in enumerate(lengths):
            in_run = seen_before < length
            part = seen_before[in_run] * points // length
            rows = np.bincount(part, sizes[in_run])
            curves = {}
            for index, name in enumerate(self._latest):
                totals = np.bincount(part, sizes[in_run] * history[in_run, index, run])
                curves[name] = (totals[rows > 0] / rows[rows > 0]).tolist()
            all_curves.append(curves)
        return all_curves


class ReplayedStep:
    """A step as a CUDA graph for each batch size. Launching its kernels from Python is slow."""

    def __init__(self, step: Callable[[Tensor], None]) -> None:
        self._step = step
        self._steps_taken = 0
        self._graphs: dict[int, tuple[torch.cuda.CUDAGraph, Tensor]] = {}

    def __call__(self, rows: Tensor) -> None:
        self._steps_taken += 1
        if self._steps_taken <= _STEPS_BEFORE_CAPTURE:  # these set up cuBLAS and the running totals
            self._step(rows)
            return
        batch_size = rows.shape[-1]
        if batch_size not in self._graphs:
            self._graphs[batch_size] = self._capture(rows.clone())
        graph, its_input = self._graphs[batch_size]
        its_input.copy_(rows)
        graph.replay()

    def _capture(self, rows: Tensor) -> tuple[torch.cuda.CUDAGraph, Tensor]:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.device(rows.device), torch.cuda.stream(torch.cuda.Stream()):
            graph.capture_begin(capture_error_mode="thread_local")
            self._step(rows)
            graph.capture_end()
        return graph, rows


@contextmanager
def _flushing_denormals() -> Iterator[None]:
    """A dead unit's velocity decays into numbers so small that some processors crawl on them."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
