"""Data sets: each module turns files on disk into a manifest, and states a default protocol.

A module offers `read(folder, labels)`, `PROTOCOL`, `ALIGN` and `EXPECTED`. The manifest has a
`file` column, the labels in words, and in `_reason` why a row must be skipped, if it must.

A data set with a label file also offers `is_published_form(labels)` and `decode_labels(labels)`,
which need no images. Where it needs them, it adds `open_labels(path)` for a file format of its
own, and `complete_labels(labels, path)` for a subject or split that `import` must find elsewhere.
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
    """A data set's label table, for features that come without their images.

    The data set's own label file is decoded as for `manifest`, and keeps its other columns.
    A table in aadcache's columns is taken as it is.
    """
    from aadcache.datasets.table import check_manifest

    module = dataset(name)
    labels = load_labels(name, source, rename)
    if hasattr(module, "decode_labels") and module.is_published_form(labels):
        decoded = module.decode_labels(labels)
        labels = decoded.join(labels.drop(columns=decoded.columns, errors="ignore"))
    if hasattr(module, "complete_labels"):
        labels = module.complete_labels(
            labels, Path(source) if isinstance(source, str | Path) else None
        )
    return check_manifest(labels)


def load_labels(name: str, source: "Table", rename: Mapping[str, str | None]) -> "pd.DataFrame":
    """A label table that the user named, as text and not yet decoded."""
    from aadcache.tables import read_table

    module = dataset(name)
    if hasattr(module, "open_labels") and isinstance(source, str | Path):
        source = module.open_labels(Path(source))
    return read_table(source, rename=rename, verbatim=getattr(module, "VERBATIM", ()))
