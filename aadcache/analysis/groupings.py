"""The ways in which a report groups the rows: by each attribute, and by their intersections."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
import pandas as pd

from aadcache.metrics.grouping import Grouping
from aadcache.protocol.groups import MAX_CELLS, MAX_GROUPS, combine

NO_ATTRIBUTE = "all rows"
"""The name of the grouping that has one group, for runs with no attribute."""


def groupings(
    rows: pd.DataFrame,
    truth: pd.Series,
    attrs: Sequence[str],
    others: Sequence[str] = (),
    *,
    partners: pd.Series | None = None,
) -> list[Grouping]:
    """Group by `attrs` together, then by each attribute alone, then by their intersections.

    `others` are further attributes to report on. The first grouping is the main one. Any other
    is left out if it has only one group, or too many. `partners` names each row's second subject,
    if the rows are pairs of people.
    """
    subject, partner = _subject_numbers(rows, partners)
    every = list(dict.fromkeys([*attrs, *others]))
    wanted = [tuple(attrs), *combinations(every, 1), *combinations(every, 2), tuple(every)]
    main, *rest = (
        _grouping(rows, truth, subject, partner, columns) for columns in dict.fromkeys(wanted)
    )

    most_groups = min(MAX_GROUPS, MAX_CELLS // len(main.classes))
    return [main, *(one for one in rest if 1 < len(one.groups) <= most_groups)]


def subjects_per_class(rows: pd.DataFrame, truth: pd.Series) -> np.ndarray:
    """For each class that has rows, how many subjects they show, or files where that is unknown."""
    subjects, _ = _subject_numbers(rows, None)
    return pd.Series(subjects, rows.index).groupby(truth, observed=True).nunique().to_numpy()


def _grouping(
    rows: pd.DataFrame,
    truth: pd.Series,
    subject: np.ndarray,
    partner: np.ndarray | None,
    columns: Sequence[str],
) -> Grouping:
    if not columns:
        group_of_row, groups = np.zeros(len(rows), int), ["all"]
    elif len(columns) == 1:  # keep every group, so that one without test rows is shown as empty
        values = rows[columns[0]].cat
        group_of_row, groups = values.codes, values.categories.tolist()
    else:
        group_of_row, groups = combine([rows[name] for name in columns])
    return Grouping(
        name=" × ".join(columns) or NO_ATTRIBUTE,
        classes=truth.cat.categories.tolist(),
        groups=groups,
        truth=np.asarray(truth.cat.codes, int),
        group=np.asarray(group_of_row, int),
        subject=subject,
        partner=partner,
    )


def _subject_numbers(
    rows: pd.DataFrame, partners: pd.Series | None
) -> tuple[np.ndarray, np.ndarray | None]:
    """Numbers for each row's subject and partner. A person has the same number in either place.

    Where the person is unknown, the file counts as one.
    """
    columns = [rows.get("subject", pd.Series("", rows.index))]
    if partners is not None:
        columns.append(partners)
    names = [np.where(one != "", "subject " + one, "file " + rows["file"]) for one in columns]
    numbers, _ = pd.factorize(np.concatenate(names))
    subject, partner = np.split(numbers, [len(rows)])
    return subject, None if partners is None else partner
