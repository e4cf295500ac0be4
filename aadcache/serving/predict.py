"""A run's predictions for new features, images or a cache's rows, in input order."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from torch import nn

from aadcache import tables
from aadcache.datasets import manifest
from aadcache.datasets.files import walk
from aadcache.devices import resolve_devices, torch_threads
from aadcache.errors import AadcacheError
from aadcache.extraction.encoder import Encoder, shard_size
from aadcache.extraction.importing.columns import check_numbered_in_order
from aadcache.extraction.importing.features import finite_batches, read_features
from aadcache.images.loader import Item, items_of
from aadcache.progress import log, progress
from aadcache.protocol.framing import Alignment
from aadcache.serving.backbone import backbone_of
from aadcache.serving.framing import loader_of
from aadcache.store.cache import Cache
from aadcache.store.runs import Run
from aadcache.store.skips import labels_with_skipped
from aadcache.training.fingerprinting import in_batches
from aadcache.training.model import TrainedModel
from aadcache.training.novelty import TrainingRange
from aadcache.training.predictor import Predicted, prediction_columns
from aadcache.workers import chunks

FAR = "far from the training data"
UNDEFINED = "the probabilities are NaN"

_SYSTEM_FILES = ("thumbs.db", "desktop.ini")


def from_features(
    run: Run, model: TrainedModel, source: Any, *, key: str | None, device: str, cores: int
) -> pd.DataFrame:
    device = _device_of_a_head(device)
    trained_columns = run.cache.origin.feature_columns
    features = read_features(source, key, trained_columns=trained_columns)
    width, given = run.cache.width, features.values.shape[1]
    if given != width:
        raise AadcacheError(f"Run {run.id} takes {width:,} features a row, not {given:,}.")
    if features.columns and not trained_columns:
        check_numbered_in_order(features.columns, "The table of features")
    with torch_threads(cores):
        table = _table(run, model.to(device), features.files(), finite_batches(features.values))
    _warn_of_reasons(
        table,
        "Check that the features come from the same backbone and layer, with the same scaling and "
        "order of columns.",
    )
    return table


def from_cache(
    run: Run,
    model: TrainedModel,
    cache: Cache,
    read: Callable[[np.ndarray], np.ndarray],
    *,
    device: str,
    cores: int,
) -> pd.DataFrame:
    """`read` gives the features at some places in the cache. Skipped images come last."""
    model = model.to(_device_of_a_head(device))
    batches = map(read, in_batches(np.arange(cache.rows)))
    with torch_threads(cores):
        table = _table(run, model, cache.labels["file"].tolist(), batches)
    if not cache.skipped.empty:
        skipped = cache.skipped[["file", "_reason"]].set_axis(["file", "reason"], axis=1)
        table = pd.concat([table, skipped], ignore_index=True)
    _warn_of_reasons(table, "Check that they are framed as the training images were.")
    return _with_labels(table, labels_with_skipped(cache))


def from_images(
    run: Run,
    model: TrainedModel,
    inputs: Sequence[Path],
    *,
    folder: Path,
    weights: str | Path | nn.Module | None,
    alignment: Alignment | None,
    detector: str | Path | None,
    device: str,
    cores: int,
) -> pd.DataFrame:
    """An image that cannot be used keeps its row, with a `reason` and no prediction."""
    listed, items = _list_images(inputs, alignment or run.cache.recipe.align)
    backbone = backbone_of(run, folder, weights)
    device = backbone.devices(device)[0]
    loader = loader_of(
        run, items, backbone.preprocessing, alignment=alignment, detector=detector, folder=folder
    )
    precision = run.cache.recipe.precision if device.startswith("cuda") else "fp32"
    encoder = Encoder(backbone, [run.task.layer], device, precision)
    reasons: list[str] = []
    aligned: list[bool] = []

    def feature_batches() -> Iterator[np.ndarray]:
        batches = chunks(items, shard_size(device, backbone))
        with progress(len(items), "images") as advance:
            for shard in encoder.stream(batches, loader, cores):
                reasons.extend(shard.reasons)
                aligned.extend(np.isfinite(shard.landmarks).all(axis=1))
                advance(len(shard.keys))
                yield shard.features[run.task.layer]

    table = _table(run, model, listed["file"].tolist(), feature_batches())
    unusable = np.array(reasons) != ""
    table.loc[unusable, table.columns.drop(["file", "reason"])] = None
    table["reason"] = np.where(unusable, reasons, table["reason"])
    if any(aligned):
        log.info(f"{sum(aligned):,} of {len(items):,} images were cut to the face and aligned.")
    _warn_of_reasons(
        table,
        "Check that they are framed as the training images were. For whole photos and a model of "
        "face crops, give --align detect.",
    )
    return _with_labels(table, listed)


def mostly_far(table: pd.DataFrame) -> bool:
    """Whether most of the inputs that reached the model are unlike all that it trained on."""
    far = table["reason"].isin([FAR, UNDEFINED]).sum()
    return bool(far > (table["reason"] == "").sum())


def _device_of_a_head(device: str) -> str:
    """A head alone is too small to gain from a GPU, so it goes there only when asked."""
    return "cpu" if device == "auto" else resolve_devices(device)[0]


def _with_labels(table: pd.DataFrame, labels: pd.DataFrame) -> pd.DataFrame:
    """The labels follow our own columns. One with the name of ours gets `_original` added."""
    labels = labels.drop(columns="file")
    ours = {name.casefold() for name in table}
    taken = ours | {name.casefold() for name in labels}
    renames = {name: name for name in labels if name.casefold() in ours}
    for name in renames:
        while renames[name].casefold() in taken:
            renames[name] += "_original"
    return table.join(labels.rename(columns=renames))


def _warn_of_reasons(table: pd.DataFrame, advice: str) -> None:
    """`advice` says what to check if most inputs are far from the training data."""
    if missing := table["prediction"].isna().sum():
        log.warning(f"{missing:,} of {len(table):,} inputs have no prediction; see `reason`.")
    if far := (table["reason"] == FAR).sum():
        message = (
            f"{far:,} of {len(table):,} inputs are {FAR}, so their predictions cannot be trusted; "
            "see `reason`."
        )
        if mostly_far(table):
            message += f" {advice}"
        log.warning(message)


def _table(
    run: Run, model: TrainedModel, files: list[str], batches: Iterable[np.ndarray]
) -> pd.DataFrame:
    training_range = TrainingRange.of_run(run)
    if training_range is None:
        log.warning(
            f"Run {run.id} does not hold the range of its training features, so inputs far from "
            "them are not marked. Fit it again to have them marked."
        )
    by_batch, far = [], []
    for batch in batches:
        by_batch.append(model.predict(batch))
        far.append(training_range.is_far(batch) if training_range else np.zeros(len(batch), bool))
    targets = run.task.targets
    predicted = [Predicted.concatenate(parts) for parts in zip(*by_batch, strict=True)]

    reasons = np.full(len(files), "", object)
    for target in predicted:
        reasons[target.classes < 0] = UNDEFINED  # a negative class means no prediction
    reasons[np.concatenate(far)] = FAR
    classes = [run.record.categories[target] for target in targets]
    predictions = prediction_columns(targets, classes, predicted)
    return pd.DataFrame({"file": files, **predictions, "reason": reasons})


def _list_images(inputs: Sequence[Path], alignment: Alignment) -> tuple[pd.DataFrame, list[Item]]:
    """For each image, a row with the `file` to show and any labels, and the item to load.

    An input is an image, a folder of them, or a table whose paths start at its own folder.
    """
    parts: list[pd.DataFrame] = []
    items: list[Item] = []
    for path in inputs:
        if not os.path.lexists(path):  # a dangling link is an unreadable image, and keeps its row
            raise AadcacheError(f"There is no file or folder {path}.")
        if _is_table(path) and not path.is_dir():
            # Who is shown, and on which side of a split, makes no difference to a prediction.
            # So those two columns are passed on without the manifest's checks.
            listed, root = tables.read_table(path), path.parent
            unchecked = listed.filter(["subject", "split"])
            rows = manifest("table", root, listed.drop(columns=unchecked.columns))
            rows = rows.drop(columns="_reason").join(unchecked)
        elif alignment == "landmarks":
            raise AadcacheError(
                f"Aligning by landmarks needs a table with them, and {path} is not one. Give such "
                "a table, or --align detect to have them found."
            )
        else:
            paths = _files_below(path) if path.is_dir() else [str(path)]
            rows, root = pd.DataFrame({"file": paths}, dtype=object), Path()
        if rows.empty:
            raise AadcacheError(f"There is no image in {path}.")
        # Bytes of a name that are not UTF-8 are written as escapes.
        files = [os.fsencode(name).decode(errors="backslashreplace") for name in rows["file"]]
        parts.append(rows.assign(file=files))
        items += items_of(rows, root, alignment)
    return pd.concat(parts, ignore_index=True).fillna(""), items


def _files_below(folder: Path) -> list[str]:
    """Any file but a table may be a photo. One that we cannot read must still get its row."""
    paths = [folder / name for name in walk(folder)]
    return [
        str(path)
        for path in paths
        if not _is_table(path) and path.name.lower() not in _SYSTEM_FILES
    ]


def _is_table(path: Path) -> bool:
    return path.suffix.lower() in tables.SUFFIXES
