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


def hold_out(units: np.ndarray, strata: np.ndarray, keys: np.ndarray, share: float) -> np.ndarray:
    """Choose whole units that hold about `share` of each stratum's rows.

    A unit that spans strata counts towards its rarest. A stratum's last unit is never taken,
    and its first always is if there are others.
    """
    rarity = np.bincount(strata)[strata]
    rows = pd.DataFrame({"unit": units, "stratum": strata, "rarity": rarity, "key": keys})
    table = (
        rows.sort_values(["rarity", "stratum"])
        .groupby("unit")
        .agg(stratum=("stratum", "first"), key=("key", "min"), rows=("key", "size"))
        .sort_values(["stratum", "key"])
    )
    sizes = table.groupby("stratum")["rows"]
    end, total = sizes.cumsum(), sizes.transform("sum")
    wanted = (end - table["rows"] / 2 <= share * total) | (end == table["rows"])
    return np.isin(units, table.index[wanted & (end < total)])


def balance(strata: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Keep as many rows of each stratum as the smallest has."""
    order = np.argsort(keys, kind="stable")
    rank = np.empty(len(order), int)
    rank[order] = pd.Series(strata[order]).groupby(strata[order]).cumcount().to_numpy()
    return rank < np.unique(strata, return_counts=True)[1].min()
