"""Drawing splits. Every choice follows from hashes, so the order of the rows never matters."""

import hashlib

import numpy as np
import pandas as pd

TEST_SHARE = 0.3


def shuffle_keys(identities: np.ndarray, seed: int, purpose: str) -> np.ndarray:
    """A random-looking number for each row that depends only on its identity and the seed."""
    key = hashlib.sha256(f"{purpose} {seed}".encode()).hexdigest()[:16]
    return pd.util.hash_array(identities.astype(object), hash_key=key, categorize=False)


def link_units(identities: np.ndarray, subjects: np.ndarray) -> np.ndarray:
    """Number the rows so that those tied by a subject or an image, even in a chain, match."""
    images = pd.factorize(identities)[0]
    people = pd.factorize(subjects)[0]
    people = np.where(subjects == "", people.max() + 1 + np.arange(len(people)), people)
    units = np.arange(len(images))
    while True:
        before = units
        for ties in (images, people):
            lowest = np.full(ties.max() + 1, len(units))
            np.minimum.at(lowest, ties, units)
            units = lowest[ties]
        if np.array_equal(units, before):
            return units


def unit_names(units: np.ndarray, identities: np.ndarray, subjects: np.ndarray) -> np.ndarray:
    """For each row, one name that stands for its whole unit: a subject's, else an image's.

    The name is chosen by spelling and hashed afterwards. The least of the rows' own hashes would
    be smaller the more rows a unit has, and would send prolific subjects to the test side.
    """
    names = np.where(subjects == "", identities, "subject " + subjects)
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
    within_share = place + 0.5 <= share * available
    chosen = (within_share | (place == 0)) & (place < available - 1)
    return np.isin(units, shuffled["unit"][chosen])


def balance(strata: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Keep as many rows of each stratum as the smallest has."""
    order = np.argsort(keys, kind="stable")
    rank = np.empty(len(order), int)
    rank[order] = pd.Series(strata[order]).groupby(strata[order]).cumcount().to_numpy()
    return rank < np.unique(strata, return_counts=True)[1].min()
