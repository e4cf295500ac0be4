"""FairFace (Kärkkäinen and Joo, 2021). Its `val` part serves as the test set."""

import re

import pandas as pd

from aadcache.datasets.files import ImageFolder, decode
from aadcache.protocol.settings import Protocol
from aadcache.tables import column, read_table

EXPECTED = "FairFace's fairface_label_train.csv, fairface_label_val.csv, train/ and val/"
ALIGN = "none"
PROTOCOL = Protocol(attrs=("ethnicity", "age"))

_AGES = ("0-2", "3-9", "10-19", "20-29", "30-39", "40-49", "50-59", "60-69", "more than 70")
# Excel takes two of the bins for dates, and writes them back in the locale's way.
_DATES = {
    "3-9": r"0?3-sep|0?9-mar|sep-0?3|mar-0?9|\d{4}-(03-09|09-03).*",
    "10-19": r"oct-19|19-oct|(\d{4}-10-19|2019-10-01).*",
}


def read(folder: ImageFolder, labels: pd.DataFrame | None) -> pd.DataFrame:
    if labels is None:
        paths = [
            folder.require(f"fairface_label_{part}.csv", f"{part}_labels.csv", f"*_{part}.xlsx")
            for part in ("train", "val")
        ]
        labels = read_table(pd.concat(map(read_table, paths)))
    files = labels[column(labels, "file")]
    ages = labels.assign(age=labels[column(labels, "age")].map(_undo_excel))
    part = files.str.extract(r"(?i)(?:^|[/\\])(train|val)[/\\]", expand=False).str.lower()
    return folder.locate(files).assign(
        split=part.map({"train": "train", "val": "test"}).fillna("") if part.nunique() > 1 else "",
        gender=decode(labels, "gender", {"Male": "male", "Female": "female"}),
        ethnicity=labels[column(labels, "race")],
        age=decode(ages, "age", {age: age for age in _AGES}),
    )


def _undo_excel(age: str) -> str:
    return next((b for b, dates in _DATES.items() if re.fullmatch(dates, age.lower())), age)
