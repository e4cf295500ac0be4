"""Waterbirds (Sagawa, Koh, Hashimoto and Liang, 2020): the kind of bird, across backgrounds."""

import pandas as pd

from aadcache.datasets.definition import Dataset, in_words, structural_columns
from aadcache.datasets.files import ImageFolder
from aadcache.errors import AadcacheError
from aadcache.protocol.coding import spell_sides
from aadcache.protocol.settings import DatasetDefaults
from aadcache.tables import has_column, read_table


class Waterbirds(Dataset):
    expected = "Waterbirds' metadata.csv and its image folders"
    protocol = DatasetDefaults(target="bird", attrs=("place",))

    def read(self, folder: ImageFolder, labels: pd.DataFrame | None) -> pd.DataFrame:
        if labels is None:
            labels = read_table(folder.require("metadata.csv"))
        if "split" not in labels:
            raise AadcacheError("Waterbirds' labels need their split. Name it with --split-column.")
        return folder.locate_rows(self.decode(labels))

    def is_published(self, labels: pd.DataFrame) -> bool:
        return has_column(labels, "y") and has_column(labels, "place") and "bird" not in labels

    def decode(self, labels: pd.DataFrame) -> pd.DataFrame:
        rows = structural_columns(labels, file="img_filename")
        if "split" in rows:
            rows["split"] = spell_sides(rows["split"], known_codes=True)
        return rows.assign(
            bird=in_words(labels, "y", {"0": "landbird", "1": "waterbird"}),
            place=in_words(labels, "place", {"0": "land", "1": "water"}),
        )
