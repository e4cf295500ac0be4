"""What a data set declares about itself."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from aadcache.datasets.crops import Crops
from aadcache.datasets.files import ImageFolder
from aadcache.protocol.framing import Alignment
from aadcache.protocol.settings import Protocol


@dataclass(frozen=True, kw_only=True)
class PublishedLabels:
    """The label table as a data set's authors publish it. Neither function needs the images."""

    matches: Callable[[pd.DataFrame], bool]
    """Whether a table is in the published form, rather than in aadcache's own columns."""
    decode: Callable[[pd.DataFrame], pd.DataFrame]
    """Turns the published columns and codes into aadcache's columns and words."""


@dataclass(frozen=True, kw_only=True)
class Dataset:
    expected: str
    """The files that belong in the data set's folder, in words, for error messages."""
    protocol: Protocol
    """The default target, attributes and cuts."""
    read: Callable[[ImageFolder, pd.DataFrame | None], pd.DataFrame]
    """Makes the manifest from the folder, and from the table in `--labels` if there is one.

    The manifest has a `file` column, the labels in words, and a `_reason` for each row that must
    be skipped.
    """
    align: Alignment = "none"
    choose_align: Callable[[Path, pd.DataFrame], Alignment] | None = None
    """Takes the place of `align` where that depends on the images. Gets the root and manifest."""
    align_for_faces: Callable[[Path, pd.DataFrame], Alignment] | None = None
    """The same for a backbone that was trained on aligned faces, if that needs another."""
    editions: tuple[Crops, ...] = ()
    """If the images are face crops, how each edition is framed. The usual one comes first."""
    published_labels: PublishedLabels | None = None
    open_labels: Callable[[Path], pd.DataFrame] | None = None
    """Reads a label file that is not an ordinary table."""
    complete_labels: Callable[[pd.DataFrame, Path | None], pd.DataFrame] | None = None
    """For `import`: adds a missing subject or split. Gets the labels and their file, if any."""
    verbatim: tuple[str, ...] = ()
    """Columns that are kept exactly as typed, such as identifiers."""

    def default_align(
        self, root: Path, manifest: pd.DataFrame, *, face_backbone: bool = False
    ) -> Alignment:
        if face_backbone and self.align_for_faces:
            return self.align_for_faces(root, manifest)
        if self.choose_align:
            return self.choose_align(root, manifest)
        return self.align
