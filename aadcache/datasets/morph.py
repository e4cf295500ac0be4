"""MORPH Album 2 (Ricanek and Tesafaye, 2006)."""

import pandas as pd

from aadcache.datasets.files import ImageFolder, decode
from aadcache.protocol.settings import Protocol
from aadcache.tables import LANDMARKS, column, read_table

EXPECTED = "MORPH's morph_2008_nonCommercial.csv and its Album2 images"
ALIGN = "detect"
PROTOCOL = Protocol(
    attrs=("ethnicity", "age"),
    cuts={"age": (36.0,)},
    band_names={"age": ("young", "old")},
    paper_keep={"ethnicity": "Black,White"},
    lambda_=6.0,
)
VERBATIM = ("id_num", "photo")

_RACES = {
    "W": "White",
    "B": "Black",
    "A": "Asian",
    "H": "Hispanic",
    "I": "Indian",
    "O": "Other",
    "U": "",  # unknown
}


def read(folder: ImageFolder, labels: pd.DataFrame | None) -> pd.DataFrame:
    if labels is None:
        path = folder.require("morph_2008_noncommercial.csv", "morph*.csv", "morph*.xlsx")
        labels = read_table(path, verbatim=VERBATIM)
    return folder.locate(labels[column(labels, "photo")]).assign(
        subject=labels[column(labels, "id_num")],
        gender=decode(labels, "gender", {"M": "male", "F": "female"}),
        ethnicity=decode(labels, "race", _RACES),
        age=labels[column(labels, "age")],
        **{name: labels[name] for name in LANDMARKS if name in labels},
    )
