"""Waterbirds (Sagawa, Koh, Hashimoto and Liang, 2020): the kind of bird, across backgrounds."""

import pandas as pd

from aadcache.datasets.files import ImageFolder, decode
from aadcache.protocol.settings import Protocol
from aadcache.tables import column, read_table

EXPECTED = "Waterbirds' metadata.csv and its image folders"
ALIGN = "none"
PROTOCOL = Protocol(target="bird", attrs=("place",))


def read(folder: ImageFolder, labels: pd.DataFrame | None) -> pd.DataFrame:
    if labels is None:
        labels = read_table(folder.require("metadata.csv"))
    return folder.locate(labels[column(labels, "img_filename")]).assign(
        split=decode(labels, "split", {"0": "train", "1": "val", "2": "test"}),
        bird=decode(labels, "y", {"0": "landbird", "1": "waterbird"}),
        place=decode(labels, "place", {"0": "land", "1": "water"}),
    )
