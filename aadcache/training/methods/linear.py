"""Logistic regression with the sampling's weights, and a penalty chosen by cross-validation."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from aadcache.protocol.sampling import cell_weights
from aadcache.protocol.settings import Sampling, Settings
from aadcache.training import logistic
from aadcache.training.data import Shape, TrainingData
from aadcache.training.layers import Heads
from aadcache.training.model import Model, TrainedModel
from aadcache.training.predictor import Fitted


class LinearHead(NamedTuple):
    """One target's logistic regression."""

    weights: np.ndarray
    """(feature + 1, class). The last row is the bias."""
    strength: logistic.Strength
    """The C that cross-validation chose."""


class Linear(Model):
    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.main = Heads(shape.width, shape.classes, hidden=[])

    def fit(self, data: TrainingData, settings: Sequence[Settings], device: str) -> list[Fitted]:
        rows = data.sample(logistic.MAX_ROWS)
        heads = fit_heads(data, rows, data.features(rows), settings[0].sampling)
        return [self.with_heads(data, rows, heads)]

    def with_heads(
        self,
        data: TrainingData,
        rows: np.ndarray,
        heads: Sequence[LinearHead],
        remarks: Sequence[str] = (),
        **other_tensors: np.ndarray,
    ) -> Fitted:
        """Load each target's head, which was fitted on these rows, and return the trained run.

        `remarks` are further sentences for the run's `choice`.
        """
        model = self.with_weights(data, [head.weights for head in heads], **other_tensors)
        strengths = ", ".join(f"{head.strength.value:g}" for head in heads)
        choice = (
            f"C = {strengths}, by cross-validation on {len(rows):,} of {len(data):,} training rows."
        )
        choice = " ".join([choice, *_remarks_on_labels(data), *remarks])
        stand_ins = [[one.renumbered(rows) for one in head.strength.stand_ins] for head in heads]
        return Fitted(model, choice=choice, stand_ins=stand_ins)

    def with_weights(
        self, data: TrainingData, heads: Sequence[np.ndarray], **other_tensors: np.ndarray
    ) -> TrainedModel:
        """Load each target's (feature + 1, class) weights, whose last row is the bias."""
        tensors = dict(other_tensors)
        for target, weights in enumerate(heads):
            tensors[f"main.{target}.0.weight"] = weights[None, :-1]
            tensors[f"main.{target}.0.bias"] = weights[None, -1:]
        return TrainedModel(self.load_tensors(tensors), *data.moments)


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
) -> list[LinearHead]:
    """A head for each target, from the `features` of these training rows."""
    heads = []
    for labels, class_count in zip(data.targets.T, data.shape.classes, strict=True):
        weights = cell_weights(labels, data.groups, sampling)[rows] * data.stands_for(rows)
        weights /= weights.mean()
        head = _fit_head(
            features, labels[rows], class_count, weights, data.groups[rows], data.units[rows]
        )
        heads.append(head)
    return heads


def _fit_head(
    features: np.ndarray,
    labels: np.ndarray,
    class_count: int,
    weights: np.ndarray,
    groups: np.ndarray,
    units: np.ndarray,
) -> LinearHead:
    def fit_on(rows: np.ndarray, strengths: Sequence[float]) -> np.ndarray:
        return logistic.path(features[rows], labels[rows], class_count, strengths, weights[rows])

    strength = logistic.choose_strength(fit_on, features, labels, groups, units)
    (head,) = fit_on(np.arange(len(labels)), [strength.value])
    return LinearHead(head, strength)
