"""Deep Feature Reweighting (Kirichenko, Izmailov and Wilson, 2023): the mean of logistic
regressions on subsets that have equally many rows of every cell.

The backbone never saw the training rows, so they serve as its held-out set.
"""

from collections.abc import Sequence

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
        rows = data.sample(logistic.MOST_ROWS, settings[0].seed)
        features, groups = data.features(rows), data.groups[rows]

        def fit_target(labels: np.ndarray, classes: int) -> LinearHead:
            def averaged(
                among: np.ndarray, strengths: Sequence[float], subsets: int = _SUBSETS_WHILE_TUNING
            ) -> np.ndarray:
                among = among[groups[among] >= 0]
                cells = groups[among] * classes + labels[among]
                heads = []
                for _ in range(subsets):
                    even = among[balance(cells, rng.random(len(among)))]
                    heads.append(logistic.path(features[even], labels[even], classes, strengths))
                return np.mean(heads, axis=0)

            units = data.units[rows]
            strength = logistic.choose_strength(averaged, features, labels, groups, units)
            return LinearHead(averaged(np.arange(len(rows)), [strength], self.subsets)[0], strength)

        heads = list(map(fit_target, data.targets[rows].T, data.shape.classes))
        return [self.with_heads(data, rows, heads)]
