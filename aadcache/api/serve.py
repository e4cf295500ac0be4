"""`predict` and `export`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from aadcache.api import PathLike
from aadcache.errors import AadcacheError
from aadcache.extraction import arrays
from aadcache.progress import log
from aadcache.store.files import data_folder, write_output
from aadcache.store.runs import Run, find_folder
from aadcache.workers import usable_cores

if TYPE_CHECKING:
    from torch import nn


def predict(
    run: PathLike,
    inputs: PathLike | Sequence[PathLike] | np.ndarray,
    *,
    output: PathLike | None = None,
    weights: "PathLike | nn.Module | None" = None,
    detector: PathLike | None = None,
    key: str | None = None,
    device: str = "auto",
    jobs: int | None = None,
    data: PathLike | None = None,
) -> pd.DataFrame:
    """`file`, `prediction` and `p_<class>` in input order, also written as CSV to `output`.

    `inputs` are images, folders and tables of images; or one array, or file, of raw features.
    """
    folder = data_folder(data)
    loaded = Run.load(find_folder(folder, run))

    from aadcache.extraction.devices import resolve_devices
    from aadcache.serving import predict as serving
    from aadcache.serving import recipes, stage_one

    device = resolve_devices(device)[0]
    paths = [inputs] if isinstance(inputs, PathLike) else inputs
    paths = [Path(path) for path in paths] if isinstance(paths, list | tuple) else []
    if output and Path(output).resolve() in {path.resolve() for path in paths}:
        raise AadcacheError(f"{output} is one of the inputs. Choose another --output.")
    if not paths or any(path.suffix.lower() in arrays.SUFFIXES for path in paths):
        if len(paths) > 1:
            raise AadcacheError("Give one file of features, or else images and folders.")
        table = serving.from_features(
            loaded, arrays.read_features(paths[0] if paths else inputs, key)
        )
    else:
        files, items = serving.list_images(paths, loaded.config["cache"]["recipe"].get("align"))
        backbone = stage_one.backbone_of(loaded, folder / "weights", weights)
        recipe = recipes.recipe_of(loaded, backbone, folder / "weights", detector, device)
        table = serving.from_images(loaded, recipe, files, items, device, usable_cores(jobs))
        if unusable := (table["reason"] != "").sum():
            log.warning(f"{unusable:,} of {len(table):,} images have no prediction; see `reason`.")
    if output:
        write_output(output, table.to_csv(index=False, lineterminator="\n"))
    return table


def export(
    run: PathLike,
    output: PathLike,
    *,
    head_only: bool = False,
    weights: "PathLike | nn.Module | None" = None,
    data: PathLike | None = None,
) -> Path:
    """Write ONNX: from aligned uint8 pixels, or with `head_only` from raw features."""
    folder = data_folder(data)
    loaded = Run.load(find_folder(folder, run))

    from aadcache.serving.export import to_onnx
    from aadcache.serving.stage_one import backbone_of

    backbone = None if head_only else backbone_of(loaded, folder / "weights", weights)
    write_output(output, to_onnx(loaded, backbone))
    return Path(output)
