"""FairFace (Kärkkäinen and Joo, 2021). Its `val` folder serves as the test set."""

import re
from pathlib import Path

import pandas as pd

from aadcache.datasets.definition import Crops, Dataset, in_words, structural_columns
from aadcache.datasets.files import ImageFolder, most, sampled_sizes
from aadcache.protocol.framing import KNOWN_FRAMINGS, Alignment, Framing
from aadcache.protocol.settings import DatasetDefaults
from aadcache.tables import column, has_column, read_table
from aadcache.tables.cells import bin_of_date, find_bins

_AGES = ("0-2", "3-9", "10-19", "20-29", "30-39", "40-49", "50-59", "60-69", "more than 70")

_PADDING = re.compile(r"(?:margin|padding)[-_=]?([01])\.?25", re.IGNORECASE)
_CROP_NAMES = r"/(train|val)/\d+\.\w+$"
# The framing is the median of what our detector finds. The many profiles lie far from it.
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


class FairFace(Dataset):
    expected = "FairFace's fairface_label_train.csv, fairface_label_val.csv, train/ and val/"
    protocol = DatasetDefaults(attrs=("ethnicity", "age"))
    editions = (_TIGHT_CROPS, _WIDE_CROPS)

    def read(self, folder: ImageFolder, labels: pd.DataFrame | None) -> pd.DataFrame:
        if labels is None:
            paths = [
                folder.require(f"fairface_label_{side}.csv", f"{side}_labels.csv", f"*_{side}.xlsx")
                for side in ("train", "val")
            ]
            labels = read_table(pd.concat(map(read_table, paths)))
        return folder.locate_rows(self.decode(labels))

    def default_align(
        self, root: Path, manifest: pd.DataFrame, *, face_backbone: bool = False
    ) -> Alignment:
        """The tight crops are framed as a face backbone expects. The wide ones have to be cut.

        An archive's name, such as fairface-img-margin125-trainval, tells resized copies apart.
        """
        if not face_backbone:
            return "none"
        is_wide = []
        for file, size in sampled_sizes(root, manifest).items():
            if paddings := _PADDING.findall((root.absolute() / file).as_posix()):
                is_wide.append(paddings[-1] == "1")  # a padding of 1.25, and not 0.25
            else:
                is_wide.append(size == _WIDE_CROPS.framing.size)
        return "fairface-wide" if most(is_wide) else "none"

    def is_published(self, labels: pd.DataFrame) -> bool:
        columns = ("race", "gender", "age")
        return "ethnicity" not in labels and all(has_column(labels, name) for name in columns)

    def decode(self, labels: pd.DataFrame) -> pd.DataFrame:
        rows = structural_columns(labels)
        if "file" in rows and "split" not in rows:
            rows["split"] = _official_split(rows["file"])
        # A spreadsheet may have turned an age such as 3-9 into a date.
        starts = [span.low for span in find_bins(_AGES).values()]
        ages = labels[column(labels, "age")].map(lambda age: bin_of_date(age, starts))
        bins = {age: age for age in _AGES} | {"70+": "more than 70"}
        return rows.assign(
            gender=in_words(labels, "gender", {"Male": "male", "Female": "female"}),
            ethnicity=labels[column(labels, "race")],
            age=in_words(labels.assign(age=ages), "age", bins),
        )

    def complete(self, labels: pd.DataFrame, path: Path | None) -> pd.DataFrame:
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
