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
