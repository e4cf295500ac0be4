"""CelebA (Liu, Luo, Wang and Tang, 2015), with the usual task: blond hair across gender."""

import posixpath
from collections import defaultdict
from fnmatch import fnmatch
from pathlib import Path

import pandas as pd

from aadcache.datasets.definition import Crops, Dataset, in_words, structural_columns
from aadcache.datasets.files import ImageFolder, is_image, most, sampled_sizes
from aadcache.errors import AadcacheError
from aadcache.progress import log
from aadcache.protocol.coding import spell_sides
from aadcache.protocol.framing import KNOWN_FRAMINGS, Alignment
from aadcache.protocol.settings import DatasetDefaults
from aadcache.tables import STRUCTURAL, column, has_column, read_table, read_text

_PARTITION = "list_eval_partition.*"
_IDENTITIES = "identity_celeba.*"
_EDITIONS = ("img_align_celeba", "img_align_celeba_png", "img_celeba")
"""The published folders of images, best first. They all use the same names."""

_CROPS = Crops(
    framing=KNOWN_FRAMINGS["celeba"],
    names=r"/\d{6}\.\w+$",
    zoom=(0.75, 1.6),
    shift=0.08,
    tilt=12,
)


class CelebA(Dataset):
    expected = (
        "CelebA's list_attr_celeba and list_eval_partition (.txt or .csv), and img_align_celeba/"
    )
    protocol = DatasetDefaults(target="Blond_Hair", attrs=("gender",))
    editions = (_CROPS,)

    def read(self, folder: ImageFolder, labels: pd.DataFrame | None) -> pd.DataFrame:
        if labels is None:
            path = folder.require("list_attr_celeba.txt", "list_attr_celeba.csv")
            labels = self.open_labels(path)
        decoded = self.decode(labels)
        rows = folder.locate_rows(_in_one_edition(folder, decoded))
        partition = None if "split" in rows else folder.require(_PARTITION)
        rows = _with_split_and_subject(rows, decoded["file"], partition, folder.find(_IDENTITIES))
        # The order of the columns is part of a cache's digest.
        first = [name for name in ("file", "split", "subject") if name in rows]
        return rows[[*first, *rows.columns.drop(first)]]

    def default_align(
        self, root: Path, manifest: pd.DataFrame, *, face_backbone: bool = False
    ) -> Alignment:
        """The aligned edition has a known framing. In larger pictures the face has to be found."""
        if not face_backbone:
            return "none"
        sizes = sampled_sizes(root, manifest).values()
        if most([_CROPS.framing.has_shape(size) for size in sizes]):
            return "celeba"
        is_larger = [max(size) > max(_CROPS.framing.size) for size in sizes]
        return "detect" if most(is_larger) else "none"

    def open_labels(self, path: Path) -> pd.DataFrame:
        """Kaggle's CSV, or the published text: a count, the attributes' names, then the rows."""
        if path.suffix.lower() != ".txt" or not path.is_file():
            return read_table(path)
        lines = _words(path)
        if lines and lines[0][0].isdigit():
            lines = lines[1:]  # the count
        if len(lines) > 1 and lines[0][0] == "image_id":
            lines[0] = lines[0][1:]  # as published, the header names only the attributes
        if len(lines) < 2 or not lines[0] or len(lines[1]) != len(lines[0]) + 1:
            return read_table(path)  # an ordinary table, whose header also names the first column
        return _from_lines(path, lines[1:], lines[0])

    def is_published(self, labels: pd.DataFrame) -> bool:
        return has_column(labels, "Male") and "gender" not in labels

    def decode(self, labels: pd.DataFrame) -> pd.DataFrame:
        rows = structural_columns(labels, file="image_id", split="partition")
        if "split" in rows:
            rows["split"] = spell_sides(rows["split"], known_codes=True)
        rows["gender"] = _decode_attribute(labels, "Male", "male", "female")
        others = {"male", "image_id", "partition", *STRUCTURAL}
        for name in labels:
            if name.casefold() not in others and _is_attribute(labels[name]):
                rows[name] = _decode_attribute(labels, name, "yes", "no")
        return rows

    def complete(self, labels: pd.DataFrame, path: Path | None) -> pd.DataFrame:
        """Add the official split and the identities, from the files beside the attributes."""
        if path is None or "file" not in labels or not has_column(labels, "Male"):
            return labels
        partition, identities = _beside(path, _PARTITION), _beside(path, _IDENTITIES)
        labels = _with_split_and_subject(labels, labels["file"], partition, identities)
        if "split" not in labels:
            log.warning(f"There is no list_eval_partition beside {path}, so a split will be drawn.")
        if "split" not in labels and "subject" not in labels:
            log.warning("Without identity_CelebA there, one person may be on both sides of it.")
        return labels


def _in_one_edition(folder: ImageFolder, labels: pd.DataFrame) -> pd.DataFrame:
    """Point bare names into the best edition that is there, so that editions are never mixed."""
    if "file" not in labels or labels["file"].str.contains(r"[/\\]").any():
        return labels
    by_folder = defaultdict(list)
    for file in filter(is_image, folder.files):
        by_folder[posixpath.dirname(file)].append(file)
    for edition in _EDITIONS:
        for path, files in by_folder.items():
            if posixpath.basename(path).lower() == edition:
                by_stem = {_stem(file): file for file in files}
                found = [by_stem.get(_stem(name), f"{path}/{name}") for name in labels["file"]]
                return labels.assign(file=found)
    return labels


def _is_attribute(values: pd.Series) -> bool:
    return values.str.casefold().isin(["1", "-1", "0", "yes", "no", ""]).mean() > 0.5


def _decode_attribute(labels: pd.DataFrame, name: str, yes: str, no: str) -> pd.Series:
    """The published code for no is -1. Many copies have 0 in its place."""
    values = labels[column(labels, name)]
    no_code = "-1" if (values == "-1").any() else "0"
    return in_words(labels, name, {"1": yes, no_code: no})


def _with_split_and_subject(
    rows: pd.DataFrame, names: pd.Series, partition: Path | None, identities: Path | None
) -> pd.DataFrame:
    """Add the columns that the rows lack, by looking their images' names up in these files."""
    if partition and "split" not in rows:
        sides = spell_sides(_by_image(names, partition, "partition"), known_codes=True)
        rows = rows.assign(split=pd.Series(sides, index=rows.index, dtype=object))
    if identities and "subject" not in rows:
        rows = rows.assign(subject=_by_image(names, identities, "subject"))
    return rows


def _by_image(files: pd.Series, path: Path, name: str) -> pd.Series:
    """Look images up in a file of two columns, whose published text has no header."""
    if path.suffix.lower() == ".txt":
        table = _from_lines(path, _words(path), [name])
    else:
        table = read_table(path)
    if table.shape[1] < 2:
        raise AadcacheError(f"{path} needs two columns: each image's name, and its {name}.")
    images = table.iloc[:, 0].map(_stem)
    values = dict(zip(images, table.iloc[:, 1], strict=True))
    return files.map(lambda file: values.get(_stem(file), "")).rename(name)


def _stem(file: str) -> str:
    """`000001` for `img_align_celeba/000001.jpg`, and for its PNG edition."""
    return file.replace("\\", "/").rpartition("/")[2].partition(".")[0]


def _beside(path: Path, pattern: str) -> Path | None:
    """A file in the same folder, or in Eval/ where the attributes are in Anno/ as published."""
    folder = path.absolute().parent
    folders = [folder, folder.parent / "Eval"] if folder.name == "Anno" else [folder]
    for folder in folders:
        for file in sorted(folder.glob("*")):
            if fnmatch(file.name.lower(), pattern):
                return file
    return None


def _words(path: Path) -> list[list[str]]:
    return [line.split() for line in read_text(path).splitlines() if line.strip()]


def _from_lines(path: Path, rows: list[list[str]], names: list[str]) -> pd.DataFrame:
    for row in rows:
        if len(row) != len(names) + 1:
            raise AadcacheError(f"{path}: the line of {row[0]} does not have {len(names)} values.")
    return pd.DataFrame(rows, columns=["image_id", *names], dtype=object)
