"""Waterbirds (Sagawa, Koh, Hashimoto and Liang, 2020): the kind of bird, across backgrounds."""

import pandas as pd

from aadcache.datasets.decoding import decode, structural_columns
from aadcache.datasets.definition import Dataset, PublishedLabels
from aadcache.datasets.files import ImageFolder
from aadcache.errors import AadcacheError
from aadcache.protocol.coding import spell_sides
from aadcache.protocol.settings import Protocol
from aadcache.tables import has_column, read_table

EXPECTED = "Waterbirds' metadata.csv and its image folders"
PROTOCOL = Protocol(target="bird", attrs=("place",))


def read(folder: ImageFolder, labels: pd.DataFrame | None) -> pd.DataFrame:
    if labels is None:
        labels = read_table(folder.require("metadata.csv"))
    if "split" not in labels:
        raise AadcacheError("Waterbirds' labels need their split. Name it with --split-column.")
    return folder.locate_rows(decode_labels(labels))


def is_published_form(labels: pd.DataFrame) -> bool:
    return has_column(labels, "y") and has_column(labels, "place") and "bird" not in labels


def decode_labels(labels: pd.DataFrame) -> pd.DataFrame:
    rows = structural_columns(labels, file="img_filename")
    if "split" in rows:
        rows["split"] = spell_sides(rows["split"], known_codes=True)
    return rows.assign(
        bird=decode(labels, "y", {"0": "landbird", "1": "waterbird"}),
        place=decode(labels, "place", {"0": "land", "1": "water"}),
    )


DATASET = Dataset(
    expected=EXPECTED,
    protocol=PROTOCOL,
    read=read,
    published_labels=PublishedLabels(matches=is_published_form, decode=decode_labels),
)
