"""Revisions of the way in which rows are chosen and split. The revision is part of a run's id.

A task gets the latest revision that makes a difference to *its* rows. So a correction gives new
ids to the runs that it changes, and every other run is still answered from disk.

1. The first release.
2. Every subject has the same chance of being held out, however many images it has. A target such
   as `NA` is missing, and no longer a class.
"""

from collections.abc import Iterable, Sequence

import pandas as pd

from aadcache.protocol.coding import is_missing
from aadcache.protocol.settings import Task


def revision_for(labels: pd.DataFrame, targets: Sequence[str], *, draws_rows: bool) -> int:
    """The revision of a new task. `draws_rows`: it draws its test rows or its validation rows."""
    if draws_rows and _has_subjects(labels):
        return 2
    if any(_has_word_for_missing(labels[target].unique()) for target in targets):
        return 2
    return 1


def is_superseded(
    task: Task, *, by_subject: bool, split_given: bool, classes: Iterable[Sequence[str]]
) -> bool:
    """Whether a stored run would get other rows today. This needs no cache, which may be gone."""
    if task.revision >= 2:
        return False
    drew_rows = not split_given or task.validation > 0
    if by_subject and drew_rows:
        return True
    return any(_has_word_for_missing(of_target) for of_target in classes)


def _has_word_for_missing(classes: Iterable[str]) -> bool:
    written = pd.Series([name for name in classes if name != ""], dtype=object)
    return bool(is_missing(written).any())


def _has_subjects(labels: pd.DataFrame) -> bool:
    """Whether subjects are known. Rows with one file name and no checksum count as a subject."""
    if "subject" in labels and (labels["subject"] != "").any():
        return True
    unhashed = labels[labels["sha256"] == ""] if "sha256" in labels else labels
    return bool(unhashed["file"].duplicated().any())
