"""What a run keeps of the rows that it learned from, so that it is never tested on them."""

from dataclasses import dataclass
from typing import Self

import numpy as np

UNKNOWN = 0
"""The hash of a checksum, file name or subject that a row does not have."""


@dataclass(frozen=True, kw_only=True)
class Fingerprints:
    """Enough to recognise some rows again. It holds no name, label or feature."""

    checksums: np.ndarray
    files: np.ndarray
    subjects: np.ndarray
    """These three have a 64-bit hash for each row."""
    sketches: np.ndarray
    """A few numbers for each row, which are nearly equal where the features are."""
    mean: np.ndarray
    directions: np.ndarray
    """A row's sketch is `(features - mean) @ directions`."""

    def to_bytes(self) -> bytes:
        from safetensors.numpy import save

        return save({name: np.ascontiguousarray(values) for name, values in vars(self).items()})

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        from safetensors.numpy import load

        return cls(**load(content))
