"""The recipe that turns new images into the features that a run expects."""

from pathlib import Path

from aadcache.errors import AadcacheError
from aadcache.extraction.backbones import Backbone
from aadcache.extraction.downloads import find_detector
from aadcache.extraction.recipe import Recipe
from aadcache.serving.stage_one import recorded_file
from aadcache.store.runs import Run


def recipe_of(
    run: Run, backbone: Backbone, folder: Path, detector: str | Path | None, device: str
) -> Recipe:
    stored = run.config["cache"]["recipe"]
    detects = stored["align"] == "detect"
    recipe = Recipe(
        backbone=backbone,
        layers=[run.task.layer],
        align=stored["align"],
        detector=find_detector(detector or recorded_file(run, "detector", folder), folder)
        if detects
        else None,
        precision=stored["precision"] if device.startswith("cuda") else "fp32",
    )
    record = recipe.record()
    for key in ("detector_sha256", "preprocessing", "revision"):
        if record[key] != stored[key]:
            raise AadcacheError(
                f"Run {run.id} was made with {key} {stored[key]}, not {record[key]}."
            )
    return recipe
