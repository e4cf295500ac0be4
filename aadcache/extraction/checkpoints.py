"""Reading tensors from a user's file, without ever running code from it."""

import argparse
import io
import pickle
import re
import warnings
from collections import Counter, OrderedDict
from collections.abc import Collection, Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from aadcache.errors import AadcacheError, listing
from aadcache.images.decode import describe_placeholder
from aadcache.tables.archives import ExpandsTooFar, check_zip

# The keys under which training scripts save the weights. The first one found is used, so a moving
# average of the weights is preferred, as in timm.
_WRAPPERS = ("state_dict_ema", "model_ema", "state_dict", "model", "model_state_dict")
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


def read_tensors(path: Path) -> Any:
    """The contents of a safetensors file, or of a PyTorch file that holds only plain data."""
    if not path.is_file():
        raise AadcacheError(f"There is no file {path}.")
    with path.open("rb") as file:
        head = file.read(200)
    if placeholder := describe_placeholder(head):
        raise AadcacheError(f"{path} is {placeholder}, not a file of tensors. Download it again.")
    try:
        if head[8:9] == b"{":  # safetensors starts with an 8-byte length, then JSON
            from safetensors.torch import load_file

            return load_file(path)
        if not head.startswith(b"PK"):  # since PyTorch 1.6, its files are zip archives
            return _read_legacy(path)
        check_zip(path)
        with (
            warnings.catch_warnings(action="ignore"),  # about the pickle protocol's age
            torch.serialization.safe_globals([argparse.Namespace]),  # a training script's flags
        ):
            return torch.load(path, map_location="cpu", weights_only=True)
    except ExpandsTooFar:
        raise
    except Exception as error:  # the readers raise a dozen kinds for a cut-off file
        if isinstance(error, pickle.UnpicklingError) and "GLOBAL" in str(error):
            raise AadcacheError(
                f"{path} holds Python objects besides tensors, which are never loaded. "
                "Save the tensors alone."
            ) from error
        raise AadcacheError(f"{path} is truncated, or not a file of tensors.") from error


def read_state(path: Path) -> dict[str, Tensor]:
    """A network's weights, unwrapped from a training checkpoint."""
    state = read_tensors(path)
    if not isinstance(state, Mapping):
        raise AadcacheError(f"{path} holds no named weights.")
    for key in _WRAPPERS:
        if isinstance(state.get(key), Mapping):
            state = state[key]
            break
    # `DataParallel` and `torch.compile` each put a prefix on every name.
    return {
        re.sub(r"^(module\.|_orig_mod\.)+", "", str(name)): value
        for name, value in state.items()
        if torch.is_tensor(value)
    }


def without_prefix(
    state: dict[str, Tensor], expected: Collection[str], path: Path
) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """The network's weights under their own names, and the file's others, such as a loss's.

    A training script's wrapper, as in Lightning, puts a prefix such as `model.` on every name.
    """
    found = Counter(
        name[:start]
        for name in state
        for start in (0, *(dot.end() for dot in re.finditer(r"\.", name)))
        if name[start:] in expected
    )
    prefixes = [prefix for prefix, count in found.items() if count > len(expected) / 2]
    if len(prefixes) > 1 and "" not in prefixes:
        raise AadcacheError(
            f"{path} holds several networks, under {listing(prefixes)}. Save the one that you mean."
        )
    prefix = min(prefixes, default="")
    inside = {name.removeprefix(prefix): state[name] for name in state if name.startswith(prefix)}
    return inside, {name: state[name] for name in state if not name.startswith(prefix)}


def _read_legacy(path: Path) -> Any:
    """A file that PyTorch wrote before 1.6, such as LightCNN's published weights.

    PyTorch 2.16 opens these only with `weights_only=False`, which would run any code in them.
    Such a file is five pickles: a magic number, a version, facts about the machine, the contents,
    and the keys of the storages. Each storage follows: its length in 8 bytes, then its values.
    """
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


# All that a pickle may call, each with the harmless thing that is called in its place.
_ALLOWED = {
    "collections.OrderedDict": OrderedDict,
    "collections.Counter": Counter,  # the milestones of a learning-rate scheduler
    "argparse.Namespace": SimpleNamespace,
    "__builtin__.set": set,
    "_codecs.encode": lambda text, _encoding: text.encode("latin-1"),
    **{str(dtype): dtype for dtype in _DTYPES.values()},
    "torch.Size": tuple,
    "torch.device": lambda kind, *_: kind,
    "torch._utils._rebuild_tensor": _tensor,
    "torch._utils._rebuild_tensor_v2": _tensor,
    "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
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
