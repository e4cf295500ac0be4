"""Opening a file of features. Pickled objects are never loaded."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from aadcache.errors import AadcacheError, one_of
from aadcache.progress import log
from aadcache.tables import archives

SUFFIXES = (".npy", ".npz", ".pt", ".pth", ".safetensors", ".parquet")


def read_feature_file(path: Path) -> Any:
    """An array, a tensor, a DataFrame, or a dict of arrays or tensors."""
    if not path.is_file():
        raise AadcacheError(f"There is no file {path}.")
    suffix = one_of("kind of feature file", path.suffix, SUFFIXES)
    path.open("rb").close()  # so that a lack of permission is not reported as damage
    try:
        if suffix == ".parquet":
            return archives.read_parquet(path)
        if suffix in (".npz", ".pt", ".pth"):
            archives.check_zip(path)
        return _read_arrays(path) if suffix in (".npy", ".npz") else _read_tensors(path)
    except AadcacheError:
        raise
    except MemoryError as error:
        raise AadcacheError(
            f"{path} is damaged, or too large for the memory. A .npy file may be of any size."
        ) from error
    except Exception as error:  # NumPy and zipfile raise a dozen kinds for a damaged header
        raise AadcacheError(
            f"{path} is truncated or damaged, or holds something other than an array of numbers. "
            "Pickled objects are never loaded."
        ) from error


def _read_tensors(path: Path) -> Any:
    from aadcache.extraction.checkpoints import read_tensors

    stored = read_tensors(path)
    # A tensor that was saved after `expand` has many more values than its file.
    entries = stored.values() if isinstance(stored, Mapping) else [stored]
    archives.check_expansion(path, sum(getattr(entry, "nbytes", 0) for entry in entries))
    return stored


def _read_arrays(path: Path) -> Any:
    stored = np.load(path, mmap_mode="r", allow_pickle=False)
    if not isinstance(stored, np.lib.npyio.NpzFile):
        return stored
    arrays = {}
    with stored:
        for name in stored:
            try:
                arrays[name] = stored[name]
            except ValueError as error:
                if "allow_pickle" not in str(error):
                    raise
                log.warning(f"The array '{name}' holds pickled objects, and is not read.")
    return arrays
