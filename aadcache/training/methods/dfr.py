"""Deep Feature Reweighting (Kirichenko, Izmailov and Wilson, 2023): the mean of logistic
regressions on subsets that have equally many rows of every cell.

The backbone never saw the training rows, so they serve as its held-out set.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from aadcache.protocol.settings import Settings
from aadcache.protocol.split import balance
from aadcache.training import logistic
from aadcache.training.data import Shape, TrainingData
from aadcache.training.methods.linear import Linear, LinearHead
from aadcache.training.predictor import Fitted

_SUBSETS_WHILE_TUNING = 3


class Dfr(Linear):
    """`subsets` is how many logistic regressions are averaged."""

    def __init__(self, shape: Shape, subsets: int = 20) -> None:
        super().__init__(shape)
        self.subsets = subsets

    def fit(self, data: TrainingData, settings: Sequence[Settings], device: str) -> list[Fitted]:
        rng = np.random.default_rng(settings[0].seed)
        rows = data.sample(logistic.MAX_ROWS, settings[0].seed)
        features = data.features(rows)
        groups = data.groups[rows]
        units = data.units[rows]

        heads = []
        for labels, class_count in zip(data.targets[rows].T, data.shape.classes, strict=True):
            subsets = _BalancedSubsets(features, labels, class_count, groups, rng)
            strength = logistic.choose_strength(subsets.fit, features, labels, groups, units)
            (weights,) = subsets.fit(np.arange(len(rows)), [strength], count=self.subsets)
            heads.append(LinearHead(weights, strength))
        return [self.with_heads(data, rows, heads)]


@dataclass(frozen=True)
class _BalancedSubsets:
    """One target's rows, from which random subsets with equal cells are drawn."""

    features: np.ndarray
    labels: np.ndarray
    class_count: int
    groups: np.ndarray
    rng: np.random.Generator

    def fit(
        self, rows: np.ndarray, strengths: Sequence[float], count: int = _SUBSETS_WHILE_TUNING
    ) -> np.ndarray:
        """For each strength, the mean head over `count` subsets of these rows."""
        rows = rows[self.groups[rows] >= 0]
        cells = self.groups[rows] * self.class_count + self.labels[rows]
        heads = []
        for _ in range(count):
            subset = rows[balance(cells, self.rng.random(len(rows)))]
            features, labels = self.features[subset], self.labels[subset]
            heads.append(logistic.path(features, labels, self.class_count, strengths))
        return np.mean(heads, axis=0)
