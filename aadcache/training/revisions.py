"""Recognising the runs that an earlier revision of aadcache made."""

from aadcache.protocol.revisions import is_superseded
from aadcache.store.runs import Run
from aadcache.training.methods import METHODS


def of_earlier_revision(run: Run) -> bool:
    """Whether the command that made this run may give another result today."""
    method = METHODS.get(run.settings.method)
    if method and run.record.revision < method.revision:
        return True
    # Gradient methods were once trained as in the paper under every protocol.
    uses = run.record.uses
    if "epochs" in uses and "recipe" not in uses and run.task.protocol != "paper":
        return True
    split = run.split
    return is_superseded(
        run.task,
        by_subject=split.unit == "subject",
        split_given=split.given,
        classes=[run.record.categories[target] for target in run.task.targets],
    )
