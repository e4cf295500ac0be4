"""Opening a file of features. Pickled objects are never loaded."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from aadcache.errors import AadcacheError, needs_extra, one_of
from aadcache.progress import log

SUFFIXES = (".npy", ".npz", ".pt", ".pth", ".safetensors", ".parquet")


def read_feature_file(path: Path) -> Any:
    """An array, a tensor, a DataFrame, or a dict of arrays or tensors."""
    if not path.is_file():
        raise AadcacheError(f"There is no file {path}.")
    suffix = one_of("kind of feature file", path.suffix, SUFFIXES)
    if suffix in (".pt", ".pth", ".safetensors"):
        from aadcache.extraction.checkpoints import read_tensors

        return read_tensors(path)
    with refusing_damage(str(path)):
        if suffix == ".parquet":
            with needs_extra("parquet"):
                return pd.read_parquet(path)
        stored = np.load(path, mmap_mode="r", allow_pickle=False)
        if not isinstance(stored, np.lib.npyio.NpzFile):
            return stored
        with stored:
            return {name: _npz_entry(stored, name) for name in stored}


def _npz_entry(archive: np.lib.npyio.NpzFile, name: str) -> np.ndarray | None:
    """None for pickled objects, which are never loaded but may lie beside the features."""
    try:
        return archive[name]
    except ValueError as error:
        if "allow_pickle" not in str(error):
            raise
        log.warning(f"The array '{name}' holds pickled objects, and is not read.")
        return None


@contextmanager
def refusing_damage(where: str) -> Iterator[None]:
    try:
        yield
    except AadcacheError:
        raise
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise AadcacheError(
            f"{where} is truncated, or holds something other than an array of numbers. "
            "Pickled objects are never loaded."
        ) from error
