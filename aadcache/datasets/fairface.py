"""FairFace (Kärkkäinen and Joo, 2021). Its `val` folder serves as the test set."""

import re
from pathlib import Path

import pandas as pd

from aadcache.datasets.crops import Crops
from aadcache.datasets.decoding import decode, structural_columns
from aadcache.datasets.definition import Dataset, PublishedLabels
from aadcache.datasets.files import ImageFolder
from aadcache.datasets.sizes import most, sampled_sizes
from aadcache.protocol.framing import KNOWN_FRAMINGS, Alignment, Framing
from aadcache.protocol.settings import Protocol
from aadcache.tables import column, has_column, read_table
from aadcache.tables.bins import bin_of_date, find_bins

EXPECTED = "FairFace's fairface_label_train.csv, fairface_label_val.csv, train/ and val/"
PROTOCOL = Protocol(attrs=("ethnicity", "age"))

_AGES = ("0-2", "3-9", "10-19", "20-29", "30-39", "40-49", "50-59", "60-69", "more than 70")

_PADDING = re.compile(r"(?:margin|padding)[-_=]?([01])\.?25", re.IGNORECASE)
_CROP_NAMES = r"/(train|val)/\d+\.\w+$"
# The framing is the median of what our detector finds. The many profiles stray far from it.
_TIGHT_CROPS = Crops(
    framing=Framing(size=(224, 224), eyes=(111, 66), eyes_to_mouth=87),
    names=_CROP_NAMES,
    zoom=(0.65, 2),
    shift=0.45,
    tilt=30,
)
_WIDE_CROPS = Crops(
    framing=KNOWN_FRAMINGS["fairface-wide"],
    names=_CROP_NAMES,
    zoom=(0.65, 2),
    shift=0.2,
    tilt=30,
)


def read(folder: ImageFolder, labels: pd.DataFrame | None) -> pd.DataFrame:
    if labels is None:
        paths = [
            folder.require(f"fairface_label_{side}.csv", f"{side}_labels.csv", f"*_{side}.xlsx")
            for side in ("train", "val")
        ]
        labels = read_table(pd.concat(map(read_table, paths)))
    return folder.locate_rows(decode_labels(labels))


def align_for_faces(root: Path, manifest: pd.DataFrame) -> Alignment:
    """The tight crops are framed as a face backbone expects. The wide ones have to be cut.

    The archives' names, such as fairface-img-margin125-trainval, also tell resized copies apart.
    """
    is_wide = []
    for file, size in sampled_sizes(root, manifest).items():
        if paddings := _PADDING.findall((root.absolute() / file).as_posix()):
            is_wide.append(paddings[-1] == "1")
        else:
            is_wide.append(size == _WIDE_CROPS.framing.size)
    return "fairface-wide" if most(is_wide) else "none"


def is_published_form(labels: pd.DataFrame) -> bool:
    columns = ("race", "gender", "age")
    return "ethnicity" not in labels and all(has_column(labels, name) for name in columns)


def decode_labels(labels: pd.DataFrame) -> pd.DataFrame:
    rows = structural_columns(labels)
    if "file" in rows and "split" not in rows:
        rows["split"] = _official_split(rows["file"])
    starts = [span.low for span in find_bins(_AGES).values()]
    ages = labels.assign(
        age=labels[column(labels, "age")].map(lambda age: bin_of_date(age, starts))
    )
    return rows.assign(
        gender=decode(labels, "gender", {"Male": "male", "Female": "female"}),
        ethnicity=labels[column(labels, "race")],
        age=decode(ages, "age", {age: age for age in _AGES} | {"70+": "more than 70"}),
    )


def complete_labels(labels: pd.DataFrame, path: Path | None) -> pd.DataFrame:
    """The folders give the split even where some columns are left out or renamed."""
    if "split" in labels or "file" not in labels:
        return labels
    sides = _official_split(labels["file"])
    return labels.assign(split=sides) if (sides != "").any() else labels


def _official_split(files: pd.Series) -> pd.Series:
    """The side that each image's folder names. With only one of the folders, there is no split."""
    folders = files.str.extract(r"(?i)(?:^|[/\\])(train|val)[/\\]", expand=False).str.lower()
    sides = {"train": "train", "val": "test"} if folders.nunique() == 2 else {}
    return folders.map(lambda folder: sides.get(folder, ""))


DATASET = Dataset(
    expected=EXPECTED,
    protocol=PROTOCOL,
    read=read,
    align_for_faces=align_for_faces,
    editions=(_TIGHT_CROPS, _WIDE_CROPS),
    published_labels=PublishedLabels(matches=is_published_form, decode=decode_labels),
    complete_labels=complete_labels,
)
