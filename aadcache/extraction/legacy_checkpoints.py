"""Reading the files that PyTorch wrote before 1.6, such as LightCNN's published weights.

PyTorch 2.16 opens these only with `weights_only=False`, which would run any code in them.

Such a file is five pickles: a magic number, a version, facts about the machine, the contents, and
the keys of the storages. Each storage follows, as its length in 8 bytes and then its values.
"""

import io
import pickle
from collections import Counter, OrderedDict
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

_MAGIC_NUMBER = 0x1950A86A20F9469CFC6C
_DTYPES = {
    "DoubleStorage": torch.float64,
    "FloatStorage": torch.float32,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "LongStorage": torch.int64,
    "IntStorage": torch.int32,
    "ShortStorage": torch.int16,
    "CharStorage": torch.int8,
    "ByteStorage": torch.uint8,
    "BoolStorage": torch.bool,
}


def read_legacy(path: Path) -> Any:
    """The file's contents on the CPU. Anything but tensors and plain data raises an error."""
    file = io.BytesIO(path.read_bytes())
    storages: dict[str, Tensor] = {}

    def next_pickle() -> Any:
        return _PlainDataUnpickler(file, storages).load()

    if next_pickle() != _MAGIC_NUMBER:
        raise ValueError("PyTorch did not write this file.")
    _version, _machine, contents, keys = (next_pickle() for _ in range(4))
    # The tensors in `contents` are views of these storages, which are still to be filled.
    for key in keys:
        storage = storages.pop(key)
        length = file.read(8)
        filled = file.readinto(storage.view(torch.uint8).numpy().data)
        if length != len(storage).to_bytes(8, "little") or filled < storage.nbytes:
            raise EOFError("The file ends inside a tensor.")
    if storages:
        raise ValueError("The file lacks the values of a tensor.")
    return contents


def _tensor(storage: Tensor, offset: int, shape: Any, strides: Any, *_: Any) -> Tensor:
    return storage.as_strided(shape, strides, storage.storage_offset() + offset)


def _parameter(tensor: Tensor, *_: Any) -> Tensor:
    return tensor


def _device(kind: str, *_: Any) -> str:
    return kind


def _bytes(text: str, _encoding: str) -> bytes:
    return text.encode("latin-1")


# All that a pickle may call, each with the harmless thing that is called in its place.
_ALLOWED = {
    "collections.OrderedDict": OrderedDict,
    "collections.Counter": Counter,  # the milestones of a learning-rate scheduler
    "argparse.Namespace": SimpleNamespace,
    "__builtin__.set": set,
    "_codecs.encode": _bytes,
    **{str(dtype): dtype for dtype in _DTYPES.values()},
    "torch.Size": tuple,
    "torch.device": _device,
    "torch._utils._rebuild_tensor": _tensor,
    "torch._utils._rebuild_tensor_v2": _tensor,
    "torch._utils._rebuild_parameter": _parameter,
}


class _PlainDataUnpickler(pickle.Unpickler):
    """See "Restricting Globals" in the documentation of Python's `pickle`."""

    def __init__(self, file: io.BytesIO, storages: dict[str, Tensor]) -> None:
        super().__init__(file, encoding="latin-1")  # the oldest files come from Python 2
        self._storages = storages

    def find_class(self, module: str, name: str) -> Any:
        if module in ("torch", "torch.cuda") and name in _DTYPES:
            return _DTYPES[name]
        if f"{module}.{name}" not in _ALLOWED:
            raise pickle.UnpicklingError(f"The GLOBAL {module}.{name} is not allowed.")
        return _ALLOWED[f"{module}.{name}"]

    def persistent_load(self, saved: Any) -> Tensor:
        if saved[0] != "storage":
            raise pickle.UnpicklingError("The GLOBAL of a whole module is not allowed.")
        _, dtype, key, _location, length, view = saved
        if key not in self._storages:
            self._storages[key] = torch.empty(length, dtype=dtype)
        _view_key, start, _view_length = view or (key, 0, length)
        return self._storages[key][start:]
