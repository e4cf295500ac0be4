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
from typing import Any, NamedTuple

import torch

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


class _Storage(NamedTuple):
    key: str
    start: int


class _Tensor(NamedTuple):
    """Where a tensor's values lie. It stands in for the tensor until the storages are read."""

    storage: _Storage
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


def read_legacy(path: Path) -> Any:
    """The file's contents on the CPU. Anything but tensors and plain data raises an error."""
    file = io.BytesIO(path.read_bytes())
    dtypes: dict[str, torch.dtype] = {}

    def next_pickle() -> Any:
        return _PlainDataUnpickler(file, dtypes).load()

    if next_pickle() != _MAGIC_NUMBER:
        raise ValueError("PyTorch did not write this file.")
    _version, _machine, contents, keys = (next_pickle() for _ in range(4))
    storages = {key: _read_storage(file, dtypes[key]) for key in keys}
    return _with_tensors(contents, storages)


def _read_storage(file: io.BytesIO, dtype: torch.dtype) -> torch.Tensor:
    header = file.read(8)
    size = int.from_bytes(header, "little") * dtype.itemsize
    values = file.read(size)
    if len(header) < 8 or len(values) < size:
        raise EOFError("The file ends inside a tensor.")
    if size == 0:
        return torch.empty(0, dtype=dtype)
    return torch.frombuffer(bytearray(values), dtype=dtype)


def _with_tensors(value: Any, storages: dict[str, torch.Tensor]) -> Any:
    if isinstance(value, _Tensor):
        storage = storages[value.storage.key]
        return storage.as_strided(value.shape, value.strides, value.storage.start + value.offset)
    if isinstance(value, dict):
        return {key: _with_tensors(item, storages) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_with_tensors(item, storages) for item in value)
    return value


def _tensor(storage: _Storage, offset: int, shape: Any, strides: Any, *_: Any) -> _Tensor:
    return _Tensor(storage, offset, tuple(shape), tuple(strides))


def _parameter(tensor: _Tensor, *_: Any) -> _Tensor:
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

    def __init__(self, file: io.BytesIO, dtypes: dict[str, torch.dtype]) -> None:
        super().__init__(file, encoding="latin-1")  # the oldest files come from Python 2
        self._dtypes = dtypes

    def find_class(self, module: str, name: str) -> Any:
        if module in ("torch", "torch.cuda") and name in _DTYPES:
            return _DTYPES[name]
        if f"{module}.{name}" not in _ALLOWED:
            raise pickle.UnpicklingError(f"The GLOBAL {module}.{name} is not allowed.")
        return _ALLOWED[f"{module}.{name}"]

    def persistent_load(self, saved: Any) -> _Storage:
        if saved[0] != "storage":
            raise pickle.UnpicklingError("The GLOBAL of a whole module is not allowed.")
        _, dtype, key, _location, _length, view = saved
        self._dtypes[key] = dtype
        if view is None:
            return _Storage(key, start=0)
        _view_key, start, _view_length = view
        return _Storage(key, start)
