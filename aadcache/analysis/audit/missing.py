"""Counting, for each group, the rows that lack a truth, a prediction or a score.

A model that gives no answer on one group's hard rows would otherwise look better on that group.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from aadcache.analysis.audit.notes import Notes
from aadcache.errors import listing

_SIGNIFICANCE = 0.05
_MIN_EXCESS = 0.01  # one group's share of missing rows over the others', to be worth a warning
_MOST_UNANSWERED = 0.05  # of a group's rows, as for the images that an extraction may skip


def complete_rows(
    missing: Mapping[str, np.ndarray], group: np.ndarray, names: Sequence[str], notes: Notes
) -> np.ndarray:
    """A mask of the rows that lack nothing. `missing` has a mask for each column."""
    sizes = np.bincount(group, minlength=len(names))
    complete = np.ones(len(group), bool)
    for column, lacking in missing.items():
        if not lacking.any():
            continue
        complete &= ~lacking
        counts = np.bincount(group[lacking], minlength=len(names))
        shares = [
            f"{name} {count:,} of {size:,}"
            for name, count, size in zip(names, counts, sizes, strict=True)
        ]
        notes.about.append(f"Left out: {lacking.sum():,} with no {column} ({', '.join(shares)}).")
        uneven = _hit_hardest(counts, sizes)
        if len(uneven):
            others = np.delete(counts, uneven).sum() / np.delete(sizes, uneven).sum()
            worst = [f"{counts[one] / sizes[one]:.0%} of {names[one]}" for one in uneven]
            notes.warnings.append(
                f"'{column}' is missing unevenly: for {listing(worst)}, and for {others:.0%} of "
                "the other rows. Such rows are left out, so the figures may hide a gap."
            )
        elif (counts > _MOST_UNANSWERED * sizes).any():
            notes.warnings.append(
                f"'{column}' is missing for {lacking.mean():.0%} of the rows ({listing(shares)}). "
                "They are left out, so no figure or requirement here speaks for them."
            )
    return complete


def often_unanswered(
    missing: Mapping[str, np.ndarray], truth: str, group: np.ndarray, names: Sequence[str]
) -> list[str]:
    """The groups in which many of the rows that have a truth lack a prediction or a score."""
    has_truth = ~missing[truth]
    unanswered = has_truth & np.any(list(missing.values()), axis=0)
    sizes = np.bincount(group[has_truth], minlength=len(names))
    counts = np.bincount(group[unanswered], minlength=len(names))
    return [names[one] for one in np.flatnonzero(counts > _MOST_UNANSWERED * sizes).tolist()]


def _hit_hardest(counts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The groups that lose all their rows, or more of them than the others do beyond chance.

    This is Fisher's exact test of each group against the rest, with Bonferroni's correction.
    """
    from scipy.stats import hypergeom

    others = (counts.sum() - counts) / np.maximum(sizes.sum() - sizes, 1)
    excess = counts / sizes - others
    p_values = hypergeom.sf(counts - 1, sizes.sum(), counts.sum(), sizes)
    clear = (p_values < _SIGNIFICANCE / len(sizes)) | (counts == sizes)
    return np.flatnonzero(clear & (excess >= _MIN_EXCESS) & (len(sizes) > 1))
