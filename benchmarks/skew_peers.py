"""The peers of benchmarks/skew.py, from their own packages.

Each takes standardised features, a binary target, a binary group and the test rows, and returns
its predictions. All get the same tuning as our `linear`: C by four-fold cross-validation on the
training rows, for the best worst cell plus mean cell. The post-processors are fitted on out-of-fold
scores, so they lose no rare rows to a validation split.
"""

from collections.abc import Callable

import numpy as np
import torch
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold

STRENGTHS = (1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 3e-2, 0.1, 1.0)


def recalls(said: np.ndarray, y: np.ndarray, g: np.ndarray) -> np.ndarray:
    return 100 * np.bincount(2 * g + y, said == y) / np.bincount(2 * g + y)


def even(y: np.ndarray, g: np.ndarray) -> np.ndarray:
    return len(y) / 4 / np.bincount(2 * g + y)[2 * g + y]


def merit(said: np.ndarray, y: np.ndarray, g: np.ndarray) -> float:
    return recalls(said, y, g).min() + recalls(said, y, g).mean()


def out_of_fold(
    fit: Callable[[np.ndarray, np.ndarray], np.ndarray],
    y: np.ndarray,
    g: np.ndarray,
    folds: int = 4,
) -> np.ndarray:
    parts = list(StratifiedKFold(folds, shuffle=True, random_state=0).split(y, 2 * g + y))
    values = np.concatenate([fit(*part) for part in parts])
    return values[np.argsort(np.concatenate([held_out for _, held_out in parts]))]


def tuned(x: np.ndarray, y: np.ndarray, g: np.ndarray) -> tuple[LogisticRegression, np.ndarray]:
    """The reweighted logistic regression, and its out-of-fold scores."""
    weights = even(y, g)

    def path(fitted: np.ndarray, held_out: np.ndarray) -> np.ndarray:
        model = LogisticRegression(warm_start=True, max_iter=200)
        rows = x[fitted], y[fitted], weights[fitted]
        return np.column_stack(
            [model.set_params(C=c).fit(*rows).decision_function(x[held_out]) for c in STRENGTHS]
        )

    scores = out_of_fold(path, y, g)
    best = np.argmax([merit(column > 0, y, g) for column in scores.T])
    return LogisticRegression(C=STRENGTHS[best], max_iter=200).fit(x, y, weights), scores[:, best]


class Scores(ClassifierMixin, BaseEstimator):
    """Hands a column of scores to a post-processor that wants an estimator."""

    classes_ = np.array([0, 1])

    def fit(self, *_: object) -> "Scores":
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def decision_function(self, x: np.ndarray) -> np.ndarray:
        return x[:, 0].astype(float)


def peers(
    x: np.ndarray, y: np.ndarray, g: np.ndarray, test: np.ndarray, test_groups: np.ndarray
) -> dict[str, np.ndarray]:
    from concept_erasure import LeaceEraser
    from fairlearn.postprocessing import ThresholdOptimizer
    from fairlearn.reductions import EqualizedOdds, ExponentiatedGradient
    from oxonfair import DeepFairPredictor, group_metrics

    model, scores = tuned(x, y, g)
    test_scores = model.decision_function(test)
    said = {"scikit-learn, reweighted": test_scores > 0}

    thresholds = ThresholdOptimizer(
        estimator=Scores(),
        prefit=True,
        predict_method="decision_function",
        constraints="equalized_odds",
        objective="balanced_accuracy_score",
    ).fit(scores[:, None], y, sensitive_features=g)
    said["fairlearn ThresholdOptimizer (needs the group)"] = thresholds.predict(
        test_scores[:, None], sensitive_features=test_groups, random_state=0
    )

    def reduction(strength: float, rows: np.ndarray, on: np.ndarray) -> np.ndarray:
        learner = ExponentiatedGradient(
            LogisticRegression(C=strength), EqualizedOdds(), max_iter=15
        )
        return learner.fit(x[rows], y[rows], sensitive_features=g[rows]).predict(on, random_state=0)

    # A reduction fits dozens of models, so it gets a coarser search.
    strength = max(
        (1e-3, 1e-2),
        key=lambda c: merit(out_of_fold(lambda a, b: reduction(c, a, x[b]), y, g, 2), y, g),
    )
    said["fairlearn ExponentiatedGradient"] = reduction(strength, np.arange(len(y)), test)

    guesser, guesses = tuned(x, g, y)
    worst = group_metrics.GroupMetric(
        lambda tp, fp, fn, tn: np.minimum(tp / (tp + fn + 1e-9), tn / (tn + fp + 1e-9)),
        "worst cell",
    ).min

    def heads(scores: np.ndarray, guesses: np.ndarray) -> np.ndarray:
        second = 1 / (1 + np.exp(-2 * guesses.astype(float)))
        return np.column_stack([scores, 1 - second, second])

    fair = DeepFairPredictor(y, heads(scores, guesses), g)
    fair.fit(worst, group_metrics.balanced_accuracy, 0)
    said["OxonFair, inferred groups"] = fair.predict(
        heads(test_scores, guesser.decision_function(test))
    )

    # The package takes no weights, so the erasure is fitted on rows repeated to even the cells.
    repeated = np.repeat(np.arange(len(y)), np.round(even(y, g) / even(y, g).min()).astype(int))
    eraser = LeaceEraser.fit(torch.tensor(x[repeated]), torch.tensor(g[repeated]))
    erased, erased_test = (eraser(torch.tensor(rows)).numpy() for rows in (x, test))
    said["concept-erasure, reweighted"] = tuned(erased, y, g)[0].predict(erased_test)
    return said
