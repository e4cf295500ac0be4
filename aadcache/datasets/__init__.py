"""Data sets: each turns files on disk into a manifest, and states a default protocol.

A data set is a module here that defines `DATASET`, and its name in `DATASETS`. `--help` reads that
list, so this file imports pandas and the data sets only when they are used.
"""

from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from aadcache.errors import AadcacheError, one_of

if TYPE_CHECKING:
    import pandas as pd

    from aadcache.datasets.definition import Dataset
    from aadcache.tables import Table

DATASETS = ("morph", "utkface", "fairface", "celeba", "waterbirds", "table")


def dataset(name: str) -> "Dataset":
    name = one_of("data set", name, DATASETS)
    return import_module(f"{__name__}.{name}").DATASET


def manifest(name: str, root: Path, labels: "pd.DataFrame | None") -> "pd.DataFrame":
    """One row for each image, with `file` relative to `root` and a `_reason` ("" if usable)."""
    from aadcache.datasets.files import ImageFolder
    from aadcache.datasets.table import check_manifest

    definition = dataset(name)
    if not root.is_dir():
        raise AadcacheError(
            f"There is no folder {root}. Put {definition.expected} there, "
            "or name theirs with --root."
        )
    rows = check_manifest(definition.read(ImageFolder(root, definition.expected), labels))
    return rows.reset_index(drop=True)


def read_labels(name: str, source: "Table", rename: Mapping[str, str | None]) -> "pd.DataFrame":
    """A data set's label table, for features that come without their images.

    The data set's own label file is decoded as for `manifest`, and keeps its other columns.
    A table in aadcache's columns is taken as it is.
    """
    from aadcache.datasets.table import check_manifest

    definition = dataset(name)
    labels = load_labels(name, source, rename)
    published = definition.published_labels
    if published and published.matches(labels):
        decoded = published.decode(labels)
        labels = decoded.join(labels.drop(columns=decoded.columns, errors="ignore"))
    if definition.complete_labels:
        path = Path(source) if isinstance(source, str | Path) else None
        labels = definition.complete_labels(labels, path)
    return check_manifest(labels)


def load_labels(name: str, source: "Table", rename: Mapping[str, str | None]) -> "pd.DataFrame":
    """A label table that the user named, as text and not yet decoded."""
    from aadcache.tables import read_table

    definition = dataset(name)
    if definition.open_labels and isinstance(source, str | Path):
        source = definition.open_labels(Path(source))
    return read_table(source, rename=rename, verbatim=definition.verbatim)
