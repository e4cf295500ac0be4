"""The rivals of benchmarks/skew.py, as estimators that plug into `aadcache fit`.

All are built on scikit-learn's logistic regression, for two classes and two groups. `--tune` tries
the same values of C for each. The post-processors are fitted on out-of-fold scores, so they give
up no further rows.
"""

from typing import Annotated

import numpy as np
import torch
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold

from aadcache import Search


def even_cells(y: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Row weights with a mean of 1, which give every cell the same total."""
    cells = 2 * groups + y
    weights = 1 / np.bincount(cells)[cells]
    return weights / weights.mean()


class Peer:
    def __init__(self, c: Annotated[float, Search(1e-4, 1e-3, 1e-2)] = 1e-3) -> None:
        self.c = c

    def regression(self, x: np.ndarray, y: np.ndarray, groups: np.ndarray) -> LogisticRegression:
        model = LogisticRegression(C=self.c, max_iter=200)
        return model.fit(x.astype(np.float32), y, even_cells(y, groups))

    def out_of_fold(self, x: np.ndarray, y: np.ndarray, groups: np.ndarray) -> np.ndarray:
        scores = np.zeros(len(y))
        folds = StratifiedKFold(3, shuffle=True, random_state=0).split(y, 2 * groups + y)
        for rows, held_out in folds:
            model = self.regression(x[rows], y[rows], groups[rows])
            scores[held_out] = model.decision_function(x[held_out])
        return scores


class Reweighted(Peer):
    def fit(self, x, y, sensitive_features):
        self.model = self.regression(x, y, sensitive_features)

    def predict(self, x):
        return self.model.predict(x)


class Scores(ClassifierMixin, BaseEstimator):
    """Hands a column of scores to a post-processor that wants an estimator."""

    classes_ = np.array([0, 1])

    def fit(self, *_):
        return self

    def __sklearn_is_fitted__(self):
        return True

    def decision_function(self, x):
        return x[:, 0].astype(float)


class FairlearnThresholds(Peer):
    """A threshold for each group. It needs the true group to predict."""

    def fit(self, x, y, sensitive_features):
        from fairlearn.postprocessing import ThresholdOptimizer

        self.model = self.regression(x, y, sensitive_features)
        self.thresholds = ThresholdOptimizer(
            estimator=Scores(),
            prefit=True,
            predict_method="decision_function",
            constraints="equalized_odds",
            objective="balanced_accuracy_score",
        )
        scores = self.out_of_fold(x, y, sensitive_features)
        self.thresholds.fit(scores[:, None], y, sensitive_features=sensitive_features)

    def predict(self, x, sensitive_features):
        scores = self.model.decision_function(x)[:, None]
        return self.thresholds.predict(
            scores, sensitive_features=sensitive_features, random_state=0
        )


class FairlearnReduction(Peer):
    """ExponentiatedGradient for equalised odds, with errors costed so that classes count alike."""

    def fit(self, x, y, sensitive_features):
        from fairlearn.reductions import EqualizedOdds, ErrorRate, ExponentiatedGradient

        costs = {"fp": y.mean(), "fn": 1 - y.mean()}
        self.model = ExponentiatedGradient(
            LogisticRegression(C=self.c),
            EqualizedOdds(),
            objective=ErrorRate(costs=costs),
            max_iter=10,
        )
        self.model.fit(x.astype(np.float32), y, sensitive_features=sensitive_features)

    def predict(self, x):
        return self.model.predict(x, random_state=0)


class OxonFair(Peer):
    """Thresholds by inferred groups, aimed at the worst cell."""

    def fit(self, x, y, sensitive_features):
        from oxonfair import DeepFairPredictor, group_metrics

        groups = sensitive_features
        self.model = self.regression(x, y, groups)
        self.guesser = self.regression(x, groups, y)
        heads = self.heads(self.out_of_fold(x, y, groups), self.out_of_fold(x, groups, y))
        worst_class = group_metrics.GroupMetric(
            lambda tp, fp, fn, tn: np.minimum(tp / (tp + fn + 1e-9), tn / (tn + fp + 1e-9)),
            "worst class",
        )
        self.fair = DeepFairPredictor(y, heads, groups)
        self.fair.fit(worst_class.min, group_metrics.balanced_accuracy, 0)

    def predict(self, x):
        heads = self.heads(self.model.decision_function(x), self.guesser.decision_function(x))
        return self.fair.predict(heads)

    @staticmethod
    def heads(scores, guesses):
        second_group = expit(2 * guesses.astype(float))
        return np.column_stack([scores, 1 - second_group, second_group])


class ConceptErasure(Peer):
    def fit(self, x, y, sensitive_features):
        from concept_erasure import LeaceEraser

        # The package takes no weights, so the erasure is fitted on rows drawn evenly from cells.
        weights = even_cells(y, sensitive_features)
        drawn = np.random.default_rng(0).choice(len(y), 2 * len(y), p=weights / weights.sum())
        features = torch.tensor(x[drawn], dtype=torch.float32)
        self.eraser = LeaceEraser.fit(features, torch.tensor(sensitive_features[drawn]))
        self.model = self.regression(self.erased(x), y, sensitive_features)

    def predict(self, x):
        return self.model.predict(self.erased(x))

    def erased(self, x):
        return self.eraser(torch.tensor(x, dtype=torch.float32)).numpy()


class EvenClasses(Peer):
    """The first of three that need no attribute labels. It puts all rows in one group."""

    def fit(self, x, y):
        self.model = self.regression(x, y, self.groups(x, y))

    def predict(self, x):
        return self.model.predict(x)

    def groups(self, x, y):
        return np.zeros_like(y)


class Clusters(EvenClasses):
    """The groups are 8 clusters of k-means, on 32 principal components."""

    def groups(self, x, y):
        components = PCA(32, random_state=0).fit_transform(x.astype(np.float32))
        return KMeans(8, n_init=3, random_state=0).fit_predict(components)


class Mistakes(EvenClasses):
    """The groups are the rows that a strongly penalised model gets right and wrong, out of fold."""

    def groups(self, x, y):
        scores = Peer(c=1e-4).out_of_fold(x, y, np.zeros_like(y))
        return ((scores > 0) != y).astype(int)
