"""Which image and subject each row shows, and so which rows must stay on one side of a split."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from aadcache.protocol.split import link_units


@dataclass(frozen=True, kw_only=True)
class Identities:
    """Each array has an entry for every row of the labels. Unknown text is empty."""

    files: np.ndarray
    checksums: np.ndarray
    subjects: np.ndarray
    images: np.ndarray
    """The image's checksum, or its file name where there is no checksum."""
    units: np.ndarray
    """Rows that are linked by a subject or an image have the same unit number."""

    @classmethod
    def of(cls, labels: pd.DataFrame) -> Self:
        files = _text_column(labels, "file")
        checksums = _text_column(labels, "sha256")
        subjects = _text_column(labels, "subject")
        images = np.where(checksums == "", files, checksums)
        units = link_units(images, subjects)
        return cls(files=files, checksums=checksums, subjects=subjects, images=images, units=units)


def _text_column(labels: pd.DataFrame, name: str) -> np.ndarray:
    if name not in labels:
        return np.full(len(labels), "", object)
    return labels[name].to_numpy(object)
