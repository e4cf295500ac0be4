"""Replaying a training step as a CUDA graph. Launching its kernels from Python takes far longer
than running them."""

from collections.abc import Callable

import torch
from torch import Tensor

_STEPS_BEFORE_CAPTURE = 3


class ReplayedStep:
    """Wraps a step that takes the batch's row numbers, with one graph for each batch size."""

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
