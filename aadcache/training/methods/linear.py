"""Logistic regression with the sampling's weights, and a penalty chosen by cross-validation."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from aadcache.protocol.sampling import cell_weights
from aadcache.protocol.settings import Settings
from aadcache.training import logistic
from aadcache.training.data import Shape, TrainingData
from aadcache.training.layers import Heads
from aadcache.training.model import Fitted, Model


class Linear(Model):
    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.main = Heads(shape.width, shape.classes, hidden=[])

    def heads(self, z: Tensor) -> list[Tensor]:
        return self.main(z)

    @classmethod
    def of(
        cls,
        data: TrainingData,
        rows: np.ndarray,
        heads: Sequence[tuple[np.ndarray, float]],
        **tensors: np.ndarray,
    ) -> Fitted:
        """From each target's head, as `logistic.path` gives it, and the strength chosen for it."""
        for target, (head, _) in enumerate(heads):
            tensors[f"main.{target}.0.weight"] = head[None, :-1]
            tensors[f"main.{target}.0.bias"] = head[None, -1:]
        strengths = ", ".join(f"{strength:g}" for _, strength in heads)
        choice = (
            f"C = {strengths}, by cross-validation on {len(rows):,} of {len(data):,} training rows."
        )
        return cls.fitted(data, tensors), {"choice": choice}


MODEL = Linear


def fit(data: TrainingData, settings: Sequence[Settings], device: str) -> list[Fitted]:
    rows = data.sample(logistic.MOST_ROWS)
    features = data.features(rows)
    return [Linear.of(data, rows, fit_heads(data, rows, features, s.sampling)) for s in settings]


def fit_heads(
    data: TrainingData, rows: np.ndarray, features: np.ndarray, sampling: str
) -> list[tuple[np.ndarray, float]]:
    def fit_target(all_labels: np.ndarray, classes: int) -> tuple[np.ndarray, float]:
        labels, groups = all_labels[rows], data.groups[rows]
        weights = cell_weights(all_labels, data.groups, sampling)[rows] * data.stands_for(rows)
        weights /= weights.mean()

        def weighted(among: np.ndarray, strengths: Sequence[float]) -> np.ndarray:
            return logistic.path(features[among], labels[among], classes, strengths, weights[among])

        strength = logistic.choose_strength(weighted, features, labels, groups, data.units[rows])
        return weighted(np.arange(len(rows)), [strength])[0], strength

    return list(map(fit_target, data.targets.T, data.shape.classes))
