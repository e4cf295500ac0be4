"""Shards: small safetensors files of computed images, from which an extraction can resume."""

import json
import secrets
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from aadcache.store.files import checksum, digest

_LAYER_PREFIX = "features/"


@dataclass(frozen=True, kw_only=True)
class Shard:
    """The results for some images, with a row for each."""

    keys: list[str]
    """Each image's SHA-256, followed by its landmarks if the table gave them."""
    reasons: list[str]
    """Why each image was skipped, or "". The numbers of a skipped image mean nothing."""
    features: dict[str, np.ndarray]
    """By layer."""
    landmarks: np.ndarray


def save_shard(folder: Path, shard: Shard) -> None:
    """The file is not synced. If a crash tears it, its images are simply computed again."""
    arrays = {"landmarks": np.ascontiguousarray(shard.landmarks, "<f4")}
    for layer, values in shard.features.items():
        arrays[_LAYER_PREFIX + layer] = np.ascontiguousarray(values, "<f4")
    rows = json.dumps([shard.keys, shard.reasons])
    path = folder / f"{secrets.token_hex(8)}.shard"
    try:
        save_file(arrays, path, {"rows": rows, "digest": _contents_digest(rows, arrays)})
    except SafetensorError as error:  # such as a full disk
        raise OSError(f"Could not write {path}: {error}") from error


def load_shard(path: Path) -> Shard | None:
    """The shard, or None if it is damaged."""
    try:
        with safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except SafetensorError:
        return None
    rows = metadata.get("rows", "")
    if metadata.get("digest") != _contents_digest(rows, arrays):
        return None
    keys, reasons = json.loads(rows)
    landmarks = arrays.pop("landmarks")
    features = {name.removeprefix(_LAYER_PREFIX): values for name, values in arrays.items()}
    return Shard(keys=keys, reasons=reasons, features=features, landmarks=landmarks)


def intact_shards(folder: Path) -> Iterator[tuple[Path, Shard]]:
    for path in sorted(folder.glob("*.shard")):
        if shard := load_shard(path):
            yield path, shard


def _contents_digest(rows: str, arrays: dict[str, np.ndarray]) -> str:
    """safetensors checks a file's layout, but has no checksum of what it holds."""
    described = {
        name: [str(values.dtype), values.shape, checksum(values)] for name, values in arrays.items()
    }
    return digest([rows, described])
