"""Taking the fingerprints of a cache's rows.

Imported rows may have no checksum and no name, and computing their features again changes the last
digits. So each row also gets a sketch: a random projection of its features, which is a
locality-sensitive hash.
"""

import posixpath
import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial

import numpy as np
import pandas as pd
from xxhash import xxh3_64_intdigest

from aadcache.store.cache import Cache
from aadcache.store.records import UNKNOWN, Fingerprints
from aadcache.training.data import usable_scale

ReadFeatures = Callable[[np.ndarray], np.ndarray]
"""Gives the features of these rows of a cache."""

_SKETCH_WIDTH = 8
_SAMPLE_ROWS = 1024
_BATCH_ROWS = 4096
_ROW_NUMBER = re.compile(r"row-\d+")  # what `import` calls a row that has no name


def training_fingerprints(cache: Cache, layer: str, places: np.ndarray) -> Fingerprints:
    """Of the rows at these places in the cache, with a projection that suits them."""
    read = partial(cache.features, layer)
    places = np.sort(places)
    sample = read(places[:: len(places) // _SAMPLE_ROWS + 1])
    mean = sample.mean(axis=0, dtype=float)
    scale = usable_scale(mean, sample.std(axis=0, dtype=float))
    # A feature that is almost constant must not have its rounding errors blown up.
    scale = np.maximum(scale, np.median(scale) / 10)
    # Orthonormal columns give each number of a sketch a variance of about 1.
    gaussian = np.random.default_rng(0).standard_normal((len(mean), min(len(mean), _SKETCH_WIDTH)))
    directions, _ = np.linalg.qr(gaussian)
    return fingerprints(cache.labels.iloc[places], read, mean, directions / scale[:, np.newaxis])


def fingerprints(
    labels: pd.DataFrame, read: ReadFeatures, mean: np.ndarray, directions: np.ndarray
) -> Fingerprints:
    """Of the rows of `labels`, whose index holds their places in the cache."""
    places = labels.index.to_numpy()
    centre, projection = mean.astype(np.float32), directions.astype(np.float32)
    projected = np.concatenate([(read(rows) - centre) @ projection for rows in in_batches(places)])
    largest = np.finfo(np.float16).max
    checksums, subjects = _checksums_and_subjects(labels)
    return Fingerprints(
        checksums=checksums,
        files=_hashes(plain_name(file) for file in labels["file"]),
        subjects=subjects,
        sketches=projected.clip(-largest, largest).astype(np.float16),
        mean=mean,
        directions=directions,
    )


def rows_among(labels: pd.DataFrame, trained: Fingerprints) -> tuple[np.ndarray, np.ndarray]:
    """Masks of the rows that have a training image's bytes, and a training subject's name."""
    checksums, subjects = _checksums_and_subjects(labels)
    same_image = np.isin(checksums, trained.checksums) & (checksums != UNKNOWN)
    return same_image, np.isin(subjects, trained.subjects) & (subjects != UNKNOWN)


def _checksums_and_subjects(labels: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    absent = [""] * len(labels)
    checksums = _hashes(text.casefold() for text in labels.get("sha256", absent))
    return checksums, _hashes(text.removesuffix(".0") for text in labels.get("subject", absent))


def plain_name(file: str) -> str:
    """A path without what saving the image again may change. It is empty for a row's number."""
    if _ROW_NUMBER.fullmatch(file):
        return ""
    path = file.replace("\\", "/").casefold()
    stem, extension = posixpath.splitext(path)
    return stem if extension[1:].isalpha() else path


def in_batches(places: np.ndarray) -> Iterator[np.ndarray]:
    for start in range(0, len(places), _BATCH_ROWS):
        yield places[start : start + _BATCH_ROWS]


def _hashes(texts: Iterable[str]) -> np.ndarray:
    hashes = [xxh3_64_intdigest(text.encode()) if text else UNKNOWN for text in texts]
    return np.array(hashes, np.uint64)
