"""Data sets: each module turns files on disk into a manifest, and states a default protocol.

A module offers `read(folder, labels)`, `PROTOCOL`, `ALIGN` and `EXPECTED`. The manifest has a
`file` column, the labels in words, and in `_reason` why a row must be skipped, if it must.
"""

from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from aadcache.errors import AadcacheError, one_of

if TYPE_CHECKING:
    import pandas as pd

    from aadcache.tables import Table

DATASETS = ("morph", "utkface", "fairface", "celeba", "waterbirds", "table")


def dataset(name: str) -> Any:
    return import_module(f"{__name__}.{one_of('data set', name, DATASETS)}")


def manifest(name: str, root: Path, labels: "pd.DataFrame | None") -> "pd.DataFrame":
    """One row for each image, with `file` relative to `root` and a `_reason` ("" if usable)."""
    from aadcache.datasets.files import ImageFolder
    from aadcache.datasets.table import check_manifest

    module = dataset(name)
    if not root.is_dir():
        raise AadcacheError(
            f"There is no folder {root}. Put {module.EXPECTED} there, or name theirs with --root."
        )
    rows = check_manifest(module.read(ImageFolder(root, module.EXPECTED), labels))
    return rows.reset_index(drop=True)


def read_labels(name: str, source: "Table", rename: Mapping[str, str | None]) -> "pd.DataFrame":
    """A data set's label table, for features that come without their images."""
    from aadcache.datasets.table import check_manifest
    from aadcache.tables import read_table

    return check_manifest(read_table(source, rename=rename))
