"""What every data set declares, and the steps that they share in decoding their label files."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from aadcache.datasets.files import ImageFolder
from aadcache.errors import AadcacheError, listing
from aadcache.protocol.framing import Alignment, Framing
from aadcache.protocol.settings import DatasetDefaults
from aadcache.tables import Table, column, has_column


class Dataset(ABC):
    """Only `expected` and `read` are required. `Waterbirds` is the shortest example.

    `extract` calls `read`, and then `default_align`. `import` has no images, so it calls `decode`
    if the table `is_published`, and then `complete`. Both open `--labels` with `open_labels`.
    """

    expected: str
    """The files that belong in the data set's folder, in words, for error messages."""
    protocol = DatasetDefaults()
    """The default target, attributes and cuts. Without one, the target is `gender`."""
    editions: tuple["Crops", ...] = ()
    """If the images are face crops, each published set of them. The usual one comes first."""
    verbatim: tuple[str, ...] = ()
    """Columns that are kept exactly as typed, such as identifiers."""

    @abstractmethod
    def read(self, folder: ImageFolder, labels: pd.DataFrame | None) -> pd.DataFrame:
        """The manifest, from the folder and from the table in `--labels` if there is one.

        It has a `file` column, the labels in words, and a `_reason` for each row to skip.
        `folder.locate_rows` adds that to a table with `file`.
        """

    def default_align(
        self, root: Path, manifest: pd.DataFrame, *, face_backbone: bool = False
    ) -> Alignment:
        """How to frame these images. `face_backbone` is for one that knows only aligned faces."""
        return "none"

    def open_labels(self, path: Path) -> Table:
        """Override this to read a label file that is not an ordinary table."""
        return path

    def is_published(self, labels: pd.DataFrame) -> bool:
        """Whether a table is as the data set's authors publish it, and so needs `decode`."""
        return False

    def decode(self, labels: pd.DataFrame) -> pd.DataFrame:
        """Turn the published columns and codes into aadcache's columns and words."""
        return labels

    def complete(self, labels: pd.DataFrame, path: Path | None) -> pd.DataFrame:
        """For `import`: add a missing subject or split. `path` is the labels' file, if any."""
        return labels


@dataclass(frozen=True, kw_only=True)
class Crops:
    """One published set of face crops. `predict` cuts new photos as these were cut."""

    framing: Framing
    """The crops' size, and where the eyes and the mouth usually lie in them."""
    names: str
    """A regular expression for the end of a crop's path."""
    zoom: tuple[float, float]
    """The smallest and largest face, as multiples of the usual one."""
    shift: float
    """How far the eyes may lie from their usual place, as a share of the picture's width."""
    tilt: float
    """How far the eyes may be from level, in degrees."""

    def has_name(self, path: Path) -> bool:
        return bool(re.search(self.names, path.as_posix(), re.IGNORECASE))

    def has_framing(self, size: tuple[int, int], landmarks: np.ndarray) -> bool:
        """Whether a picture with this face could be one of the crops, perhaps resized."""
        width = self.framing.size[0]
        left, right, mouth = landmarks.reshape(3, 2) * width / size[0]
        eyes = (left + right) / 2
        zoom = math.dist(eyes, mouth) / self.framing.eyes_to_mouth
        shift = math.dist(eyes, self.framing.eyes) / width
        tilt = math.degrees(math.atan2(right[1] - left[1], right[0] - left[0]))
        return (
            self.framing.has_shape(size)
            and self.zoom[0] <= zoom <= self.zoom[1]
            and shift <= self.shift
            and abs(tilt) <= self.tilt
        )


def structural_columns(labels: pd.DataFrame, **published: str) -> pd.DataFrame:
    """Those of `file`, `subject` and `split` that the table has.

    `published` gives the data set's own names, as in `file="photo"`. A column with the standard
    name comes first, since that is the name that the --*-column flags give it.
    """
    found = pd.DataFrame(index=labels.index)
    for standard in ("file", "subject", "split"):
        if standard in labels:
            found[standard] = labels[standard]
        elif standard in published and has_column(labels, published[standard]):
            found[standard] = labels[column(labels, published[standard])]
    return found


def in_words(table: pd.DataFrame, name: str, words: Mapping[str, str]) -> pd.Series:
    """A coded column in words. Empty stays empty, and an unknown code is refused."""
    values = table[column(table, name)]
    known = {"": ""}
    known |= {word.casefold(): word for word in words.values()}  # already decoded
    known |= {code.casefold(): word for code, word in words.items()}
    decoded = values.map({text: known.get(text.casefold()) for text in values.unique()})
    if decoded.isna().any():
        raise AadcacheError(
            f"Column '{name}' has {listing(values[decoded.isna()].unique(), 5)}, "
            f"but may only hold {listing(words)}."
        )
    return decoded
