"""Choosing the rows that count, and saying how many do not."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from aadcache.analysis.audit.missing import complete_rows
from aadcache.analysis.audit.notes import Notes
from aadcache.datasets import dataset
from aadcache.errors import AadcacheError, listing
from aadcache.protocol import copies, groups
from aadcache.protocol.experiment import given_sides
from aadcache.protocol.identities import Identities
from aadcache.store.cache import Cache
from aadcache.store.skips import skipped_by_group


def kept_rows(labels: pd.DataFrame, keep: Mapping[str, str], notes: Notes) -> np.ndarray:
    """A mask of the rows that pass --keep. The cache's own split says nothing about these runs."""
    kept = groups.kept(labels, keep)
    rules = "; ".join(f"{name} = {values}" for name, values in keep.items())
    if not kept.any():
        raise AadcacheError(f"No row has {rules}. Check --keep.")
    if not kept.all():
        notes.about.append(f"Kept: {rules}, which leaves out {(~kept).sum():,} rows.")
    if "split" not in keep and given_sides(labels) is not None:
        notes.about.append("Rows on every side of the cache's own split count.")
    return kept


def usable_rows(
    rows: pd.DataFrame,
    truth: pd.Series,
    attrs: Sequence[str],
    identities: Identities,
    unseen: np.ndarray,
    notes: Notes,
) -> np.ndarray:
    """A mask of the unseen rows that have their labels, with each image once."""
    labels = pd.concat([truth, rows[list(attrs)]], axis=1)
    # The copy to keep is an unseen one that passes --keep, as it would be a test row in a fit.
    sides = np.where(unseen, "test", "")
    reasons = {
        "copies of one image with different labels": copies.conflicting_copies(labels, identities),
        "further copies of one image": copies.further_copies(labels, identities, sides),
    }
    for name in attrs:
        reasons[f"with no {name}"] = rows[name].isna().to_numpy()

    usable = unseen.copy()
    for reason, unusable in reasons.items():
        if (usable & unusable).any():
            notes.about.append(f"Left out: {(usable & unusable).sum():,} {reason}.")
            usable &= ~unusable
    check_some_left(usable, notes)
    lacking = {str(truth.name): truth[usable].isna().to_numpy()}
    usable[usable] = rows_lacking_nothing(rows[usable], attrs, lacking, notes)
    return usable


def rows_lacking_nothing(
    rows: pd.DataFrame, attrs: Sequence[str], lacking: Mapping[str, np.ndarray], notes: Notes
) -> np.ndarray:
    """A mask. What is lacking is counted for each group, since that could hide a gap."""
    complete = complete_rows(lacking, *group_numbers(rows, attrs), notes)
    check_some_left(complete, notes)
    return complete


def group_numbers(rows: pd.DataFrame, attrs: Sequence[str]) -> tuple[np.ndarray, list[str]]:
    """Each row's combination of the attributes, and the names of those."""
    if not attrs:
        return np.zeros(len(rows), int), ["all"]
    return groups.combine([rows[name] for name in attrs])


def check_some_left(rows: np.ndarray, notes: Notes) -> None:
    if not rows.any():
        raise AadcacheError(f"No rows are left to evaluate. {said_so_far(notes)}")


def check_enough_values(values: pd.Series, kind: str, notes: Notes) -> None:
    present = values.dropna().unique()
    if len(present) < 2:
        raise AadcacheError(
            f"'{values.name}' has only one {kind} ({listing(present)}) in the rows that are left; "
            f"two are needed. {said_so_far(notes)}"
        )


def said_so_far(notes: Notes) -> str:
    return " ".join(dict.fromkeys([*notes.about, *notes.warnings]))


def note_skipped_images(cache: Cache, columns: Sequence[str], notes: Notes) -> None:
    if cache.skipped.empty:
        return
    counts = skipped_by_group(cache, columns, dataset(cache.dataset).protocol)
    by_group = [
        f"{group.group} {group.skipped:,} of {group.skipped + group.rows:,}"
        for group in counts.itertuples()
        if group.skipped
    ]
    notes.about.append(
        f"Images skipped in extraction: {len(cache.skipped):,}; by group: {listing(by_group, 40)}."
    )
