"""Shards: small files of finished images, from which an interrupted extraction goes on."""

import json
import secrets
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from aadcache.store.files import checksum, replacing


@dataclass(frozen=True)
class Shard:
    """What became of some images. Rows that have a reason hold no meaningful numbers."""

    keys: list[str]
    """Each image's SHA-256, followed by its landmarks if the table gave them."""
    reasons: list[str]
    arrays: dict[str, np.ndarray]
    """The features by layer, and `landmarks`."""


def save_shard(folder: Path, shard: Shard) -> None:
    arrays = {name: np.ascontiguousarray(a, "<f4") for name, a in shard.arrays.items()}
    layout = [(name, a.shape, checksum(a)) for name, a in arrays.items()]
    header = json.dumps([shard.keys, shard.reasons, layout]).encode()
    path = folder / f"{secrets.token_hex(8)}-{checksum(header)}.shard"
    # Not synced: a shard that a power cut tears fails its checksums, and is computed again.
    # Appending, since ext4 would sync a file that was truncated.
    with replacing(path, durable=False) as temporary, temporary.open("ab") as file:
        file.write(header + b"\n")
        for array in arrays.values():
            file.write(array.data)


def load_shard(path: Path) -> Shard | None:
    """The shard, or None if it is damaged."""
    with path.open("rb") as file:
        header = file.readline().rstrip(b"\n")
        if not path.stem.endswith(f"-{checksum(header)}"):
            return None
        keys, reasons, layout = json.loads(header)
        arrays = {}
        for name, shape, expected in layout:
            arrays[name] = array = np.zeros(shape, "<f4")
            file.readinto(array.data)
            if checksum(array) != expected:
                return None
    return Shard(keys, reasons, arrays)


def intact_shards(folder: Path) -> Iterator[tuple[Path, Shard]]:
    for path in sorted(folder.glob("*.shard")):
        if shard := load_shard(path):
            yield path, shard
