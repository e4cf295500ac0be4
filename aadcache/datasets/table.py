"""A user's images with their table or class folders, and the checks of every manifest."""

import re
from pathlib import PurePosixPath

import pandas as pd

from aadcache import tables
from aadcache.datasets.definition import Dataset
from aadcache.datasets.files import ImageFolder, is_image
from aadcache.errors import AadcacheError, listing
from aadcache.progress import log
from aadcache.protocol.coding import SIDE_WORDS, check_subjects, spell_sides
from aadcache.protocol.questions import check_subject_is_named
from aadcache.tables.files import read_file

EXPECTED = (
    "the images, with a table (labels.csv) of their paths and labels or in a folder for each class"
)

_SAMPLED_ROWS = 200
_METADATA = ("metadata.csv", "metadata.jsonl", "metadata.parquet")
_TO_CONVERT = (".heic", ".heif", ".dcm")  # these get a row, so that they are counted as skipped
# Binary data as the table reader spells it, bare or in Hugging Face's {'bytes': ..., 'path': ...}.
_BINARY = re.compile(r"""(\{.*'bytes': )?b['"].*\\x00""")


class AnyTable(Dataset):
    expected = EXPECTED

    def read(self, folder: ImageFolder, labels: pd.DataFrame | None) -> pd.DataFrame:
        if labels is None:
            labels = tables.read_table(find_labels(folder))
        path_column = _path_column(folder, labels)
        # `locate` adds `_reason` (why a row is skipped). A user's column of that name would clash.
        other_columns = labels.drop(columns=[path_column, "_reason"], errors="ignore")
        return folder.locate(labels[path_column]).join(other_columns)


def find_labels(folder: ImageFolder) -> tables.Table:
    """Without --labels: a table called `labels`, else Hugging Face's, else the folders' names."""
    names = [f"labels{suffix}" for suffix in tables.SUFFIXES]
    if path := folder.find(*names):
        return path
    files = [PurePosixPath(file) for file in folder.files]
    if metadata := [file for file in files if file.name.lower() in _METADATA]:
        return _from_metadata(folder, metadata)
    images = [file for file in files if is_image(file.name) or file.suffix.lower() in _TO_CONVERT]
    image_folders = {image.parent for image in images}
    if len(image_folders) < 2:
        return folder.require(*names)  # this refuses, and says what is expected
    # A table among the images may describe just one of them. Any other may hold the labels.
    elsewhere = [file for file in files if file.parent not in image_folders]
    if found := [str(file) for file in elsewhere if file.suffix.lower() in tables.SUFFIXES]:
        raise AadcacheError(
            f"The labels in {folder.root} could be the folders' names, or be in "
            f"{listing(found, 3)}. Name the table with --labels, or move it out of that folder."
        )
    if others := len(files) - len(images):
        log.info(f"{others:,} of the files are not named like images, and are left out.")
    return _from_class_folders(folder, images)


def _from_metadata(folder: ImageFolder, files: list[PurePosixPath]) -> tables.Table:
    """Hugging Face's imagefolder: each split may have a table, whose paths start beside it."""
    if len(files) == 1 and not files[0].parent.parts:
        return folder.root / files[0]
    parts = []
    for file in files:
        path = folder.root / file
        # The labels are tidied later, once the tables are joined and the subject column is known.
        part = tables.read_table(path, verbatim=read_file(path).columns)
        overlaps = any(other != file and other.is_relative_to(file.parent) for other in files)
        if overlaps or "file_name" not in part:
            raise AadcacheError(
                f"{path} is not read unasked, since it has no column `file_name`, or another "
                "table covers the same images. Name the label table with --labels."
            )
        part["file_name"] = [name and str(file.parent / name) for name in part["file_name"]]
        sides = [name for name in file.parent.parts if name.casefold() in SIDE_WORDS]
        if len(sides) == 1 and "split" not in part:
            part["split"] = sides[0]
        parts.append(part)
    return pd.concat(parts, ignore_index=True)


def _from_class_folders(folder: ImageFolder, images: list[PurePosixPath]) -> pd.DataFrame:
    """One level of folders must name the classes, and one more may name the sides of a split."""
    remedy = (
        "Put every image in CLASS/ or in SPLIT/CLASS/, as in train/cat/1.jpg, point --root at "
        "the folder that is so arranged, or give a table with --labels."
    )
    by_depth = sorted(images, key=lambda image: len(image.parts))
    if len(by_depth[0].parts) != len(by_depth[-1].parts):
        raise AadcacheError(
            f"There is no label table in {folder.root}, and its images lie at different depths, "
            f"as {by_depth[0]} and {by_depth[-1]} do. {remedy}"
        )
    levels = pd.DataFrame([image.parent.parts for image in images], dtype=object)
    levels = levels.loc[:, levels.nunique() > 1]  # a folder that all share says nothing
    is_side = levels.map(lambda name: name.casefold() in SIDE_WORDS)
    sides, classes = levels.loc[:, is_side.all()], levels.loc[:, ~is_side.any()]
    if classes.shape[1] != 1 or levels.shape[1] != 1 + min(sides.shape[1], 1):
        examples = dict.fromkeys(str(image.parent) for image in images)
        raise AadcacheError(
            f"There is no label table in {folder.root}, and it is not clear which of its folders "
            f"are the classes: {listing(examples, 5)}. {remedy}"
        )
    rows = pd.DataFrame({"file": map(str, images), "label": classes.iloc[:, 0]}, dtype=object)
    log.info(f"The folders' names are the column 'label': {listing(rows['label'].unique(), 5)}.")
    return rows if sides.empty else rows.assign(split=sides.iloc[:, 0])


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
    sample = labels[:: len(labels) // _SAMPLED_ROWS + 1]
    if "file" in labels:
        _check_no_pictures(sample[["file"]])
        return "file"
    with_extensions = [name for name in sample if sample[name].map(is_image).mean() > 0.5]
    images = pd.DataFrame({name: _images_named(folder, sample[name]) for name in sample})
    on_disk = [name for name in images if images[name].count() > len(sample) / 10]
    likely = on_disk or with_extensions
    # If columns name the same images, as `a7` and `a7.jpg` do, the one with extensions wins.
    most_images_per_row = images[on_disk].nunique(axis=1).max() if on_disk else 0
    if most_images_per_row == 1:
        likely = [name for name in on_disk if name in with_extensions] or on_disk
    if not on_disk:
        _check_no_pictures(sample)
    if len(likely) != 1:
        raise AadcacheError(
            f"Name the column of image paths with --path-column. The table has: {listing(labels)}."
        )
    log.info(f"The images are named by the column '{likely[0]}'.")
    return likely[0]


def _check_no_pictures(columns: pd.DataFrame) -> None:
    if any(_BINARY.match(cell) for cell in columns.to_numpy().flat):
        raise AadcacheError(
            "The table's column of images holds the pictures themselves, and not their paths. "
            "Write them out as files, and give a table with their paths."
        )


def _images_named(folder: ImageFolder, values: pd.Series) -> pd.Series:
    """The image file that each value names, indexed by position. Other values are left out."""
    # Numbers and classes are not paths, even if there happens to be a `1.jpg` or a `cat.jpg`.
    if tables.is_numeric(values) or values.nunique() <= len(values) / 2:
        return pd.Series(dtype=object)
    located = folder.locate(values)
    return located["file"][(located["_reason"] == "") & located["file"].map(is_image)]
