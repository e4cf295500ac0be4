"""Refusing features in which a row of values such as -999 stands for a failure.

One such row inflates every feature's scale, and standardising then flattens all the other rows.
Real features have heavy tails and odd columns, so a row is refused only if most of its features
lie far outside, with a wide gap between it and the ordinary rows.
"""

from collections.abc import Callable

import numpy as np

from aadcache.errors import AadcacheError, listing

_GAP = 20
"""How many times further out a refused row lies than the furthest ordinary one."""
_SMALLEST_DISTANCE = 1
"""A floor for distances. Sparse rows may lie at almost 0, and any ratio to that would be huge."""
_AS_GOOD_AS_INFINITE = 1e19
"""Its square overflows float32. `np.nan_to_num` leaves larger values in the place of infinity."""
_MAX_COLUMNS = 64
"""This many, evenly spread, show well enough what most features do."""
_SAMPLE_ROWS = 500
_BATCH_VALUES = 1 << 22


def check_no_sentinels(
    read: Callable[[np.ndarray], np.ndarray], rows: int, width: int, what: str
) -> None:
    """`read` gives the features of some row numbers. `what` starts the message: "The features"."""
    distances = _distances(read, rows, width)
    # Going outwards from the median row, refuse all rows past the first jump of `_GAP` times.
    outer_half = np.sort(distances)[rows // 2 :].clip(min=_SMALLEST_DISTANCE)
    beyond_gaps = outer_half[1:][outer_half[1:] / _GAP > outer_half[:-1]]
    far = np.flatnonzero(distances >= beyond_gaps.min(initial=np.inf))
    if len(far):
        example = max(read(far[:1])[0].tolist(), key=abs)
        raise AadcacheError(
            f"{what} have values such as {example:g}, far beyond all the others, "
            f"in {len(far):,} of their rows: {listing(far)} (counting from 0). They look like "
            "codes for a failure, and would spoil the fit. Compute those rows again, or drop them "
            "with their labels."
        )


def _distances(read: Callable[[np.ndarray], np.ndarray], rows: int, width: int) -> np.ndarray:
    """For each row, how far from their columns' medians most of its features lie."""
    columns = np.linspace(0, width - 1, min(width, _MAX_COLUMNS), dtype=int)
    sample = np.linspace(0, rows - 1, min(rows, _SAMPLE_ROWS), dtype=int)
    medians = np.median(read(sample)[:, columns].astype(float), axis=0)
    distances = np.zeros(rows)
    for numbers in np.array_split(np.arange(rows), rows * width // _BATCH_VALUES + 1):
        batch = read(numbers).astype(np.float32, copy=False)
        if width > 1:  # one odd value says nothing about its row
            deviations = np.sort(np.abs(batch[:, columns] - medians), axis=1)
            distances[numbers] = deviations[:, (len(columns) - 1) // 2]
        overflows = np.abs(batch).max(axis=1) > _AS_GOOD_AS_INFINITE
        distances[numbers[overflows]] = np.inf
    return distances
