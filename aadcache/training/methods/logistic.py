"""Logistic regression along a path of penalties, and choosing among them on training rows."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from aadcache.training.decisions.held_out import ROWS_TO_MATCH_ON, grouped_folds

MAX_ROWS = 50_000
STRENGTHS = (1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 3e-2, 0.1, 1.0)
"""A *strength* is scikit-learn's C, for features of unit variance. Higher is a weaker penalty."""
_ABSENT_CLASS_LOGIT = -30  # for a class that a fold lacks, which is then never predicted


class Fold(NamedTuple):
    """One fold's logits, at the chosen strength. Its rows are numbered as the features were."""

    held_out_rows: np.ndarray
    held_out_logits: np.ndarray
    shared_rows: np.ndarray
    """Some rows that it trained on, as the final model does."""
    shared_logits: np.ndarray
    lacks: np.ndarray
    """The classes that have rows, but none that it trained on."""


class Regression(NamedTuple):
    """A logistic regression at the strength that cross-validation chose."""

    head: np.ndarray
    """(feature + 1, class) weights, whose last row is the bias."""
    strength: float
    folds: Sequence[Fold]


@contextmanager
def without_warnings() -> Iterator[None]:
    """Silence what scikit-learn says of our own use of it, which a user cannot act on."""
    from sklearn.exceptions import ConvergenceWarning

    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        warnings.filterwarnings("ignore", "'C' was deprecated", FutureWarning)  # it goes in 1.14
        yield


def path(
    features: np.ndarray,
    labels: np.ndarray,
    classes: int,
    strengths: Sequence[float],
    weights: np.ndarray | None = None,
) -> np.ndarray:
    """(strength, feature + 1, class) heads, whose last row is the bias."""
    from sklearn.linear_model import LogisticRegression

    heads = np.zeros((len(strengths), features.shape[1] + 1, classes), np.float32)
    present = np.unique(labels)
    absent = np.setdiff1d(np.arange(classes), present)
    heads[:, -1, absent] = _ABSENT_CLASS_LOGIT
    if len(present) < 2:
        return heads
    # With two classes, scikit-learn gives only the second one's logit.
    fitted_classes = present[1:] if len(present) == 2 else present
    variance = float(features.var(axis=0).mean()) or 1.0
    model = LogisticRegression(warm_start=True, max_iter=200)
    for head, strength in zip(heads, strengths, strict=True):
        with without_warnings():
            model.set_params(C=strength / variance).fit(features, labels, sample_weight=weights)
        head[:, fitted_classes] = np.vstack([model.coef_.T, model.intercept_])
    return heads


def choose_strength(
    fit: Callable[[np.ndarray, Sequence[float]], np.ndarray],
    features: np.ndarray,
    labels: np.ndarray,
    groups: np.ndarray,
    units: np.ndarray,
    strengths: Sequence[float] = STRENGTHS,
) -> tuple[float, list[Fold]]:
    """The strength with the best sum of worst and mean cell out of fold, and the folds at it.

    `fit(rows, strengths)` returns heads as `path` does. The mean is added because a rare cell's
    own accuracy is too noisy to choose by. Without enough known groups, classes stand for cells.
    """
    if not every_class_has_groups(labels, groups):
        groups = np.zeros_like(groups)
    folds = grouped_folds(labels, groups, units)
    heads_by_fold = [fit(training, strengths) for training, _ in folds]
    correct = np.zeros((len(strengths), len(labels)))
    for (_, held_out), heads in zip(folds, heads_by_fold, strict=True):
        correct[:, held_out] = logits(features[held_out], heads).argmax(-1) == labels[held_out]

    known = groups >= 0
    _, cells = np.unique(groups[known] * (labels.max() + 1) + labels[known], return_inverse=True)
    accuracies = [np.bincount(cells, hits) / np.bincount(cells) for hits in correct[:, known]]
    best = int(np.argmax([by_cell.min() + by_cell.mean() for by_cell in accuracies]))

    at_best = []
    for (training, held_out), heads in zip(folds, heads_by_fold, strict=True):
        shared = np.random.default_rng(0).permutation(training)[:ROWS_TO_MATCH_ON]
        on_held_out = logits(features[held_out], heads[best])
        on_shared = logits(features[shared], heads[best])
        lacks = np.setdiff1d(labels, labels[training])
        at_best.append(Fold(held_out, on_held_out, shared, on_shared, lacks))
    return strengths[best], at_best


def fit_regression(
    features: np.ndarray,
    labels: np.ndarray,
    classes: int,
    weights: np.ndarray,
    groups: np.ndarray,
    units: np.ndarray,
    strengths: Sequence[float] = STRENGTHS,
) -> Regression:
    """With these row weights, at the best of these strengths."""

    def fit_on(rows: np.ndarray, strengths: Sequence[float]) -> np.ndarray:
        return path(features[rows], labels[rows], classes, strengths, weights[rows])

    strength, folds = choose_strength(fit_on, features, labels, groups, units, strengths)
    (head,) = fit_on(np.arange(len(labels)), [strength])
    return Regression(head, strength, folds)


def logits(features: np.ndarray, heads: np.ndarray) -> np.ndarray:
    """From one head or a stack of them."""
    return features @ heads[..., :-1, :] + heads[..., -1:, :]


def every_class_has_groups(labels: np.ndarray, groups: np.ndarray) -> bool:
    """Whether each class has some row whose group is known."""
    return bool(np.isin(np.unique(labels), labels[groups >= 0]).all())


def has_empty_cells(labels: np.ndarray, groups: np.ndarray) -> bool:
    """Whether some group that has rows lacks a class."""
    known = groups >= 0
    cells = np.unique(groups[known] * (labels.max() + 1) + labels[known])
    return len(cells) < len(np.unique(groups[known])) * len(np.unique(labels))
