"""MORPH Album 2 (Ricanek and Tesafaye, 2006)."""

from pathlib import Path

import pandas as pd

from aadcache.datasets.definition import Dataset, in_words, structural_columns
from aadcache.datasets.files import ImageFolder
from aadcache.errors import AadcacheError
from aadcache.protocol.framing import Alignment
from aadcache.protocol.settings import DatasetDefaults
from aadcache.tables import LANDMARKS, column, has_column, is_numeric, numbers, read_table

_NAME = r"\d+_\d+(?P<gender>[MF])(?P<age>\d\d)(?:\.\w+)?$"
_CORRECTED_YEARS = 2  # cleaned editions correct some birth dates, which moves an age a little
_RACES = {
    "W": "White",
    "B": "Black",
    "A": "Asian",
    "H": "Hispanic",
    "I": "Indian",
    "O": "Other",
    "U": "",  # unknown
}


class Morph(Dataset):
    expected = "MORPH's morph_2008_nonCommercial.csv and its Album2 images"
    protocol = DatasetDefaults(
        attrs=("ethnicity", "age"),
        cuts={"age": (36.0,)},
        band_names={"age": ("young", "old")},
        paper_keep={"ethnicity": "Black,White"},
        lambda_=6.0,
    )
    verbatim = ("id_num", "photo")

    def read(self, folder: ImageFolder, labels: pd.DataFrame | None) -> pd.DataFrame:
        if labels is None:
            path = folder.require("morph_2008_noncommercial.csv", "morph*.csv", "morph*.xlsx")
            labels = read_table(path, verbatim=self.verbatim)
        return folder.locate_rows(self.decode(labels))

    def is_published(self, labels: pd.DataFrame) -> bool:
        has_identifier = has_column(labels, "id_num") or has_column(labels, "photo")
        has_labels = all(has_column(labels, name) for name in ("race", "gender", "age"))
        return has_identifier and has_labels and "ethnicity" not in labels

    def decode(self, labels: pd.DataFrame) -> pd.DataFrame:
        rows = structural_columns(labels, file="photo", subject="id_num")
        if "subject" not in rows:
            raise AadcacheError(
                "MORPH's labels need id_num, or one person's photos would be on both sides of the "
                "split. If the column has another name, give it with --subject-column."
            )
        rows = rows.assign(
            gender=in_words(labels, "gender", {"M": "male", "F": "female"}),
            ethnicity=in_words(labels, "race", _RACES),
            age=labels[column(labels, "age")],
            **{name: labels[name] for name in LANDMARKS if name in labels},
        )
        _check_against_names(rows)
        return rows

    def complete(self, labels: pd.DataFrame, path: Path | None) -> pd.DataFrame:
        """`id_num` is the subject even in a table whose labels are already in words."""
        _check_against_names(labels)
        return labels.assign(**structural_columns(labels, subject="id_num"))

    def default_align(
        self, root: Path, manifest: pd.DataFrame, *, face_backbone: bool = False
    ) -> Alignment:
        return "detect"


def _check_against_names(rows: pd.DataFrame) -> None:
    """A name such as 022066_01M46.JPG holds the gender and the age. Some copies recode both."""
    if "file" not in rows:
        return
    named = rows["file"].str.extract(_NAME).dropna()
    if named.empty:
        return
    rows = rows.loc[named.index]
    if "age" in rows and is_numeric(rows["age"]):
        shift = (named["age"].astype(float) - numbers(rows["age"])).dropna().abs()
        if (shift > _CORRECTED_YEARS).mean() > 0.5:
            raise AadcacheError(
                f"The ages in the labels disagree with those in the file names, by "
                f"{shift.median():g} years. Some copies of MORPH's labels count from the youngest "
                "age. Write the true ages there, or use the published table."
            )
    if "gender" in rows:
        opposite = named["gender"].map({"M": "female", "F": "male"})
        if (rows["gender"] == opposite).mean() > 0.5:
            raise AadcacheError(
                "The genders in the labels disagree with those in most of the file names. "
                "Correct the column, or use the published table."
            )
