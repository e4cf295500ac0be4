"""The regression that `auto` uses for many classes.

One regression for each class against the rest would cost as many fits as there are classes, and
their strong penalties blur classes that are alike.
"""

from collections.abc import Sequence

import numpy as np

from aadcache.protocol.sampling import cell_sizes, with_even_classes
from aadcache.training import logistic
from aadcache.training.offset_regression import Scorer

_STRENGTHS = (3e-4, 3e-3, 3e-2)
_ADDED_ROWS = 30
"""Each cell is weighted as if it had this many more rows, so that a tiny one cannot take over."""


def fit_multinomial(
    design: np.ndarray, labels: np.ndarray, groups: np.ndarray, units: np.ndarray
) -> Scorer:
    """With nearly even cells. The held-out scores are those of cross-validation."""
    features = np.ascontiguousarray(design[:, :-1])
    own_cell_size = cell_sizes(labels, groups)[groups, labels]
    weights = with_even_classes(1 / (own_cell_size + _ADDED_ROWS), labels)

    def fit_on(rows: np.ndarray, strengths: Sequence[float]) -> np.ndarray:
        classes = labels.max() + 1
        return logistic.path(features[rows], labels[rows], classes, strengths, weights[rows])

    strength = logistic.choose_strength(fit_on, features, labels, groups, units, _STRENGTHS)
    (head,) = fit_on(np.arange(len(labels)), [strength.value])

    # A fold that holds the only subject of a class has no stand-in. Its rows keep these scores.
    held_out = design @ head
    for stand_in in strength.stand_ins:
        held_out[stand_in.unseen_rows] = stand_in.logits_on_scale_of(
            design[stand_in.seen_rows] @ head
        )
    return Scorer(head, held_out)
