"""Rebuilding the exact stage one that a run was trained on."""

from pathlib import Path

from torch import nn

from aadcache.errors import AadcacheError
from aadcache.extraction.backbones import RANDOM, Backbone, load_backbone
from aadcache.extraction.downloads import find_detector
from aadcache.extraction.preprocessing import Preprocessing
from aadcache.extraction.recipe import Recipe
from aadcache.store.runs import Run


def backbone_of(run: Run, folder: Path, weights: str | Path | nn.Module | None) -> Backbone:
    """From `weights`, else from where extraction found them, else from `folder`."""
    stored = run.config["cache"]["recipe"]
    if stored["backbone"] == "imported":
        raise AadcacheError(
            f"Run {run.id} was trained on imported features, so it has no backbone for images. "
            "Give it features, or export it with --head-only."
        )
    if isinstance(weights, nn.Module):
        backbone = load_backbone(weights, None, folder, Preprocessing(**stored["preprocessing"]))
    elif stored["backbone"].startswith("module:"):
        raise AadcacheError(f"Run {run.id} used your own module. In Python, pass it as weights=.")
    else:
        source = weights or (RANDOM if stored["untrained"] else _if_there(run, "weights", folder))
        backbone = load_backbone(stored["backbone"], source, folder)
    if (backbone.digest, backbone.variant) != (stored["weights_digest"], stored["variant"]):
        raise AadcacheError(
            f"These are not the backbone weights that run {run.id} was trained on "
            f"({run.config['cache']['origin']['weights'] or stored['backbone']}). "
            "Name those with --weights."
        )
    return backbone


def recipe_of(
    run: Run, backbone: Backbone, folder: Path, detector: str | Path | None, device: str
) -> Recipe:
    stored = run.config["cache"]["recipe"]
    detects = stored["align"] == "detect"
    recipe = Recipe(
        backbone=backbone,
        layers=[run.task.layer],
        align=stored["align"],
        detector=find_detector(detector or _if_there(run, "detector", folder), folder)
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


def _if_there(run: Run, kind: str, folder: Path) -> Path | None:
    recorded = Path(run.config["cache"]["origin"][kind] or "")
    return next((path for path in (folder / recorded.name, recorded) if path.is_file()), None)
