"""Recognising the runs that an earlier revision of aadcache made."""

from typing import TYPE_CHECKING

from aadcache.protocol import revisions
from aadcache.training.methods import METHODS

if TYPE_CHECKING:
    from aadcache.store.runs import Run


def of_earlier_revision(run: "Run") -> bool:
    """Whether the command that made this run may give another result today."""
    method = METHODS.get(run.settings.method)
    if method and run.record.revision < method.revision:
        return True
    return run.task.revision < revisions.LATEST


def guesses_group(run: "Run") -> bool:
    """Whether the model guesses the group from the features, and decides by that guess."""
    return run.record.guesses_group


def is_told_the_group(run: "Run") -> bool:
    """Whether a user's estimator takes the true group when it predicts."""
    return "told each row's true group" in run.record.choice
