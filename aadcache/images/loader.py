"""From files to batches of pixels: read, hash, decode, align, resize."""

import hashlib
import os
import re
import stat
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from PIL import Image

from aadcache import tables
from aadcache.errors import AadcacheError, listing
from aadcache.images.align import Library, align, standard_framing
from aadcache.images.decode import (
    NO_FACE,
    NOT_AN_IMAGE,
    Unusable,
    decode,
    failure_skips_image,
    starts_like_an_image,
)
from aadcache.images.preprocessing import Preprocessing
from aadcache.protocol.framing import KNOWN_FRAMINGS, Alignment, Framing

NO_LANDMARKS = np.full(6, np.nan, np.float32)
_MAX_FILE_BYTES = 2 << 30
_LARGE_FILE_BYTES = 64 << 20
_SIGNATURE_BYTES = 16
_ABSOLUTE = re.compile(r"/|.:[/\\]")  # as in /photos/1.jpg or C:/photos/1.jpg

KnownFaces = Mapping[str, Sequence[float]]
"""The detector's earlier landmarks, by the image's SHA-256. They are empty if it found no face."""


class Item(NamedTuple):
    """An image file, with its landmarks if the label table gives them."""

    path: str
    landmarks: tuple[float, ...] = ()

    def read(self) -> bytes:
        with failure_skips_image():
            try:
                return _read_file(self.path)
            except OSError as error:
                raise Unusable(f"unreadable: {error.strerror or error}") from None

    def key(self, sha256: str) -> str:
        """The file's hash and the table's landmarks. Equal keys give a `Loader` equal pixels."""
        return sha256 + "".join(f" {value:.3f}" for value in self.landmarks)


class Batch(NamedTuple):
    pixels: Any
    """uint8 (image, row, column, channel): an array, or a tensor on its way to a GPU."""
    keys: list[str]  # see `Item.key`; "" for a file that could not be read
    reasons: list[str]  # why each image is skipped, or "" if it is usable
    landmarks: np.ndarray  # x and y of each eye and the mouth, or NaN if the image was not aligned


def _read_file(path: str) -> bytes:
    status = os.stat(path)  # noqa: PTH116 - a Path costs as much as the read
    if not stat.S_ISREG(status.st_mode):
        raise Unusable("not a regular file")  # opening a named pipe would wait for ever
    if status.st_size > _MAX_FILE_BYTES:
        raise Unusable("larger than 2 GiB")
    with open(path, "rb") as file:  # noqa: PTH123
        if status.st_size > _LARGE_FILE_BYTES:  # a video among the photos must not fill the memory
            if not starts_like_an_image(file.read(_SIGNATURE_BYTES)):
                raise Unusable(NOT_AN_IMAGE)
            file.seek(0)
        return file.read()


def items_of(rows: pd.DataFrame, root: Path, alignment: Alignment) -> list[Item]:
    prefix = f"{root.absolute()}/"
    paths = [file if _ABSOLUTE.match(file) else prefix + file for file in rows["file"]]
    if alignment != "landmarks":
        return [Item(path) for path in paths]
    if missing := [name for name in tables.LANDMARKS if name not in rows]:
        raise AadcacheError(f"Aligning by landmarks needs a table with columns {listing(missing)}.")
    points = np.column_stack([tables.numbers(rows[name]) for name in tables.LANDMARKS]).tolist()
    return [Item(path, tuple(marks)) for path, marks in zip(paths, points, strict=True)]


def current_keys(items: Sequence[Item]) -> list[str]:
    """The keys of files as they are now, without decoding; "" where one cannot be read."""
    keys = []
    for item in items:
        try:
            keys.append(item.key(hashlib.sha256(item.read()).hexdigest()))
        except Unusable:
            keys.append("")
    return keys


@dataclass(frozen=True)
class Loader:
    preprocessing: Preprocessing
    alignment: Alignment
    detector: Path | None = None
    framing: Framing | None = None
    """Where aligning puts the face, if not in the standard place."""
    quick_pass: bool = True
    """Whether the detector first tries its quick pass, a shortcut for portraits."""
    known_faces: KnownFaces = field(default_factory=dict, compare=False, repr=False)

    def __call__(self, items: Sequence[Item]) -> Batch:
        size, channels = self.preprocessing.size, self.preprocessing.channels
        pixels = np.zeros((len(items), size, size, channels), np.uint8)
        landmarks = np.full((len(items), 6), np.nan, np.float32)
        keys = [""] * len(items)
        reasons = [""] * len(items)
        for row, item in enumerate(items):
            try:
                content = item.read()
                sha256 = hashlib.sha256(content).hexdigest()
                keys[row] = item.key(sha256)
                with failure_skips_image():
                    image, found = self.framed(self._with_known_face(item, sha256), content)
                    pixels[row] = np.atleast_3d(np.asarray(self.preprocessing.apply(image)))
                landmarks[row] = found
            except Unusable as reason:
                reasons[row] = str(reason)
        return Batch(pixels, keys, reasons, landmarks)

    def _with_known_face(self, item: Item, sha256: str) -> Item:
        if sha256 not in self.known_faces:
            return item
        if not self.known_faces[sha256]:
            raise Unusable(NO_FACE)
        return item._replace(landmarks=tuple(self.known_faces[sha256]))

    def framed(self, item: Item, content: bytes) -> tuple[Image.Image, np.ndarray]:
        """The picture before it is resized, and the landmarks that it was aligned by."""
        if self.alignment == "none":
            return decode(content, self.preprocessing.mode), NO_LANDMARKS
        image = decode(content, "RGB" if self.detector else self.preprocessing.mode)
        landmarks = np.array(self._landmarks(item, image), np.float32)
        framing = self.framing or standard_framing(self.preprocessing.side)
        image = image.convert(self.preprocessing.mode)
        return align(image, landmarks, framing, self.warp_library), landmarks

    @property
    def warp_library(self) -> Library:
        """OpenCV is faster, but its pixels differ, so it is used only with the quick pass."""
        return "OpenCV" if self.detector and self.quick_pass else "Pillow"

    def _landmarks(self, item: Item, image: Image.Image) -> ArrayLike:
        if self.detector and not item.landmarks:
            from aadcache.images.detect import find_landmarks  # imports OpenCV

            return find_landmarks(image, self.detector, self.quick_pass)
        if known := KNOWN_FRAMINGS.get(self.alignment):
            # The publisher put every face in one place. The crops may have been resized since.
            if not known.has_shape(image.size):
                raise Unusable(f"not the shape of a {self.alignment} crop")
            return np.array(known.landmarks) * image.width / known.size[0]
        return item.landmarks or NO_LANDMARKS
