"""The one gradient loop: it takes steps on a model, and keeps the losses that they saw."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import numpy as np
import torch
from torch import Tensor

from aadcache.training.gradient.batches import Rows, Sampler
from aadcache.training.gradient.optimizers import StackedAdamW, StackedSGD
from aadcache.training.model import Model
from aadcache.training.predictor import Curves
from aadcache.workers import check_wanted

_STEPS_BEFORE_CAPTURE = 3


class Loop:
    """Each run has its own generator of batches, and its own weight decay."""

    def __init__(
        self,
        model: Model,
        sampler: Sampler,
        rngs: Sequence[np.random.Generator],
        decays: Sequence[float],
    ) -> None:
        self._model = model
        optimizer = StackedSGD if sampler.settings[0].recipe == "paper" else StackedAdamW
        self._optimizer = optimizer(model.parameters(), decays)
        self._batches = sampler.steps(rngs)
        lambdas = [one.lambda_ for one in sampler.settings]
        self._lambdas = torch.tensor(lambdas, dtype=torch.float32, device=sampler.device)
        # An ordinary module may branch on its data, which a CUDA graph would not replay.
        self._replays = sampler.stacked and sampler.device.startswith("cuda")
        self._rows: Rows | None = None
        self._step: Callable[[Tensor], None]
        self._latest: dict[str, Tensor] = {}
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

    def close(self) -> None:
        """Free the rows in memory now. The step refers back to this object, so they would stay."""
        del self._batches, self._rows, self._step

    def curves(self, lengths: Sequence[int], points: int) -> list[Curves]:
        """For each run, each loss's mean in `points` equal parts of its first `lengths` rows."""
        history = torch.stack(self._history).cpu().numpy()  # (step, loss, run)
        sizes = np.array(self._batch_sizes)
        seen_before = np.cumsum(sizes) - sizes
        all_curves = []
        for run, length in enumerate(lengths):
            own = seen_before < length
            part = seen_before[own] * points // length
            rows = np.bincount(part, sizes[own])
            curves = {}
            for index, name in enumerate(self._latest):
                totals = np.bincount(part, sizes[own] * history[own, index, run])
                curves[name] = (totals[rows > 0] / rows[rows > 0]).tolist()
            all_curves.append(curves)
        return all_curves

    def _take_step(self, rows: Rows, picks: Tensor) -> None:
        by_name = self._model.loss(rows.batch(picks))
        losses = {name: loss.reshape(-1) for name, loss in by_name.items()}
        self._optimizer.step(self._model.total_loss(losses, self._lambdas))
        # Written in place, since a replayed graph returns nothing.
        if not self._latest:
            self._latest = {name: torch.zeros_like(loss) for name, loss in losses.items()}
        for name, latest in self._latest.items():
            if name in losses:
                latest.copy_(losses[name].detach())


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
