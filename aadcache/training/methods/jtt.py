"""Just Train Twice (Liu et al., 2021), with logistic regressions as its two models.

The first model is held back by a strong penalty, so it takes the shortcut and misclassifies the
rare cells. The second gives those training rows more weight. Neither reads the attribute.
Both start from even classes, or the mistakes would be little more than the rare class.
"""

from typing import Annotated

import numpy as np

from aadcache.errors import AadcacheError
from aadcache.protocol.settings import Search, Settings
from aadcache.training.data import Shape, TrainingData, with_even_classes
from aadcache.training.methods import logistic
from aadcache.training.methods.linear import Linear
from aadcache.training.methods.solver import Solver
from aadcache.training.predictor import Fitted

_FIRST_C = 1e-4
_MOST_UPWEIGHT = 50
"""The paper's value for CelebA. Where mistakes are very few, they are mostly wrong labels."""


class Jtt(Linear):
    """`mistakes` is the total weight of the misclassified rows, as a share of the other rows'.

    The paper's λ_up follows from it. `strength` is scikit-learn's C for the second model,
    so a higher one is a weaker penalty.
    """

    def __init__(
        self,
        shape: Shape,
        mistakes: Annotated[float, Search(0.25, 0.5, 1, 2)] = 0.5,
        strength: Annotated[float, Search(0.001, 0.01, 0.1)] = 0.01,
    ) -> None:
        super().__init__(shape)
        if min(mistakes, strength) <= 0:
            raise AadcacheError("jtt's mistakes and strength must be positive numbers.")
        self.mistakes = mistakes
        self.strength = strength

    def fit(self, data: TrainingData, settings: Settings) -> Fitted:
        rows = data.sample(logistic.MAX_ROWS)
        features, sample_weights = data.features(rows), data.rows_represented(rows)
        solver = Solver(features)

        heads, sentences = [], []
        for labels, classes in zip(data.targets[rows].T, data.shape.classes, strict=True):
            weights = with_even_classes(sample_weights, labels)
            first = solver.path(labels, classes, [_FIRST_C], weights[None])[0, 0]
            mistaken = logistic.logits(features, first).argmax(axis=1) != labels

            upweight = 1.0
            if mistaken.any():
                factor = self.mistakes * weights[~mistaken].sum() / weights[mistaken].sum()
                upweight = float(np.clip(factor, 1, _MOST_UPWEIGHT))
            weights[mistaken] *= upweight
            heads.append(solver.path(labels, classes, [self.strength], weights[None])[0, 0])
            sentences.append(
                f"The first model misclassified {mistaken.sum():,} of {len(rows):,} rows, "
                f"and the second gave them {upweight:.3g} times their weight."
            )
        return Fitted(self.with_heads(data, heads), choice=" ".join(sentences))
