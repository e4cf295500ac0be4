"""A run's predictions for new features or images, in input order."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pandas as pd

from aadcache.devices import torch_threads
from aadcache.errors import AadcacheError
from aadcache.extraction.columns import check_numbered_in_order
from aadcache.extraction.encoder import shard_size
from aadcache.extraction.features import Features, finite_batches
from aadcache.extraction.recipe import Recipe
from aadcache.images.loader import Item, Loader
from aadcache.progress import log, progress
from aadcache.serving.results import FAR, UNDEFINED
from aadcache.store.runs import Run
from aadcache.training.model import TrainedModel
from aadcache.training.novelty import TrainingRange
from aadcache.training.prediction_table import prediction_columns
from aadcache.training.predictor import Predicted
from aadcache.workers import chunks


def trained_columns(run: Run) -> list[str] | None:
    """The names of a run's features, if it was trained on a table of them."""
    return run.cache.origin.feature_columns


def from_features(
    run: Run, model: TrainedModel, features: Features, device: str, cores: int
) -> pd.DataFrame:
    width, given = run.cache.width, features.values.shape[1]
    if given != width:
        raise AadcacheError(f"Run {run.id} takes {width:,} features a row, not {given:,}.")
    if features.columns and not trained_columns(run):
        check_numbered_in_order(features.columns, "The table of features")
    with torch_threads(cores):
        return _table(run, model.to(device), features.files(), finite_batches(features.values))


def from_images(
    run: Run,
    model: TrainedModel,
    files: list[str],
    items: Sequence[Item],
    *,
    recipe: Recipe,
    loader: Loader,
    device: str,
    cores: int,
) -> pd.DataFrame:
    """An image that cannot be used keeps its row, with a `reason` and no prediction."""
    batches = chunks(items, shard_size(device, recipe.backbone))
    reasons: list[str] = []
    aligned: list[bool] = []

    def feature_batches() -> Iterator[np.ndarray]:
        with progress(len(items), "images") as advance:
            for shard in recipe.encoder(device).stream(batches, loader, cores):
                reasons.extend(shard.reasons)
                aligned.extend(np.isfinite(shard.landmarks).all(axis=1))
                advance(len(shard.keys))
                yield shard.features[run.task.layer]

    table = _table(run, model, files, feature_batches())
    unusable = np.array(reasons) != ""
    table.loc[unusable, table.columns.drop(["file", "reason"])] = None
    table["reason"] = np.where(unusable, reasons, table["reason"])
    if any(aligned):
        log.info(f"{sum(aligned):,} of {len(items):,} images were cut to the face and aligned.")
    return table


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
        reasons[target.classes < 0] = UNDEFINED
    reasons[np.concatenate(far)] = FAR
    classes = [run.record.categories[target] for target in targets]
    predictions = prediction_columns(targets, classes, predicted)
    return pd.DataFrame({"file": files, **predictions, "reason": reasons})
