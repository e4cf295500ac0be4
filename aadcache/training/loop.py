"""The one gradient loop. It trains a stack of runs at once; a single run is a stack of one."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from aadcache.protocol.sampling import draw
from aadcache.protocol.settings import Settings
from aadcache.training.data import TrainingData, Window
from aadcache.training.layers import Dense, Descent, Mlp, cross_entropy
from aadcache.training.model import Fitted, Model
from aadcache.workers import check_wanted

Curves = dict[str, list[float]]
_STEPS_BEFORE_CAPTURE = 3


@contextmanager
def _flushing_denormals() -> Iterator[None]:
    """A dead unit's velocity decays into numbers so small that some processors crawl on them."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


class Batch(NamedTuple):
    v: Tensor
    """(run, row, feature), standardised."""
    targets: Tensor
    attrs: Tensor
    groups: Tensor


class Network(Model):
    """A model that this loop can train."""

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        """Each run's losses by name. They are summed, with λ as the weight of `main`."""
        return {"main": cross_entropy(self.heads(self.encode(batch.v)), batch.targets)}

    def layers(self) -> list[Dense]:
        return [module for module in self.modules() if isinstance(module, Dense)]


@dataclass
class Loop:
    """Runs in a stack share `epochs` and `batch_size`; all else may differ."""

    network: Network
    data: TrainingData
    settings: Sequence[Settings]
    device: str

    def __post_init__(self) -> None:
        self.rngs = [np.random.default_rng(settings.seed) for settings in self.settings]
        for layer in self.network.layers():
            layer.initialize(self.rngs)
        self.network.to(self.device)

    @_flushing_denormals()
    def train(
        self, part: torch.nn.Module | None = None, weights: Sequence[np.ndarray] | None = None
    ) -> list[Curves]:
        """Train `part` (all by default), drawing each run's rows by its `weights` (by default
        those of its sampling). Returns each run's mean losses by epoch."""
        data, part = self.data, part or self.network
        by_sampling = {name: data.weights(name) for name in {s.sampling for s in self.settings}}
        weights = weights or [by_sampling[settings.sampling] for settings in self.settings]
        rates, lambdas = self._tensor(np.array([(s.lr, s.lambda_) for s in self.settings], "f4").T)
        descent = Descent([module for module in part.modules() if isinstance(module, Mlp)], rates)
        totals: dict[str, Tensor] = {}
        curves: list[Curves] = [{} for _ in self.settings]

        def stepper(window: Window) -> Callable[[Tensor], None]:
            v = self._tensor(window.features)
            labels = [self._tensor(a[window.rows]) for a in (data.targets, data.attrs, data.groups)]

            def step(picks: Tensor) -> None:
                losses = self.network.losses(
                    Batch(torch.embedding(v, picks), *(column[picks] for column in labels))
                )
                terms = [
                    lambdas * loss if name == "main" else loss for name, loss in losses.items()
                ]
                descent.step(sum(terms[1:], terms[0]))
                for name, loss in losses.items():
                    if name not in totals:
                        totals[name] = torch.zeros_like(loss)
                    totals[name].add_(loss.detach(), alpha=picks.shape[1])

            return _replayed(step) if v.is_cuda else step

        step = None
        for epoch in range(self.settings[0].epochs):
            for window in data.windows(epoch):
                step = stepper(window) if data.streamed or step is None else step
                for picks in self._draw(weights, window).split(self.settings[0].batch_size, dim=1):
                    check_wanted()
                    step(picks)
            for name, total in totals.items():
                for run, value in zip(curves, (total / len(data)).tolist(), strict=True):
                    run.setdefault(name, []).append(value)
                total.zero_()
        descent.close()
        return curves

    def results(self, curves: Sequence[Curves]) -> list[Fitted]:
        """Take the stack apart into one model for each run."""
        stacked = {k: values for k, values in self.network.state_dict().items() if values.ndim == 3}
        return [
            (
                self.network.fitted(
                    self.data, {k: v[run : run + 1] for k, v in stacked.items()}
                ).to(self.device),
                {"curves": losses},
            )
            for run, losses in enumerate(curves)
        ]

    def _draw(self, weights: Sequence[np.ndarray], window: Window) -> Tensor:
        pairs = zip(weights, self.rngs, strict=True)
        return self._tensor(
            np.stack([draw(w[window.rows] * window.shares, window.draws, rng) for w, rng in pairs])
        )

    def _tensor(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(values).to(self.device)


def fit_network(
    kind: type[Network], data: TrainingData, settings: Sequence[Settings], device: str
) -> list[Fitted]:
    loop = Loop(kind(data.shape), data, settings, device)
    return loop.results(loop.train())


def _replayed(step: Callable[[Tensor], None]) -> Callable[[Tensor], None]:
    """Record the step as a CUDA graph for each batch size: launching its kernels one by one from
    Python takes far longer than running them."""
    graphs: dict[int, tuple[torch.cuda.CUDAGraph, Tensor]] = {}
    steps_taken = 0

    def replay(picks: Tensor) -> None:
        nonlocal steps_taken
        steps_taken += 1
        if steps_taken <= _STEPS_BEFORE_CAPTURE:  # these set up cuBLAS and the running totals
            step(picks)
            return
        if picks.shape[1] not in graphs:
            graphs[picks.shape[1]] = graph, slot = torch.cuda.CUDAGraph(), picks.clone()
            with torch.cuda.device(slot.device), torch.cuda.stream(torch.cuda.Stream()):
                graph.capture_begin(capture_error_mode="thread_local")
                step(slot)
                graph.capture_end()
        graph, slot = graphs[picks.shape[1]]
        slot.copy_(picks)
        graph.replay()

    return replay
