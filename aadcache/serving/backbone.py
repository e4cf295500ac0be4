"""Rebuilding the exact backbone that a run was trained on."""

from pathlib import Path

from torch import nn

from aadcache.devices import TORCH_VERSION
from aadcache.errors import AadcacheError
from aadcache.extraction import recipe
from aadcache.extraction.backbones import MODULE, RANDOM, Backbone, as_recorded, load_backbone
from aadcache.images.preprocessing import Preprocessing
from aadcache.progress import log
from aadcache.store.records import ONNX
from aadcache.store.runs import Run


def backbone_of(run: Run, folder: Path, weights: str | Path | nn.Module | None) -> Backbone:
    """From `weights`, else from where extraction found them, else from `folder`."""
    stored = run.cache.recipe
    if stored.is_imported:
        raise AadcacheError(
            f"Run {run.id} was trained on imported features, so it has no backbone for images. "
            "Give it features, or export it with --head-only."
        )
    if stored.revision != recipe.REVISION:
        raise AadcacheError(
            f"Run {run.id} was trained on features of extraction revision {stored.revision}, and "
            f"this aadcache computes those of revision {recipe.REVISION}. Extract and fit again, "
            "or use the version that made the run."
        )
    if isinstance(weights, nn.Module):
        preprocessing = Preprocessing.from_json(stored.preprocessing)
        backbone = load_backbone(weights, None, folder, preprocessing, stored.classes)
    elif stored.backbone.startswith(MODULE):
        raise AadcacheError(f"Run {run.id} used your own module. In Python, pass it as weights=.")
    else:
        recorded = RANDOM if stored.untrained else recorded_file(run.cache.origin.weights, folder)
        if stored.backbone == ONNX and not (weights or recorded):
            raise AadcacheError(f"{run.cache.origin.weights} is gone. Name it with --weights.")
        backbone = as_recorded(stored, weights or recorded, folder)
    if (backbone.digest, backbone.variant) != (stored.weights_digest, stored.variant):
        raise AadcacheError(
            f"These are not the backbone weights that run {run.id} was trained on "
            f"({run.cache.origin.weights or stored.backbone}). "
            "Name those with --weights."
        )
    # A named backbone brings its own preprocessing, which an upgrade of timm may have changed.
    if not backbone.is_users_module and backbone.preprocessing.to_json() != stored.preprocessing:
        raise AadcacheError(
            f"Run {run.id} was made with preprocessing {stored.preprocessing}, "
            f"not {backbone.preprocessing.to_json()}. Extract and fit again."
        )
    if stored.computation is not None:  # the first release did not record it
        _check_same_computation(run, backbone)
    return backbone


def _check_same_computation(run: Run, backbone: Backbone) -> None:
    cache = run.cache
    if backbone.computation == cache.recipe.computation:
        return
    if cache.origin.torch == TORCH_VERSION:
        raise AadcacheError(
            f"This module has the weights that run {run.id} was trained on, but computes "
            "something else. Restore its code and arguments, or extract and fit again."
        )
    # Refusing here would lock a user out of their runs for having upgraded PyTorch.
    log.warning(
        f"Run {run.id} was made under PyTorch {cache.origin.torch}, and the module now runs "
        "other operations. That may be PyTorch's doing; make sure that the module is unchanged."
    )


def recorded_file(recorded: str | None, folder: Path) -> Path | None:
    """A file that extraction used: its copy in `folder`, else the original, else None."""
    if recorded is None:
        return None
    for path in (folder / Path(recorded).name, Path(recorded)):
        if path.is_file():
            return path
    return None
