"""The one gradient loop: it takes an optimiser's steps, and keeps the losses that they saw.

It can train a *stack* of runs at once: weights and batches then have a leading axis for the run.
"""

import itertools
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial

import numpy as np
import torch
from torch import Tensor

from aadcache.training.gradient.batches import Generators, Sampler, TrainingRows
from aadcache.training.gradient.optimizers import StackedSGD
from aadcache.training.model import Model
from aadcache.training.predictor import Curves
from aadcache.workers import check_wanted

Rates = Callable[[np.ndarray], np.ndarray]
"""From a column of step numbers, each run's learning rate at each. A constant has no step axis."""
Step = Callable[[Tensor, Tensor], Tensor]
"""From the rows' numbers and the optimiser's coefficients, the (loss, run) losses of that step."""

_STEPS_PLANNED_AT_ONCE = 512
_STEPS_BEFORE_CAPTURE = 3
_ONE_CAPTURE_AT_A_TIME = threading.Lock()


class Loop:
    """Each run draws its batches from its own generator."""

    def __init__(
        self, model: Model, sampler: Sampler, optimizer: StackedSGD, rngs: Generators, rates: Rates
    ) -> None:
        _keep_freed_memory()
        lambdas = [one.lambda_ for one in sampler.settings]
        main_weights = torch.tensor(lambdas, dtype=torch.float32, device=sampler.device)
        latest: dict[str, Tensor] = {}

        # This does not refer to the loop, so the rows in memory are freed as soon as the loop is.
        def take_step(rows: TrainingRows, picks: Tensor, coefficients: Tensor) -> Tensor:
            losses = model.loss(rows.batch(picks))
            optimizer.step(model.total_loss(losses, main_weights), coefficients)
            # A user's module may give a loss on some steps only. Its last value then stands.
            for name in latest.keys() & losses.keys() if latest else losses:
                latest[name] = losses[name].detach()
            return torch.stack(list(latest.values()))

        self._take_step, self._latest, self._optimizer = take_step, latest, optimizer
        self._batches = sampler.steps(rngs)
        self._coefficients = _coefficients(optimizer, rates, sampler)
        # An ordinary module may branch on its data, which a CUDA graph would not replay.
        self._replays = sampler.stacked and sampler.device.startswith("cuda")
        self._rows: TrainingRows | None = None
        self._step: Step
        self._history: list[Tensor] = []
        self._batch_sizes: list[int] = []
        self.rows_seen = 0

    def run_until(self, rows_seen: int) -> None:
        """Step until so many rows have been drawn."""
        with _flushing_denormals(), self._optimizer.watching():
            while self.rows_seen < rows_seen:
                check_wanted()
                rows, picks = next(self._batches)
                if rows is not self._rows:
                    step = partial(self._take_step, rows)
                    self._rows, self._step = rows, ReplayedStep(step) if self._replays else step
                self._history.append(self._step(picks, next(self._coefficients)))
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


def _coefficients(optimizer: StackedSGD, rates: Rates, sampler: Sampler) -> Iterator[Tensor]:
    """Each step's. Many go to the device at once, since a copy to a GPU waits until it is idle."""
    for first in itertools.count(step=_STEPS_PLANNED_AT_ONCE):
        steps = first + np.arange(_STEPS_PLANNED_AT_ONCE)
        table = np.broadcast_to(rates(steps[:, None]), (len(steps), len(sampler.settings)))
        coefficients = optimizer.coefficients(table, steps)
        yield from torch.tensor(coefficients, dtype=torch.float32, device=sampler.device)


class ReplayedStep:
    """A step as a CUDA graph for each batch size. Launching its kernels from Python is slow.

    A graph reads and writes the very tensors that it was captured with.
    """

    def __init__(self, step: Step) -> None:
        self._step = step
        self._steps_taken = 0
        self._graphs: dict[int, tuple[torch.cuda.CUDAGraph, Tensor, Tensor, Tensor]] = {}

    def __call__(self, picks: Tensor, coefficients: Tensor) -> Tensor:
        self._steps_taken += 1
        if self._steps_taken <= _STEPS_BEFORE_CAPTURE:  # these set up cuBLAS and the losses' state
            return self._step(picks, coefficients)
        batch_size = picks.shape[-1]
        if batch_size not in self._graphs:
            graph = torch.cuda.CUDAGraph()
            its_picks, its_coefficients = picks.clone(), coefficients.clone()
            with _capturing(graph, picks.device):
                its_losses = self._step(its_picks, its_coefficients)
            self._graphs[batch_size] = graph, its_picks, its_coefficients, its_losses
        graph, its_picks, its_coefficients, its_losses = self._graphs[batch_size]
        its_picks.copy_(picks)
        its_coefficients.copy_(coefficients)
        graph.replay()
        return its_losses.clone()


@contextmanager
def _capturing(graph: torch.cuda.CUDAGraph, device: torch.device) -> Iterator[None]:
    """Capture through `torch.cuda.graph`, which first frees the memory of finished graphs.

    It also waits for the whole GPU, which is forbidden while another thread captures.
    """
    capture = torch.cuda.graph(graph, stream=_stream(device), capture_error_mode="thread_local")
    with _ONE_CAPTURE_AT_A_TIME, torch.cuda.device(device), capture:
        yield


@cache
def _stream(device: torch.device) -> torch.cuda.Stream:
    """One for all the captures on a GPU, since cuBLAS keeps a workspace for each stream."""
    return torch.cuda.Stream(device)


def _keep_freed_memory() -> None:
    """Stop glibc from giving each step's gradients back to the system, only to fault them in again.

    Once it has freed a block of up to 32 MiB, it keeps twice that much. See M_MMAP_THRESHOLD in
    mallopt(3). Elsewhere this does nothing.
    """
    np.empty(31 * 2**20, np.uint8)


@contextmanager
def _flushing_denormals() -> Iterator[None]:
    """A dead unit's velocity decays into numbers so small that some processors crawl on them."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
