"""Deep Feature Reweighting (Kirichenko, Izmailov and Wilson, 2023): the mean of logistic
regressions on subsets that have equally many rows of every cell.

The backbone never saw the training rows, so they serve as its held-out set.
"""

from collections.abc import Sequence

import numpy as np

from aadcache.protocol.settings import Settings
from aadcache.protocol.split import balance
from aadcache.training import logistic
from aadcache.training.data import TrainingData
from aadcache.training.methods.linear import Linear
from aadcache.training.model import Fitted

MODEL = Linear
_SUBSETS = 20
_SUBSETS_WHILE_TUNING = 3


def fit(data: TrainingData, settings: Sequence[Settings], device: str) -> list[Fitted]:
    return [_fit_one(data, one.seed) for one in settings]


def _fit_one(data: TrainingData, seed: int) -> Fitted:
    rng, rows = np.random.default_rng(seed), data.sample(logistic.MOST_ROWS, seed)
    features, groups = data.features(rows), data.groups[rows]

    def fit_target(labels: np.ndarray, classes: int) -> tuple[np.ndarray, float]:
        def averaged(
            among: np.ndarray, strengths: Sequence[float], subsets: int = _SUBSETS_WHILE_TUNING
        ) -> np.ndarray:
            among, heads = among[groups[among] >= 0], []
            for _ in range(subsets):
                some = among[
                    balance(groups[among] * classes + labels[among], rng.random(len(among)))
                ]
                heads.append(logistic.path(features[some], labels[some], classes, strengths))
            return np.mean(heads, axis=0)

        strength = logistic.choose_strength(averaged, features, labels, groups, data.units[rows])
        return averaged(np.arange(len(rows)), [strength], _SUBSETS)[0], strength

    heads = list(map(fit_target, data.targets[rows].T, data.shape.classes))
    return Linear.of(data, rows, heads)
