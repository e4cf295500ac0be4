"""Logistic regression with the sampling's weights, and a penalty chosen by cross-validation."""

from collections.abc import Sequence

import numpy as np

from aadcache.protocol.sampling import cell_weights
from aadcache.protocol.settings import Sampling, Settings
from aadcache.training import logistic
from aadcache.training.data import Shape, TrainingData
from aadcache.training.layers import Heads
from aadcache.training.model import Model, TrainedModel
from aadcache.training.predictor import Fitted, HeldOutLogits
from aadcache.training.rules.held_out import logits_on, matched


class Linear(Model):
    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.main = Heads(shape.width, shape.classes, hidden=[])

    def fit(self, data: TrainingData, settings: Settings) -> Fitted:
        rows = data.sample(logistic.MAX_ROWS)
        heads = fit_heads(data, rows, data.features(rows), settings.sampling)
        return self.with_heads(data, rows, heads)

    def with_heads(
        self,
        data: TrainingData,
        rows: np.ndarray,
        regressions: Sequence[logistic.Regression],
        remarks: Sequence[str] = (),
        **other_tensors: np.ndarray,
    ) -> Fitted:
        """Load each target's head, which was fitted on these rows, and return the trained run.

        `remarks` are further sentences for the run's `choice`.
        """
        model = self.with_weights(data, [one.head for one in regressions], **other_tensors)
        strengths = ", ".join(f"{one.strength:g}" for one in regressions)
        choice = (
            f"C = {strengths}, by cross-validation on {len(rows):,} of {len(data):,} training rows."
        )
        choice = " ".join([choice, *_remarks_on_labels(data), *remarks])
        return Fitted(model, choice=choice, held_out=_out_of_fold(data, rows, regressions, model))

    def with_weights(
        self, data: TrainingData, heads: Sequence[np.ndarray], **other_tensors: np.ndarray
    ) -> TrainedModel:
        """Load each target's (feature + 1, class) weights, whose last row is the bias."""
        tensors = dict(other_tensors)
        for target, weights in enumerate(heads):
            tensors[f"main.{target}.0.weight"] = weights[None, :-1]
            tensors[f"main.{target}.0.bias"] = weights[None, -1:]
        return TrainedModel(self.load_tensors(tensors), *data.moments)


def _out_of_fold(
    data: TrainingData,
    rows: np.ndarray,
    regressions: Sequence[logistic.Regression],
    model: TrainedModel,
) -> list[HeldOutLogits]:
    """Each target's logits from cross-validation. A fold that lacks a class is of no use."""
    found = []
    for target, regression in enumerate(regressions):
        folds = [fold for fold in regression.folds if not len(fold.lacks)]
        if not folds:
            return []
        logits = []
        for fold in folds:
            wanted = logits_on(data, rows[fold.shared_rows], model)[target]
            logits.append(matched(fold.held_out_logits, fold.shared_logits, wanted))
        places = np.concatenate([fold.held_out_rows for fold in folds])
        found.append(HeldOutLogits(rows[places], np.concatenate(logits)))
    return found


def _remarks_on_labels(data: TrainingData) -> list[str]:
    """What the choice of C had to do without."""
    labelled = int((data.groups >= 0).sum())
    if not labelled:
        return ["No training row has an attribute, so the worst class stood for the worst cell."]
    remarks = []
    if labelled < len(data):
        remarks.append(f"Only {labelled:,} training rows have the attribute.")
    if not all(logistic.every_class_has_groups(labels, data.groups) for labels in data.targets.T):
        remarks.append("Some class has no such row, so the worst class stood for the worst cell.")
    elif any(logistic.has_empty_cells(labels, data.groups) for labels in data.targets.T):
        remarks.append("Empty cells were left out of that choice.")
    return remarks


def fit_heads(
    data: TrainingData, rows: np.ndarray, features: np.ndarray, sampling: Sampling
) -> list[logistic.Regression]:
    """A head for each target, from the `features` of these training rows."""
    groups, units = data.groups[rows], data.units[rows]
    heads = []
    for labels, class_count in zip(data.targets.T, data.shape.classes, strict=True):
        weights = cell_weights(labels, data.groups, sampling)[rows] * data.stands_for(rows)
        weights /= weights.mean()
        heads.append(
            logistic.fit_regression(features, labels[rows], class_count, weights, groups, units)
        )
    return heads
