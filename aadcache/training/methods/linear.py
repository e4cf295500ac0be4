"""Logistic regression with the sampling's weights, and a penalty chosen by cross-validation."""

from collections.abc import Iterable, Sequence

import numpy as np

from aadcache.protocol.settings import Sampling, Settings
from aadcache.training.data import Shape, TrainingData, cell_weights
from aadcache.training.decisions.held_out import held_out_on, logits_on, matched
from aadcache.training.layers import Heads, dense_layers
from aadcache.training.methods import logistic
from aadcache.training.model import Model, TrainedModel
from aadcache.training.predictor import Fitted, HeldOut


class Linear(Model):
    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.main = Heads(shape.width, shape.classes, hidden=[])

    def fit(self, data: TrainingData, settings: Settings) -> Fitted:
        rows = data.sample(logistic.MAX_ROWS)
        regressions = fit_regressions(data, rows, data.features(rows), settings.sampling)
        return self.cross_validated(data, rows, regressions)

    def with_heads(self, data: TrainingData, heads: Iterable[np.ndarray]) -> TrainedModel:
        """Take each target's (feature + 1, class) weights, whose last row is the bias."""
        for layer, head in zip(dense_layers(self), heads, strict=True):
            layer.assign(head)
        return TrainedModel(self, *data.moments)

    def cross_validated(
        self,
        data: TrainingData,
        rows: np.ndarray,
        regressions: Sequence[logistic.Regression],
        remarks: Iterable[str] = (),
    ) -> Fitted:
        """The run of each target's regression on these rows. `remarks` go into its `choice`."""
        model = self.with_heads(data, [one.head for one in regressions])
        strengths = ", ".join(f"{one.strength:g}" for one in regressions)
        how = f"by cross-validation on {len(rows):,} of {len(data):,} training rows"
        choice = " ".join([f"C = {strengths}, {how}.", *_remarks_on_labels(data), *remarks])
        return Fitted(model, choice=choice, held_out=_out_of_fold(data, rows, regressions, model))


def _out_of_fold(
    data: TrainingData,
    rows: np.ndarray,
    regressions: Sequence[logistic.Regression],
    model: TrainedModel,
) -> list[HeldOut]:
    """Each target's logits from cross-validation. A fold that lacks a class is of no use."""
    by_target = []
    for target, regression in enumerate(regressions):
        folds = [fold for fold in regression.folds if not len(fold.lacks)]
        if not folds:
            return []
        logits = []
        for fold in folds:
            wanted = logits_on(data, rows[fold.shared_rows], model)[target]
            logits.append(matched(fold.held_out_logits, fold.shared_logits, wanted))
        places = np.concatenate([fold.held_out_rows for fold in folds])
        by_target.append(held_out_on(data, rows[places], target, np.concatenate(logits)))
    return by_target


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


def fit_regressions(
    data: TrainingData, rows: np.ndarray, features: np.ndarray, sampling: Sampling
) -> list[logistic.Regression]:
    """One for each target, from the `features` of these training rows."""
    groups, units = data.groups[rows], data.units[rows]
    regressions = []
    for labels, class_count in zip(data.targets.T, data.shape.classes, strict=True):
        weights = cell_weights(labels, data.groups, sampling)[rows] * data.rows_represented(rows)
        weights /= weights.mean()
        regressions.append(
            logistic.fit_regression(features, labels[rows], class_count, weights, groups, units)
        )
    return regressions
