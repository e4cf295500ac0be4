"""The regression that `auto` uses for many classes.

One regression for each class against the rest would cost as many fits as there are classes, and
their strong penalties blur classes that are alike.
"""

import numpy as np

from aadcache.protocol.sampling import cell_sizes, with_even_classes
from aadcache.training import logistic
from aadcache.training.offset_regression import Scorer
from aadcache.training.rules.held_out import matched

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
    classes = labels.max() + 1
    head, _, folds = logistic.fit_regression(
        features, labels, classes, weights, groups, units, _STRENGTHS
    )

    in_sample = design @ head
    held_out = in_sample.copy()
    for fold in folds:
        # The final model fills in the classes that the fold lacks.
        learnt = np.setdiff1d(np.arange(classes), fold.lacks)
        logits = in_sample[fold.held_out_rows]
        logits -= logits[:, learnt].mean(axis=1, keepdims=True)  # matched logits are centred
        given, wanted = fold.shared_logits[:, learnt], in_sample[fold.shared_rows][:, learnt]
        logits[:, learnt] = matched(fold.held_out_logits[:, learnt], given, wanted)

        # No model can be tested on a class's only subject. Its rows keep the final model's scores.
        is_testable = np.isin(labels[fold.held_out_rows], learnt)
        held_out[fold.held_out_rows[is_testable]] = logits[is_testable]
    return Scorer(head, held_out)
