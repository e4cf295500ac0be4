"""Reading tensors from a user's file, without ever running code from it."""

import hashlib
import pickle
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from aadcache.errors import AadcacheError
from aadcache.images.decode import describe_placeholder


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
        with warnings.catch_warnings(action="ignore"):  # about the pickle protocol's age
            return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # the two libraries raise a dozen kinds for a cut-off file
        if isinstance(error, pickle.UnpicklingError) and "GLOBAL" in str(error):
            raise AadcacheError(
                f"{path} holds Python objects besides tensors, which are never loaded. "
                "Save the tensors alone."
            ) from error
        raise AadcacheError(f"{path} is truncated, or not a file of tensors.") from error


def read_state(path: Path) -> dict[str, torch.Tensor]:
    """A network's weights, unwrapped from a training checkpoint and without `module.` prefixes."""
    state = read_tensors(path)
    if isinstance(state, Mapping):
        state = state.get("state_dict", state)
    if not isinstance(state, Mapping):
        raise AadcacheError(f"{path} holds no named weights.")
    return {
        str(name).removeprefix("module."): value
        for name, value in state.items()
        if torch.is_tensor(value)
    }


def weights_digest(network: torch.nn.Module) -> str:
    """SHA-256 of the weights themselves, so that the file they came in does not matter."""
    digest = hashlib.sha256()
    for name, tensor in sorted(network.state_dict().items()):
        digest.update(f"{name}{tuple(tensor.shape)}".encode())
        digest.update(tensor.detach().cpu().float().contiguous().numpy().data)
    return digest.hexdigest()
