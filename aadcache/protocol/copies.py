"""Finding the images that a data set holds more than once, and those on two sides of its split."""

import numpy as np
import pandas as pd

from aadcache.protocol.identities import Identities

_SIDES_BY_PREFERENCE = pd.Index(["test", "val", "train", ""])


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


def count_overlap(identities: Identities, sides: np.ndarray, in_use: np.ndarray) -> dict[str, int]:
    """How many `images` and `subjects` are on several sides. A count of zero is omitted."""
    counts = {
        "images": _count_on_several_sides(identities.checksums[in_use], sides[in_use]),
        "subjects": _count_on_several_sides(identities.subjects[in_use], sides[in_use]),
    }
    return {kind: count for kind, count in counts.items() if count}


def _count_on_several_sides(names: np.ndarray, sides: np.ndarray) -> int:
    known = names != ""
    pairs = pd.DataFrame({"name": names[known], "side": sides[known]}).drop_duplicates()
    on_a_further_side = pairs["name"].duplicated()
    return int(pairs["name"][on_a_further_side].nunique())


def _rows_with_copies(identities: Identities) -> np.ndarray:
    repeated = pd.Series(identities.checksums).duplicated(keep=False)
    return np.flatnonzero(repeated & (identities.checksums != ""))
