"""The recipe that turns new images into the features that a run expects."""

from aadcache.errors import AadcacheError
from aadcache.extraction.backbones import Backbone
from aadcache.extraction.recipe import Recipe
from aadcache.store.runs import Run


def recipe_of(run: Run, backbone: Backbone, device: str) -> Recipe:
    """Everything but the framing, which `framing.loader_of` decides."""
    stored = run.cache.recipe
    recipe = Recipe(
        backbone=backbone,
        layers=[run.task.layer],
        align="none",
        detector=None,
        precision=stored.precision if device.startswith("cuda") else "fp32",
    )
    record = recipe.record()
    if record.revision != stored.revision:
        raise AadcacheError(
            f"Run {run.id} was made with revision {stored.revision}, not {record.revision}."
        )
    # A user's module is given the run's own preprocessing, so that cannot have changed.
    if not backbone.is_users_module and record.preprocessing != stored.preprocessing:
        raise AadcacheError(
            f"Run {run.id} was made with preprocessing {stored.preprocessing}, "
            f"not {record.preprocessing}."
        )
    return recipe
