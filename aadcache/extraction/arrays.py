"""Reading someone else's features: one matrix of numbers, a row for each image."""

import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from aadcache.errors import AadcacheError, listing, needs_extra, one_of

SUFFIXES = (".npy", ".npz", ".pt", ".pth", ".safetensors", ".parquet")
_LOT_BYTES = 32 << 20


def read_features(source: Any, key: str | None = None) -> np.ndarray:
    """An array, or the array in a file. A `.npy` is mapped, and not read into memory."""
    if isinstance(source, str | Path):
        source = _read(Path(source), key)
    elif hasattr(source, "detach"):
        source = source.detach().cpu().float()
    features = np.asanyarray(source)
    if features.ndim > 2 and max(features.shape[1:]) == np.prod(features.shape[1:]):
        features = features.reshape(len(features), -1)  # such as (rows, width, 1, 1) after pooling
    if features.ndim != 2 or 0 in features.shape or features.dtype.kind not in "fiub":
        raise AadcacheError(
            "Features must be numbers of shape (rows, width), "
            f"not {features.dtype} of shape {features.shape}."
        )
    return features


def finite_lots(features: np.ndarray) -> Iterator[np.ndarray]:
    """The rows as float32, a few megabytes at a time. Ends by refusing any that are not finite."""
    step, bad = max(_LOT_BYTES // (4 * features.shape[1]), 1), []
    for start in range(0, len(features), step):
        with np.errstate(over="ignore"):
            lot = np.array(features[start : start + step], np.float32, order="C")
        bad += (start + np.flatnonzero(~np.isfinite(lot).all(axis=1))).tolist()
        if not bad:
            yield lot
    if bad:
        raise AadcacheError(
            f"The features have NaN or infinity in {len(bad):,} of their rows: {listing(bad)} "
            "(counting from 0). Compute them again, or drop them with their labels."
        )


def _read(path: Path, key: str | None) -> Any:
    if not path.is_file():
        raise AadcacheError(f"There is no file {path}.")
    suffix = one_of("kind of feature file", path.suffix, SUFFIXES)
    if suffix in (".pt", ".pth", ".safetensors"):
        from aadcache.extraction.checkpoints import read_tensors

        return read_features(_choose(read_tensors(path), key, path))
    try:
        if suffix == ".parquet":
            with needs_extra("parquet"):
                return _from_frame(pd.read_parquet(path), key, path)
        return _choose(np.load(path, mmap_mode="r", allow_pickle=False), key, path)
    except AadcacheError:
        raise
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise AadcacheError(
            f"{path} is truncated, or holds something other than an array of numbers. "
            "Pickled objects are never loaded."
        ) from error


def _choose(stored: Any, key: str | None, path: Path) -> Any:
    if not isinstance(stored, Mapping):
        return stored
    if key is not None:
        return stored[one_of("key", key, stored)]
    matrices = {name: array for name in stored if getattr(array := stored[name], "ndim", 0) >= 2}
    if len(matrices) != 1:
        raise AadcacheError(f"{path} holds {listing(stored)}. Name the features with --key.")
    return matrices.popitem()[1]


def _from_frame(frame: pd.DataFrame, key: str | None, path: Path) -> np.ndarray:
    """One column of lists, or a column for each dimension."""
    lists = {n: frame[n] for n in frame if len(frame) and isinstance(frame[n].iloc[0], np.ndarray)}
    if lists:
        return _choose({name: np.stack(list(column)) for name, column in lists.items()}, key, path)
    # Which numeric columns are labels cannot be guessed, and a label among the features would leak.
    stems = frame.columns.astype(str).str.replace(r"\d+$", "", regex=True)
    if key is None and stems.nunique() > 1:
        raise AadcacheError(
            f"{path} has columns of several kinds ({listing(stems.unique())}). "
            "Give --key the start that the feature columns' names share."
        )
    return frame.loc[:, stems == one_of("key", key or stems[0], stems.unique())].to_numpy()
