"""Any table with a column of image paths, and the checks of every manifest (a row per image)."""

from pathlib import Path

import pandas as pd

from aadcache import tables
from aadcache.datasets.definition import Dataset
from aadcache.datasets.files import ImageFolder, is_image
from aadcache.errors import AadcacheError, listing
from aadcache.progress import log
from aadcache.protocol.coding import check_subjects, spell_sides
from aadcache.protocol.questions import check_subject_is_named

EXPECTED = "the images, and a table (labels.csv) with their paths and labels"

_SAMPLED_ROWS = 200


class AnyTable(Dataset):
    expected = EXPECTED

    def read(self, folder: ImageFolder, labels: pd.DataFrame | None) -> pd.DataFrame:
        if labels is None:
            labels = tables.read_table(label_file(folder))
        path_column = _path_column(folder, labels)
        # `locate` adds `_reason` (why a row is skipped). A user's column of that name would clash.
        other_columns = labels.drop(columns=[path_column, "_reason"], errors="ignore")
        return folder.locate(labels[path_column]).join(other_columns)


def label_file(folder: ImageFolder) -> Path:
    return folder.require(*(f"labels{suffix}" for suffix in tables.SUFFIXES))


def with_subjects_settled(rows: pd.DataFrame, subject_column: str | None) -> pd.DataFrame:
    """Refuse rows that have no `subject` (who is shown), if a column looks like a person's id.

    `--subject-column none` says that the rows are independent. `subject` is then left empty, and
    the table's own column of that name, if any, is kept as `subject_original`.
    """
    if tables.means_none(subject_column, rows):
        rows = rows.rename(columns={"subject": "subject_original"})
        return rows.assign(subject=pd.Series("", rows.index, dtype=object))
    if "subject" not in rows or (rows["subject"] == "").all():
        check_subject_is_named(rows, "give --subject-column")
    return rows


def check_manifest(rows: pd.DataFrame) -> pd.DataFrame:
    """Bring `split` to train, val and test, and check the subjects."""
    if "subject" in rows:
        check_subjects(rows["subject"])
    return rows.assign(split=spell_sides(rows["split"])) if "split" in rows else rows


def _path_column(folder: ImageFolder, labels: pd.DataFrame) -> str:
    """The column of image paths. The first rule that finds any must find just one:

    1. the column `file`;
    2. those that name an image on disk in over a tenth of the rows (many files may be missing);
    3. those in which most cells end in an image's extension.
    """
    if "file" in labels:
        return "file"
    sample = labels[:: len(labels) // _SAMPLED_ROWS + 1]
    with_extensions = [name for name in sample if sample[name].map(is_image).mean() > 0.5]
    images = pd.DataFrame({name: _images_named(folder, sample[name]) for name in sample})
    on_disk = [name for name in images if images[name].count() > len(sample) / 10]
    likely = on_disk or with_extensions
    # If columns name the same images, as `a7` and `a7.jpg` do, the one with extensions wins.
    most_images_per_row = images[on_disk].nunique(axis=1).max() if on_disk else 0
    if most_images_per_row == 1:
        likely = [name for name in on_disk if name in with_extensions] or on_disk
    if len(likely) != 1:
        raise AadcacheError(
            f"Name the column of image paths with --path-column. The table has: {listing(labels)}."
        )
    log.info(f"The images are named by the column '{likely[0]}'.")
    return likely[0]


def _images_named(folder: ImageFolder, values: pd.Series) -> pd.Series:
    """The image file that each value names, indexed by position. Other values are left out."""
    # Numbers and classes are not paths, even if there happens to be a `1.jpg` or a `cat.jpg`.
    if tables.is_numeric(values) or values.nunique() <= len(values) / 2:
        return pd.Series(dtype=object)
    located = folder.locate(values)
    return located["file"][(located["_reason"] == "") & located["file"].map(is_image)]
