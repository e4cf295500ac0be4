"""Drawing splits that keep each subject, and all copies of an image, on one side.

A *unit* is a set of rows that must stay together, since subjects or images link them. A *stratum*
is a combination of labels that is split on its own. A *key* is a hash that serves as a random
number, so the order of the rows never matters.
"""

import hashlib
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
import pandas as pd

Side = Literal["train", "val", "test"]

TEST_SHARE = 0.3

_SIDES_BY_PREFERENCE = pd.Index(["test", "val", "train", ""])


@dataclass(frozen=True, kw_only=True)
class Identities:
    """Which image and subject each row of the labels shows. Unknown text is empty."""

    files: np.ndarray
    checksums: np.ndarray
    subjects: np.ndarray
    images: np.ndarray
    """The image's checksum, or its file name where there is no checksum."""
    units: np.ndarray
    """Rows that are linked by a subject or an image have the same unit number."""

    @classmethod
    def of(cls, labels: pd.DataFrame) -> Self:
        columns = labels.reindex(columns=["file", "sha256", "subject"], fill_value="")
        files, checksums, subjects = (columns[name].to_numpy(object) for name in columns)
        images = np.where(checksums == "", files, checksums)
        units = link_units(images, subjects)
        return cls(files=files, checksums=checksums, subjects=subjects, images=images, units=units)


class Allocation:
    """Which rows of the labels are in use, and on which side. Each method is a step of a split."""

    def __init__(self, identities: Identities, sides: np.ndarray, seed: int) -> None:
        self.identities = identities
        self.sides = sides
        self.seed = seed
        self.in_use = np.ones(len(sides), bool)
        self.left_out: dict[str, int] = {}

    def rows_on(self, side: Side) -> np.ndarray:
        """The numbers of the rows that are in use on this side."""
        return np.flatnonzero(self.in_use & (self.sides == side))

    def shuffled(self, rows: np.ndarray, purpose: str, seed: int | None = None) -> np.ndarray:
        """These row numbers in a random order, by default the one for the split's seed."""
        seed = self.seed if seed is None else seed
        keys = shuffle_keys(self.identities.images[rows], seed, purpose)
        return rows[np.argsort(keys, kind="stable")]

    def leave_out(self, unwanted: np.ndarray | pd.Series, reason: str) -> None:
        """Drop the rows where `unwanted` is true. Each counts under the first reason it met."""
        dropped = self.in_use & np.asarray(unwanted)
        if dropped.any():
            self.in_use &= ~dropped
            self.left_out[reason] = self.left_out.get(reason, 0) + int(dropped.sum())

    def hold_out(self, side: Side, share: float, strata: np.ndarray) -> None:
        """Move a share of each stratum's units from training to `side`. -1 is no stratum."""
        training = self.rows_on("train")
        pool = training[strata[training] >= 0]
        if not len(pool):
            return
        units = self.identities.units[pool]
        names = unit_names(units, self.identities.images[pool], self.identities.subjects[pool])
        chosen = hold_out(units, strata[pool], shuffle_keys(names, self.seed, side), share)

        # A unit moves whole, with those of its rows that have no stratum.
        self.sides[np.isin(self.identities.units, units[chosen]) & (self.sides == "train")] = side

    def balance(self, side: Side, strata: np.ndarray) -> None:
        """Subsample the strata on one side to the size of the smallest."""
        pool = self.rows_on(side)
        keys = shuffle_keys(self.identities.images[pool], self.seed, "balance")
        surplus = np.zeros(len(strata), bool)
        surplus[pool] = ~balance(strata[pool], keys)
        self.leave_out(surplus, "to balance the split")

    def overlap(self) -> dict[str, int]:
        """How many `images` and `subjects` are on several sides. A count of zero is omitted."""
        counts = {}
        named = {"images": self.identities.checksums, "subjects": self.identities.subjects}
        for kind, names in named.items():
            known = self.in_use & (names != "")
            sides_of_each = pd.Series(self.sides[known]).groupby(names[known], sort=False).nunique()
            if count := int((sides_of_each > 1).sum()):
                counts[kind] = count
        return counts


def shuffle_keys(identities: np.ndarray, seed: int, purpose: str) -> np.ndarray:
    """A random-looking number for each row that depends only on its identity and the seed."""
    key = hashlib.sha256(f"{purpose} {seed}".encode()).hexdigest()[:16]
    return pd.util.hash_array(identities.astype(object), hash_key=key, categorize=False)


def link_units(images: np.ndarray, subjects: np.ndarray) -> np.ndarray:
    """Each row's unit, which is the number of the first row that it is connected to.

    Rows are connected if they share an image or a subject, directly or through other rows.
    """
    rows = np.arange(len(images))
    same_image = _first_equal_row(images)
    same_subject = np.where(subjects == "", rows, _first_equal_row(subjects))
    if np.array_equal(same_image, rows):  # no image is repeated, so only subjects connect rows
        return same_subject

    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    starts = np.concatenate([rows, rows])
    ends = np.concatenate([same_image, same_subject])
    graph = coo_array((np.ones(len(starts)), (starts, ends)), shape=(len(rows), len(rows)))
    _, components = connected_components(graph, directed=False)
    return _first_equal_row(components)


def _first_equal_row(values: np.ndarray) -> np.ndarray:
    """For each row, the number of the first row that has the same value."""
    codes, _ = pd.factorize(values)
    _, first_rows = np.unique(codes, return_index=True)
    return first_rows[codes]


def unit_names(units: np.ndarray, images: np.ndarray, subjects: np.ndarray) -> np.ndarray:
    """For each row, one name that stands for its whole unit: a subject's, else an image's.

    The name is chosen by spelling and hashed afterwards. The least of the rows' own hashes would
    be smaller the more rows a unit has, and would send prolific subjects to the test side.
    """
    names = np.where(subjects == "", images, "subject " + subjects)
    if len(np.unique(units)) == len(units):
        return names
    rows = pd.DataFrame({"unit": units, "anonymous": subjects == "", "name": names})
    candidates = rows.drop_duplicates().sort_values(["anonymous", "name"])
    chosen = candidates.drop_duplicates("unit").set_index("unit")["name"]
    return chosen.loc[units].to_numpy(object)


def hold_out(units: np.ndarray, strata: np.ndarray, keys: np.ndarray, share: float) -> np.ndarray:
    """Choose `share` of each stratum's units, and return which rows belong to them.

    The rows of a unit share one key. Units are counted, and not their rows, so that each has the
    same chance whatever its size. A unit that spans strata counts towards its rarest one. A
    stratum with several units always has some on both sides, and a lone unit is not held out.
    """
    stratum_sizes = np.bincount(strata)[strata]
    rows = pd.DataFrame({"unit": units, "stratum": strata, "size": stratum_sizes, "key": keys})
    one_row_each = rows.sort_values(["size", "stratum"]).drop_duplicates("unit")
    shuffled = one_row_each.sort_values("key")

    by_stratum = shuffled.groupby("stratum")
    available = by_stratum["unit"].transform("size")
    place = by_stratum.cumcount()
    within_share = place + 0.5 <= share * available  # rounds to the nearest whole unit
    is_first = place == 0
    is_last = place == available - 1
    chosen = (within_share | is_first) & ~is_last
    return np.isin(units, shuffled["unit"][chosen])


def balance(strata: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Which rows to keep, so that every stratum has as many as the smallest. Low keys are kept."""
    by_stratum = pd.Series(keys).groupby(strata)
    return by_stratum.rank(method="first").to_numpy() <= by_stratum.size().min()


def conflicting_copies(labels: pd.DataFrame, identities: Identities) -> np.ndarray:
    """Which rows show an image whose copies differ in one of these labels."""
    copies = _rows_with_copies(identities)
    by_image = labels.iloc[copies].groupby(identities.checksums[copies], observed=True)
    conflicting = np.zeros(len(labels), bool)
    conflicting[copies] = (by_image.transform("nunique") > 1).any(axis=1)
    return conflicting


def further_copies(labels: pd.DataFrame, identities: Identities, sides: np.ndarray) -> np.ndarray:
    """Which rows are a copy of an image, other than the one copy that is kept."""
    copies = _rows_with_copies(identities)
    # The copy that sorts first by these columns is kept.
    preferences = pd.DataFrame(
        {
            "has_no_side": sides[copies] == "",
            "missing_labels": labels.iloc[copies].isna().sum(axis=1).to_numpy(),
            "side": _SIDES_BY_PREFERENCE.get_indexer(sides[copies]),
            "file": identities.files[copies],
        },
        index=copies,
    )
    best_first = preferences.sort_values(list(preferences)).index.to_numpy()
    further = np.zeros(len(labels), bool)
    further[best_first] = pd.Series(identities.checksums[best_first]).duplicated()
    return further


def _rows_with_copies(identities: Identities) -> np.ndarray:
    repeated = pd.Series(identities.checksums).duplicated(keep=False)
    return np.flatnonzero(repeated & (identities.checksums != ""))
