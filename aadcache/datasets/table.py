"""Any table with a column of image paths and any label columns."""

import pandas as pd

from aadcache import tables
from aadcache.datasets.definition import Dataset
from aadcache.datasets.files import ImageFolder, is_image
from aadcache.errors import AadcacheError, listing
from aadcache.protocol.coding import check_subjects, spell_sides
from aadcache.protocol.settings import Protocol

EXPECTED = "the images, and a table (labels.csv) with their paths and labels"
PROTOCOL = Protocol()


def read(folder: ImageFolder, labels: pd.DataFrame | None) -> pd.DataFrame:
    if labels is None:
        names = [f"labels{suffix}" for suffix in tables.SUFFIXES]
        labels = tables.read_table(folder.require(*names))
    path_column = _path_column(labels)
    other_columns = labels.drop(columns=[path_column, "_reason"], errors="ignore")
    return folder.locate(labels[path_column]).join(other_columns)


def check_manifest(rows: pd.DataFrame) -> pd.DataFrame:
    """Bring `split` to train, val and test, and refuse a placeholder as a subject."""
    if "subject" in rows:
        check_subjects(rows["subject"])
    return rows.assign(split=spell_sides(rows["split"])) if "split" in rows else rows


def _path_column(labels: pd.DataFrame) -> str:
    """`file`, or else the only column that mostly holds the names of images."""
    if "file" in labels:
        return "file"
    likely = [name for name in labels if labels[name].head(100).map(is_image).mean() > 0.5]
    if len(likely) != 1:
        raise AadcacheError(
            f"Name the column of image paths with --path-column. The table has: {listing(labels)}."
        )
    return likely[0]


DATASET = Dataset(expected=EXPECTED, protocol=PROTOCOL, read=read)
