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
    """Each row's unit, which is the number of the first row that it is connected to.

    Rows are connected if they share an image or a subject, directly or through other rows.
    """
    rows = np.arange(len(identities))
    same_image = _first_equal_row(identities)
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
    is_first = place == 0
    is_last = place == available - 1
    chosen = (within_share | is_first) & ~is_last
    return np.isin(units, shuffled["unit"][chosen])


def balance(strata: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Which rows to keep, so that every stratum has as many as the smallest. Low keys are kept."""
    order = np.argsort(keys, kind="stable")
    place_in_stratum = np.empty(len(order), int)
    place_in_stratum[order] = pd.Series(order).groupby(strata[order]).cumcount().to_numpy()
    _, sizes = np.unique(strata, return_counts=True)
    return place_in_stratum < sizes.min()
