"""Test rows under one grouping: their rates as observed, and as resampled by subject."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from aadcache.metrics.rates import Rates, share

RESAMPLES = 1000
FEWEST_SHOWN = 2
"""A group or cell with fewer subjects has no figures, and does not count towards any."""
FEWEST_JUDGED = 10
"""No verdict rests on a group or cell with fewer subjects."""
_MOST_CLUSTERS = 4096


@dataclass(frozen=True, kw_only=True)
class Grouping:
    """Predictions are (seed, row) class numbers."""

    name: str
    classes: Sequence[str]
    groups: Sequence[str]
    truth: np.ndarray
    group: np.ndarray
    """-1 where unknown; such rows are left out."""
    subject: np.ndarray
    """Numbers from 0, in a random order."""

    @cached_property
    def rows(self) -> np.ndarray:
        """(group, class) counts."""
        return self._count(self.truth[None])[0]

    @cached_property
    def cell_subjects(self) -> np.ndarray:
        cells = self.group * len(self.classes) + self.truth
        return self._distinct(cells, self.rows.size).reshape(self.rows.shape)

    @cached_property
    def group_subjects(self) -> np.ndarray:
        return self._distinct(self.group, len(self.groups))

    def observed(self, predictions: np.ndarray) -> Rates:
        """The rates of each seed."""
        tallies = zip(*(self._tally(seed[None]) for seed in predictions), strict=True)
        hits, predicted = map(np.concatenate, tallies)
        return self._rates(self.rows, hits, predicted, np.zeros((2, 1, *self.rows.shape)))

    def resampled(self, predictions: np.ndarray) -> Rates:
        """The seeds' mean rates under each resample; the resamples are the same for every model.

        This is Rubin's Bayesian bootstrap: each subject gets a random positive weight, so no cell
        is ever empty. Each rate also gets half a right and half a wrong subject (Jeffreys' prior),
        or a small cell without errors would seem certain.
        """
        hits, predicted = (self._weigh(t) for t in self._tally(predictions, self._cluster))
        return self._rates(self._resampled_rows, hits, predicted, self._prior)

    def confusion(self, predictions: np.ndarray) -> np.ndarray:
        """(group, truth, prediction), in percent of each cell, over all seeds."""
        count = len(self.classes)
        codes = ((self.group * count + self.truth) * count + predictions)[:, self.group >= 0]
        counts = np.bincount(codes.ravel(), minlength=self.rows.size * count)
        shown = self.rows * len(predictions) * (self.cell_subjects >= FEWEST_SHOWN)
        return 100 * share(counts.reshape(-1, count, count), shown[..., None])

    def _rates(
        self, rows: np.ndarray, hits: np.ndarray, predicted: np.ndarray, prior: np.ndarray
    ) -> Rates:
        def rate(part: np.ndarray, whole: np.ndarray, subjects: np.ndarray) -> np.ndarray:
            right, wrong = prior[..., : part.shape[-2], : part.shape[-1]]
            shown = (subjects >= FEWEST_SHOWN) & (whole > 0)
            return 100 * share(part + right, np.where(shown, whole + right + wrong, 0))

        sizes, members = rows.sum(-1, keepdims=True), self.group_subjects[:, None]
        right = hits.sum(-1, keepdims=True)
        others = np.minimum(self.cell_subjects.sum(1, keepdims=True) - self.cell_subjects, members)
        totals = right.sum(-2, keepdims=True), sizes.sum(-2, keepdims=True), members.sum()
        return Rates(
            overall=rate(*totals)[..., 0, 0],
            accuracy=rate(right, sizes, members)[..., 0],
            recall=rate(hits, rows, self.cell_subjects),
            false_positive_rate=rate(predicted - hits, sizes - rows, others),
            precision=rate(hits, predicted, members),
            selection_rate=rate(predicted, sizes, members),
        )

    def _tally(
        self, predictions: np.ndarray, cluster: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        hits = np.where(predictions == self.truth, predictions, -1)
        return self._count(hits, cluster), self._count(predictions, cluster)

    def _count(self, classes: np.ndarray, cluster: np.ndarray | None = None) -> np.ndarray:
        """(cluster, group, class) counts, averaged over the seeds. Class -1 is not counted."""
        cluster = np.zeros_like(self.truth) if cluster is None else cluster
        shape = (cluster.max() + 1, len(self.groups), len(self.classes))
        codes = (cluster * shape[1] + self.group) * shape[2] + classes
        counted = codes[(classes >= 0) & (self.group >= 0)]
        return np.bincount(counted, minlength=np.prod(shape)).reshape(shape) / len(classes)

    def _distinct(self, codes: np.ndarray, count: int) -> np.ndarray:
        pairs = np.unique((self.subject * count + codes)[self.group >= 0])
        return np.bincount(pairs % count, minlength=count)

    def _weigh(self, by_cluster: np.ndarray) -> np.ndarray:
        totals = _weights(len(by_cluster)) @ by_cluster.reshape(len(by_cluster), -1)
        return totals.reshape(-1, *self.rows.shape)

    @cached_property
    def _cluster(self) -> np.ndarray:
        # Pooling subjects at random leaves the variance as it is, and bounds the cost.
        return self.subject % _MOST_CLUSTERS

    @cached_property
    def _resampled_rows(self) -> np.ndarray:
        return self._weigh(self._count(self.truth[None], self._cluster))

    @cached_property
    def _prior(self) -> np.ndarray:
        rows_of_a_subject = np.maximum(self.rows / np.maximum(self.cell_subjects, 1), 1)
        halves = np.random.default_rng(1).standard_gamma(0.5, (2, RESAMPLES, *self.rows.shape))
        return halves * rows_of_a_subject


@functools.lru_cache(maxsize=2)
def _weights(clusters: int) -> np.ndarray:
    return np.random.default_rng(0).standard_exponential((RESAMPLES, clusters))
