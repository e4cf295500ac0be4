"""Revisions of the way in which rows are chosen and split. The revision is part of a run's id.

A task gets the latest revision that makes a difference to *its* rows. So a correction gives new
ids to the runs that it changes, and every other run is still answered from disk.

1. The first release.
2. Every subject has the same chance of being held out, however many images it has.
"""

import pandas as pd

from aadcache.protocol.settings import Task


def revision_for(labels: pd.DataFrame, *, draws_rows: bool) -> int:
    """The revision of a new task. `draws_rows`: it draws its test rows or its validation rows."""
    if draws_rows and _has_subjects(labels):
        return 2
    return 1


def is_superseded(task: Task, *, by_subject: bool, split_given: bool) -> bool:
    """Whether a stored run would get other rows today. This needs no cache, which may be gone."""
    drew_rows = not split_given or task.validation > 0
    return task.revision < 2 and by_subject and drew_rows


def _has_subjects(labels: pd.DataFrame) -> bool:
    """Without checksums to tell copies by, rows that name one file count as one subject."""
    if "subject" in labels and (labels["subject"] != "").any():
        return True
    unhashed = labels[labels["sha256"] == ""] if "sha256" in labels else labels
    return bool(unhashed["file"].duplicated().any())
