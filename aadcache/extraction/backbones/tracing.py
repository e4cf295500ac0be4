"""Telling one of a user's modules from another by what it computes.

Weights are not enough: a pool's size, an attribute or a line of `forward` changes the features
too. So the module is run once, and each tensor operation is noted with its arguments. Unlike the
features, those notes do not depend on how a processor rounds. Unlike the source, they do not
depend on comments, names or counters.
"""

import hashlib
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode

from aadcache.devices import torch_threads

_FROM_OUTSIDE_TORCH = "aten.lift_fresh"  # the operation behind torch.from_numpy and torch.tensor


def computation_digest(model: nn.Module, shape: tuple[int, ...]) -> str:
    """SHA-256 of the operations that lead from pixels of this shape to the model's outputs."""
    notes = _trace(model, torch.zeros(shape))
    if any(note.startswith(_FROM_OUTSIDE_TORCH) for note in notes):
        # Work done outside PyTorch shows only in its results, which a blank image may hide.
        noise = torch.randint(256, shape, generator=torch.Generator().manual_seed(0))
        notes += _trace(model, noise.float())
    return hashlib.sha256("\n".join(notes).encode()).hexdigest()


def _trace(model: nn.Module, pixels: Tensor) -> list[str]:
    recorder = _Recorder()
    with torch_threads(1), torch.inference_mode(), torch.jit.optimized_execution(False):
        model(pixels)  # some modules build tables on their first call only
        with recorder:
            outputs = model(pixels)
        return [*recorder.notes, recorder.describe(outputs)]


class _Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.notes: list[str] = []
        self._names: dict[int, str] = {}
        self._alive: list[Tensor] = []  # so that no id is used twice

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        self.notes.append(f"{func} {self.describe(args)} {self.describe(kwargs)}")
        result = func(*args, **kwargs)
        values = result if isinstance(result, list | tuple) else [result]
        for index, value in enumerate(values):
            if isinstance(value, Tensor):
                self._name(value, f"result {index} of step {len(self.notes)}")
        return result

    def describe(self, value: Any) -> str:
        """A computed tensor is known by the step that made it, and any other by its contents."""
        if isinstance(value, Tensor):
            if id(value) not in self._names:
                self._name(value, _contents_digest(value))
            return self._names[id(value)]
        if isinstance(value, dict):
            return self.describe(sorted(value.items()))
        if isinstance(value, list | tuple):
            return f"[{', '.join(map(self.describe, value))}]"
        if isinstance(value, torch.Generator | torch.ScriptObject):  # these print their address
            return type(value).__name__
        return repr(value)

    def _name(self, tensor: Tensor, name: str) -> None:
        self._names[id(tensor)] = name
        self._alive.append(tensor)


def _contents_digest(tensor: Tensor) -> str:
    values = tensor.dequantize() if tensor.is_quantized else tensor.to_dense()
    flat = values.detach().cpu().flatten().clone(memory_format=torch.contiguous_format)
    contents = hashlib.sha256(flat.view(torch.uint8).numpy().data).hexdigest()
    return f"{tensor.dtype}{tuple(tensor.shape)} {contents}"
