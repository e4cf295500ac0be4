"""Opening a file of features. Pickled objects are never loaded."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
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
    with refusing_damage(str(path)):
        if suffix == ".parquet":
            return archives.read_parquet(path)
        if suffix in (".npz", ".pt", ".pth"):
            archives.check_zip(path)
        if suffix in (".pt", ".pth", ".safetensors"):
            return _read_tensors(path)
        stored = np.load(path, mmap_mode="r", allow_pickle=False)
        if not isinstance(stored, np.lib.npyio.NpzFile):
            return stored
        with stored:
            return {name: _npz_entry(stored, name) for name in stored}


def _read_tensors(path: Path) -> Any:
    from aadcache.extraction.checkpoints import read_tensors

    stored = read_tensors(path)
    # A tensor that was saved after `expand` has many more values than its file.
    entries = stored.values() if isinstance(stored, Mapping) else [stored]
    archives.check_expansion(path, sum(getattr(entry, "nbytes", 0) for entry in entries))
    return stored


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
    except MemoryError as error:
        raise AadcacheError(
            f"{where} is damaged, or too large for the memory. A .npy file may be of any size."
        ) from error
    except Exception as error:  # NumPy and zipfile raise a dozen kinds for a damaged header
        raise AadcacheError(
            f"{where} is truncated or damaged, or holds something other than an array of numbers. "
            "Pickled objects are never loaded."
        ) from error
