"""Cross-validation folds that keep each subject whole and spread each cell evenly."""

import numpy as np

from aadcache.protocol.split import shuffle_keys


def grouped_folds(
    labels: np.ndarray, groups: np.ndarray, units: np.ndarray, count: int = 4
) -> list[tuple[np.ndarray, np.ndarray]]:
    """The training rows and the held-out rows of each fold. A single unit gives no folds.

    The units are sorted by cell, shuffled within it, and assigned to the folds in turn.
    """
    names, first_rows, unit_of_row = np.unique(units, return_index=True, return_inverse=True)
    if len(names) < 2:
        return []
    keys = shuffle_keys(names, 0, "fold")
    order = np.lexsort((keys, labels[first_rows], groups[first_rows]))  # the last key sorts first
    fold_of_unit = np.empty(len(names), int)
    fold_of_unit[order] = np.arange(len(names)) % count
    fold_of_row = fold_of_unit[unit_of_row]
    return [
        (np.flatnonzero(fold_of_row != fold), np.flatnonzero(fold_of_row == fold))
        for fold in range(min(count, len(names)))
    ]
