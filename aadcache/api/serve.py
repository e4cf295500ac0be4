"""The commands that take a stored run to new data."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from aadcache.analysis.comparison import Notes
from aadcache.analysis.sources.models import AppliedModel
from aadcache.analysis.sources.unseen import like_training_rows
from aadcache.api import PathLike, refusing_lists
from aadcache.errors import AadcacheError, one_of
from aadcache.extraction.importing.features import SUFFIXES
from aadcache.progress import log
from aadcache.protocol.framing import ALIGNMENTS
from aadcache.store.cache import Cache, open_cache
from aadcache.store.files import data_folder
from aadcache.store.outputs import check_output, write_output
from aadcache.store.runs import Run, find_folder
from aadcache.tables.writing import to_csv
from aadcache.training.methods.lookup import find_method, load_model
from aadcache.workers import usable_cores

if TYPE_CHECKING:
    from torch import nn

    from aadcache.training.model import TrainedModel


@refusing_lists
def predict(
    run: PathLike,
    inputs: PathLike | Sequence[PathLike] | np.ndarray | pd.DataFrame | None = None,
    *,
    cache: str | None = None,
    output: PathLike | None = None,
    overwrite: bool = False,
    method: Any = None,
    weights: "PathLike | nn.Module | None" = None,
    align: str | None = None,
    detector: PathLike | None = None,
    key: str | None = None,
    device: str = "auto",
    jobs: int | None = None,
    data: PathLike | None = None,
) -> pd.DataFrame:
    """Apply a stored run to new images or features, or to a cache's rows.

    Args:
        run: A run's id, a unique prefix of it, or its folder.
        inputs: Images, folders of images and tables of images. Or raw features, as one array,
            DataFrame or file.
        cache: In place of `inputs`, a cache of the features that the run was trained on. All its
            rows are predicted, training rows too, and its skipped images come last.
        output: A CSV file to write the result to as well.
        overwrite: Replace a file that aadcache did not write, or that has been edited since.
        method: For a run of your own method, that method again: as `fit` took it.
        weights: The backbone's weights, if they have moved since extraction. If the backbone was
            a module of your own, that module.
        align: As for `extract`, such as "detect". By default photos are framed as the training
            images were.
        detector: The YuNet file, where faces have to be found.
        key: Which of a file's several arrays holds the features. For a table, the start that the
            names of the feature columns share.
        device: "auto", "cpu", "mps", "cuda" or "cuda:N".
        jobs: How many cores to use. By default all, up to OMP_NUM_THREADS.
        data: The data folder. By default `AADCACHE_DATA`, else `./data`.

    Returns:
        A row for each input, in order, with `file`, `prediction`, `p_<class>` and `reason`.
        `reason` is empty unless an input has no prediction, or is far from the training data.
        The label columns of a cache, or of a table of images, follow. One whose name is taken
        gets `_original` added to it.

    Example:
        >>> table = aadcache.predict(run_id, features[:3])
        >>> list(table.columns)
        ['file', 'prediction', 'p_female', 'p_male', 'reason']
    """
    if (inputs is None) == (cache is None):
        raise AadcacheError(
            "Give either inputs (images, folders, tables of images or features) or --cache, and "
            "not both."
        )
    folder = data_folder(data)
    cores = usable_cores(jobs)
    loaded = Run.load(find_folder(folder, run))
    paths = _paths_among(inputs)
    if output:
        check_output(output, [*paths, weights, detector], kind="predictions", overwrite=overwrite)
    elif overwrite:
        raise AadcacheError("--overwrite needs --output.")
    if "," in device:
        raise AadcacheError(f"predict runs on one device. Choose one of {device}.")
    model = _model_of(loaded, method)

    from aadcache.serving.predict import from_cache, from_features, from_images

    if cache is not None:
        _refuse_flags("--cache", weights=weights, align=align, detector=detector, key=key)
        with open_cache(folder, cache) as opened:
            read = _checked(loaded, opened).read
            table = from_cache(loaded, model, opened, read, device=device, cores=cores)
    elif not paths or any(path.suffix.lower() in SUFFIXES for path in paths):
        if len(paths) > 1:
            raise AadcacheError("Give one file of features, or else images and folders.")
        _refuse_flags("features", weights=weights, align=align, detector=detector)
        source = paths[0] if paths else inputs
        table = from_features(loaded, model, source, key=key, device=device, cores=cores)
    else:
        _refuse_flags("images", key=key)
        table = from_images(
            loaded,
            model,
            paths,
            folder=folder / "weights",
            weights=weights,
            alignment=None if align is None else one_of("alignment", align, ALIGNMENTS),
            detector=detector,
            device=device,
            cores=cores,
        )
    if output:
        write_output(output, to_csv(table), kind="predictions", overwrite=overwrite)
    return table


@refusing_lists
def export(
    run: PathLike,
    output: PathLike,
    *,
    overwrite: bool = False,
    head_only: bool = False,
    method: Any = None,
    weights: "PathLike | nn.Module | None" = None,
    data: PathLike | None = None,
) -> Path:
    """Write a run as an ONNX model, from aligned uint8 pixels to probabilities.

    Args:
        run: A run's id, a unique prefix of it, or its folder.
        output: The file to write.
        overwrite: Replace a file that aadcache did not write, or that has been edited since.
        head_only: Leave out the backbone, so that the model takes raw features.
        method: For a run of your own method, that method again: as `fit` took it.
        weights: The backbone's weights, if they have moved since extraction. If the backbone was
            a module of your own, that module.
        data: The data folder. By default `AADCACHE_DATA`, else `./data`.

    Returns:
        The path of the file.

    Example:
        >>> aadcache.export(run_id, "model.onnx", head_only=True).name
        'model.onnx'
    """
    folder = data_folder(data)
    loaded = Run.load(find_folder(folder, run))
    check_output(output, [weights, loaded.cache.origin.weights], kind="model", overwrite=overwrite)
    if head_only:
        _refuse_flags("--head-only", weights=weights)
    model = _model_of(loaded, method)

    from aadcache.serving.backbone import backbone_of
    from aadcache.serving.export import to_onnx

    backbone = None if head_only else backbone_of(loaded, folder / "weights", weights)
    data_file = Path(f"{output}.data")
    content, external_data = to_onnx(loaded, model, backbone, data_file.name)
    if external_data:
        check_output(data_file, [weights], kind="model", overwrite=overwrite)
        Path(output).unlink(missing_ok=True)  # after a kill, it must not meet the new weights
        write_output(data_file, external_data, kind="model", overwrite=overwrite)
    write_output(output, content, kind="model", overwrite=overwrite)
    return Path(output)


def _model_of(run: Run, method: Any) -> "TrainedModel":
    if method is None:
        return load_model(run)
    if run.record.own_method is None:
        _refuse_flags(f"a run of the built-in method {run.settings.method}", method=method)
    return load_model(run, [find_method(method)])


def _checked(run: Run, cache: Cache) -> AppliedModel:
    """Refuse a cache of other features as `evaluate` does, and say what else is worth knowing."""
    applied, notes = AppliedModel(run, cache, own_methods=()), Notes()
    applied.check_recipe(notes)
    applied.check_range(Notes())  # its warning is dropped, since `predict` marks each far row
    if seen := like_training_rows(applied).sum():
        notes.warnings.append(
            f"{seen:,} of {cache.rows:,} rows have the image, file name or subject of a row that "
            "the run was trained or tuned on. They are predicted too, so measure accuracy with "
            "`aadcache evaluate`."
        )
    for note in notes.about:
        log.info(note)
    for warning in notes.warnings:
        log.warning(warning)
    return applied


def _paths_among(inputs: Any) -> list[Path]:
    """Empty if the inputs are features in memory."""
    if isinstance(inputs, PathLike):
        return [Path(inputs)]
    if isinstance(inputs, list | tuple) and all(isinstance(one, PathLike) for one in inputs):
        if not inputs:
            raise AadcacheError("The list of inputs is empty. Give images, folders or features.")
        return [Path(one) for one in inputs]
    return []


def _refuse_flags(case: str, **flags: object) -> None:
    for name, value in flags.items():
        if value is not None:
            raise AadcacheError(f"--{name} has no use with {case}. Leave it out.")
