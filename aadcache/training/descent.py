"""Taking gradient steps on a model, and keeping the losses that they saw."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from aadcache.training.batches import Batch, Rows, Sampler
from aadcache.training.cuda_graphs import ReplayedStep
from aadcache.training.optimizers import Optimizer
from aadcache.workers import check_wanted

Curves = dict[str, list[float]]


class Objective(NamedTuple):
    """What to train, as functions of the model, so that they serve a copy of it as well."""

    loss: Callable[[Any, Batch], Mapping[str, Tensor]] = lambda model, batch: model.loss(batch)
    logits: Callable[[Any, Tensor], Sequence[Tensor]] = lambda model, features: model(features)
    part: Callable[[Any], nn.Module] = lambda model: model
    """The part of the model whose weights change."""


class Descent:
    def __init__(
        self,
        model: nn.Module,
        objective: Objective,
        optimizer: Optimizer,
        sampler: Sampler,
        lambdas: Sequence[float],
    ) -> None:
        self._loss = partial(objective.loss, model)
        self._total_loss = model.total_loss
        self._optimizer = optimizer
        self._batches = iter(sampler)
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

    def curves(self, lengths: Sequence[int], points: Sequence[int]) -> list[Curves]:
        """For each run, each loss's mean in `points` equal parts of its first `lengths` rows."""
        history = torch.stack(self._history).cpu().numpy()  # (step, loss, run)
        sizes = np.array(self._batch_sizes)
        seen_before = np.cumsum(sizes) - sizes
        all_curves = []
        for run, (length, count) in enumerate(zip(lengths, points, strict=True)):
            own = seen_before < length
            part = seen_before[own] * count // length
            rows = np.bincount(part, sizes[own])
            curves = {}
            for index, name in enumerate(self._latest):
                totals = np.bincount(part, sizes[own] * history[own, index, run])
                curves[name] = (totals[rows > 0] / rows[rows > 0]).tolist()
            all_curves.append(curves)
        return all_curves

    def _take_step(self, rows: Rows, picks: Tensor) -> None:
        losses = {name: loss.reshape(-1) for name, loss in self._loss(rows.batch(picks)).items()}
        self._optimizer.step(self._total_loss(losses, self._lambdas))
        # Written in place, since a replayed graph returns nothing.
        if not self._latest:
            self._latest = {name: torch.zeros_like(loss) for name, loss in losses.items()}
        for name, latest in self._latest.items():
            if name in losses:
                latest.copy_(losses[name].detach())


@contextmanager
def _flushing_denormals() -> Iterator[None]:
    """A dead unit's velocity decays into numbers so small that some processors crawl on them."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
