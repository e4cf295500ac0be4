"""A row's fate is what became of it: whether it was scored, and if not, why not."""

from collections.abc import Mapping, Sequence
from enum import StrEnum
from typing import NamedTuple

import numpy as np
import pandas as pd


class Fate(StrEnum):
    """A row has the first fate that applies to it. Stored runs hold these words."""

    NOT_KEPT = "not kept"
    TRAINING = "training"
    SKIPPED = "skipped image"
    COPY = "copy"
    """Another row has the same image."""
    NO_SPLIT = "no split"
    NO_ATTRIBUTE = "no attribute"
    ACROSS_THE_CUT = "across the cut"
    """Its truth is a bin, such as 20-29, that lies in two of the model's classes."""
    NO_TRUTH = "no truth"
    NO_OTHER_TRUTH = "no other truth"
    """It lacks the truth for another target of the same run."""
    SURPLUS = "surplus"
    """It was dropped to balance or to skew a split that aadcache drew."""
    DRAWN_FOR_TRAINING = "drawn for training"
    """It could as well have been a test row, since aadcache drew the split."""
    NO_PREDICTION = "no prediction"
    TRAINED_SUBJECT = "trained subject"
    """It was scored, although the model had learned from its subject."""
    SCORED = "scored"


SCORED = (Fate.SCORED, Fate.TRAINED_SUBJECT)
LOST = (
    Fate.SKIPPED,
    Fate.NO_SPLIT,
    Fate.NO_ATTRIBUTE,
    Fate.ACROSS_THE_CUT,
    Fate.NO_TRUTH,
    Fate.NO_OTHER_TRUTH,
    Fate.NO_PREDICTION,
)
"""These rows should have been scored. They may be the very ones that the model gets wrong."""

Masks = Mapping[Fate, np.ndarray | pd.Series]
"""For some of the fates, which rows they apply to."""


class Count(NamedTuple):
    """How many rows of one cell met one fate. A missing label is ""."""

    group: tuple[str, ...]
    """A value for each attribute."""
    truth: str
    fate: Fate
    rows: int


def first_fates(masks: Masks) -> pd.Categorical:
    """Each row's fate. A row that no mask covers is scored."""
    fates = list(Fate)
    given = sorted(masks, key=fates.index)
    conditions = [np.asarray(masks[fate], bool) for fate in given]
    codes = np.select(conditions, [fates.index(fate) for fate in given], fates.index(Fate.SCORED))
    return pd.Categorical.from_codes(codes, pd.Index(fates, dtype=object))


def count_fates(truth: pd.Series, attrs: Sequence[pd.Series], fates: pd.Categorical) -> list[Count]:
    """Count categorical rows by group, truth and fate. Those outside --keep get no labels."""
    is_kept = np.asarray(fates != Fate.NOT_KEPT)
    columns = [column.array for column in (*attrs, truth)]
    codes = [np.where(is_kept, column.codes, -1) for column in columns]
    sizes = pd.DataFrame(np.column_stack([*codes, fates.codes])).value_counts(sort=False)

    names = [[*column.categories, ""] for column in columns]  # the code -1 picks the ""
    counts = []
    for (*cell, fate), rows in sizes.sort_index().items():
        *group, class_ = (of_column[code] for of_column, code in zip(names, cell, strict=True))
        counts.append(Count(tuple(group), class_, Fate(fates.categories[fate]), int(rows)))
    return counts
