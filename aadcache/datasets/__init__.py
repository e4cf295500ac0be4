"""Data sets: each turns files into a manifest (a row for each image), and has a default protocol.

To add one, subclass `Dataset` in a module here, and give it a line in `DATASETS`. `--help` reads
those names, so this file imports pandas and the data sets only when they are used.
"""

from collections.abc import Mapping
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from aadcache.errors import AadcacheError, one_of

if TYPE_CHECKING:
    import pandas as pd

    from aadcache.datasets.definition import Dataset
    from aadcache.tables import Table

DATASETS = {
    "morph": "morph:Morph",
    "utkface": "utkface:UtkFace",
    "fairface": "fairface:FairFace",
    "celeba": "celeba:CelebA",
    "waterbirds": "waterbirds:Waterbirds",
    "table": "table:AnyTable",
}
"""Each data set's module and class, by the name that `--dataset` takes."""


def dataset(name: str) -> "Dataset":
    class_path = DATASETS[one_of("data set", name, DATASETS)]
    return resolve_name(f"aadcache.datasets.{class_path}")()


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


def labels_for_import(
    name: str, source: "Table", rename: Mapping[str, str | None]
) -> "pd.DataFrame":
    """A data set's label table, for features that come without their images.

    The data set's own label file is decoded as for `manifest`, and keeps its other columns.
    A table in aadcache's columns is taken as it is.
    """
    from aadcache.datasets.table import check_manifest

    definition = dataset(name)
    labels = undecoded_labels(name, source, rename)
    if definition.is_published(labels):
        decoded = definition.decode(labels)
        labels = decoded.join(labels.drop(columns=decoded.columns, errors="ignore"))
    path = Path(source) if isinstance(source, str | Path) else None
    return check_manifest(definition.complete(labels, path))


def undecoded_labels(
    name: str, source: "Table", rename: Mapping[str, str | None]
) -> "pd.DataFrame":
    """A label table that the user named, as text and not yet decoded."""
    from aadcache.tables import read_table

    definition = dataset(name)
    if isinstance(source, str | Path):
        source = definition.open_labels(Path(source))
    return read_table(source, rename=rename, verbatim=definition.verbatim)
