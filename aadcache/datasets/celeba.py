"""CelebA (Liu, Luo, Wang and Tang, 2015), with the usual task: blond hair across gender."""

from pathlib import Path

import pandas as pd

from aadcache.datasets.files import ImageFolder, decode
from aadcache.errors import AadcacheError
from aadcache.protocol.settings import Protocol
from aadcache.tables import column, read_table

EXPECTED = "CelebA's list_attr_celeba and list_eval_partition (.txt or .csv), and img_align_celeba/"
ALIGN = "none"
PROTOCOL = Protocol(target="Blond_Hair", attrs=("gender",))


def read(folder: ImageFolder, labels: pd.DataFrame | None) -> pd.DataFrame:
    if labels is None:
        labels = _table(folder.require("list_attr_celeba.txt", "list_attr_celeba.csv"))
    names = labels[column(labels, "image_id")]
    rows = folder.locate(names)

    def by_image(path: Path, name: str) -> pd.Series:
        table = _table(path, name)
        values = dict(zip(table[column(table, "image_id")], table.iloc[:, 1], strict=True))
        return names.map(values).fillna("")

    rows["split"] = by_image(folder.require("list_eval_partition.*"), "partition")
    rows["split"] = decode(rows, "split", {"0": "train", "1": "val", "2": "test"})
    if identities := folder.find("identity_celeba.*"):
        rows["subject"] = by_image(identities, "subject")
    rows["gender"] = decode(labels, "Male", {"1": "male", "-1": "female"})
    attributes = [name for name in labels if name not in (names.name, column(labels, "Male"))]
    return rows.assign(**{a: decode(labels, a, {"1": "yes", "-1": "no"}) for a in attributes})


def _table(path: Path, only_column: str | None = None) -> pd.DataFrame:
    """Kaggle's CSV, or the published text. Only the attributes' has a count and a header."""
    if path.suffix != ".txt":
        return read_table(path)
    lines = [line.split() for line in path.read_text(encoding="utf-8-sig").splitlines()]
    names, rows = ([only_column], lines) if only_column else (sum(lines[1:2], []), lines[2:])
    if broken := [row[0] for row in rows if row and len(row) != len(names) + 1]:
        raise AadcacheError(f"{path}: the line of {broken[0]} does not have {len(names)} values.")
    return pd.DataFrame([row for row in rows if row], columns=["image_id", *names], dtype=object)
