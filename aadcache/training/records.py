"""What a run keeps besides its model: the description of its data, and its predictions."""

import csv
import io
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from aadcache.datasets import dataset
from aadcache.errors import AadcacheError, listing, one_of
from aadcache.protocol.experiment import Experiment
from aadcache.protocol.groups import combine
from aadcache.protocol.settings import Task
from aadcache.store.cache import Cache
from aadcache.store.runs import Run, column_prefix
from aadcache.store.skips import skipped_by_group
from aadcache.training.data import Shape
from aadcache.training.methods import METHODS
from aadcache.training.model import Model
from aadcache.training.novelty import Limits, TrainingRange


def shared_config(cache: Cache, task: Task, experiment: Experiment) -> dict[str, Any]:
    """Enough to report on a run, and to predict with it, after its cache has gone."""
    rows, train = experiment.rows, experiment.side("train")
    codes, names = combine([train[name] for name in (*task.attrs, task.targets[0])])
    protocol = dataset(cache.dataset).PROTOCOL
    return {
        "task": asdict(task),
        "cache": {
            "name": cache.name,
            "digest": cache.digest,
            "dataset": cache.dataset,
            "width": cache.widths[task.layer],
            "recipe": cache.recipe,
            "origin": cache.record["origin"],
        },
        "reported": experiment.reported,
        "categories": {
            name: rows[name].cat.categories.tolist()
            for name in (*task.targets, *experiment.reported)
        },
        "split": {
            "unit": experiment.unit,
            "given": experiment.given,
            "digest": experiment.digest("train", "val", "test"),
            "test_digest": experiment.digest("test"),
            **{
                f"n_{side}": int((rows["split"] == side).sum()) for side in ("train", "val", "test")
            },
            "train_cells": dict(zip(names, np.bincount(codes[codes >= 0]).tolist(), strict=True)),
            "train_without_attribute": int((codes < 0).sum()),
            "left_out": experiment.left_out,
            "overlap": experiment.overlap,
        },
        "skipped": skipped_by_group(
            cache, [*task.targets, *experiment.reported], protocol, task.cuts
        ).to_dict("records"),
    }


def prediction_columns(
    targets: Sequence[str], classes: Sequence[Sequence[str]], scores: Sequence[np.ndarray]
) -> dict[str, np.ndarray]:
    """`prediction` and `p_<class>` for each target. Probabilities that are NaN name no class."""
    columns = {}
    for target, names, values in zip(targets, classes, scores, strict=True):
        prefix = column_prefix(targets, target)
        predicted = np.array(names, object)[values.argmax(1)]
        predicted[np.isnan(values).any(axis=1)] = None
        columns[f"{prefix}prediction"] = predicted
        columns |= {f"{prefix}p_{name}": values[:, i] for i, name in enumerate(names)}
    return columns


class PredictionTable:
    """Writes predictions.csv. The columns that all runs share are turned into text once."""

    def __init__(self, rows: pd.DataFrame, task: Task, reported: Sequence[str]) -> None:
        self.targets = task.targets
        self.classes = [rows[target].cat.categories.tolist() for target in task.targets]
        truths = {f"{column_prefix(task.targets, t)}truth": t for t in task.targets}
        behind_cuts = [f"{name}.value" for name in task.cuts]
        labels = [name for name in ("subject", *reported, *behind_cuts) if name in rows]
        empty = [np.zeros((0, len(names))) for names in self.classes]
        if taken := set(labels) & {*truths, *prediction_columns(self.targets, self.classes, empty)}:
            raise AadcacheError(f"Predictions need the column name {listing(taken)}. Rename yours.")

        def text(name: str) -> list[str]:
            return rows[name].astype(object).where(rows[name].notna(), "").tolist()

        self.before = {"file": text("file"), "split": text("split")}
        self.before |= {column: text(target) for column, target in truths.items()}
        self.after = {name: text(name) for name in labels}

    def csv(self, scores: Sequence[np.ndarray]) -> bytes:
        predicted = {
            name: values.tolist()
            if values.dtype == object
            else map("{:.7g}".format, values.tolist())
            for name, values in prediction_columns(self.targets, self.classes, scores).items()
        }
        columns = {**self.before, **predicted, **self.after}
        writer = csv.writer(text := io.StringIO(), lineterminator="\n")
        writer.writerow(columns)
        writer.writerows(zip(*columns.values(), strict=True))
        return text.getvalue().encode()


def load_model(run: Run) -> Model:
    def sizes(names: Sequence[str]) -> tuple[int, ...]:
        return tuple(len(run.config["categories"][name]) for name in names)

    shape = Shape(run.config["cache"]["width"], sizes(run.task.targets), sizes(run.task.attrs))
    return METHODS[one_of("method", run.settings.method, METHODS)].load(shape, run.tensors())


def load_training_range(run: Run) -> TrainingRange | None:
    """None for a run that holds neither its measured range nor the features' mean and scale."""
    record, rows = run.config.get("training_range", {}), run.config["split"]["n_train"]
    moments = run.tensors() if run.task.standardize else record
    if not moments:
        return None
    mean, scale = np.array(moments["mean"]), np.array(moments["scale"])
    if not record:
        return TrainingRange.assumed(mean, scale, rows)
    return TrainingRange(mean=mean, scale=scale, rows=rows, limits=Limits(**record["limits"]))
