"""Reading tensors from a user's file, without ever running code from it."""

import argparse
import hashlib
import pickle
import re
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from aadcache.errors import AadcacheError
from aadcache.extraction.legacy_checkpoints import read_legacy
from aadcache.images.decode import describe_placeholder
from aadcache.tables.archives import ExpandsTooFar, check_zip

# The keys under which training scripts save the weights. The first one found is used.
_WRAPPERS = ("state_dict", "model", "model_state_dict")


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
            return read_legacy(path)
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


def read_state(path: Path) -> dict[str, torch.Tensor]:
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


def weights_digest(network: torch.nn.Module) -> str:
    """SHA-256 of the weights themselves, so that the file they came in does not matter."""
    digest = hashlib.sha256()
    for name, tensor in sorted(network.state_dict().items()):
        digest.update(f"{name}{tuple(tensor.shape)}".encode())
        digest.update(tensor.detach().cpu().float().contiguous().numpy().data)
    return digest.hexdigest()
