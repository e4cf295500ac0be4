"""The regression that `auto` uses for many classes.

One regression for each class against the rest would cost as many fits as there are classes, and
their strong penalties blur classes that are alike.
"""

from collections.abc import Sequence

import numpy as np

from aadcache.protocol.sampling import cell_sizes, with_even_classes
from aadcache.training import logistic
from aadcache.training.offset_regression import Scorer
from aadcache.training.predictor import Scores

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

    in_sample = design @ head
    held_out = in_sample.copy()
    for fold in strength.folds:
        # No model can be tested on a class's only subject. Its rows keep the real model's scores.
        rows = fold.stand_in.unseen_rows
        is_testable = ~np.isin(labels[rows], fold.lacks)
        held_out[rows[is_testable]] = _unseen_logits(fold, in_sample)[is_testable]
    return Scorer(head, held_out)


def _unseen_logits(fold: logistic.Fold, in_sample: np.ndarray) -> np.ndarray:
    """The fold's logits on the real model's scale. That model fills in the classes it lacks."""
    stand_in = fold.stand_in
    assert stand_in.unseen.logits is not None
    learnt = np.setdiff1d(np.arange(in_sample.shape[1]), fold.lacks)
    of_learnt_classes = stand_in._replace(
        unseen=Scores.of_logits(stand_in.unseen.logits[:, learnt]),
        seen_logits=stand_in.seen_logits[:, learnt],
    )
    logits = in_sample[stand_in.unseen_rows]
    logits -= logits[:, learnt].mean(axis=1, keepdims=True)  # a stand-in's logits are centred
    logits[:, learnt] = of_learnt_classes.logits_on_scale_of(
        in_sample[stand_in.seen_rows][:, learnt]
    )
    return logits
