"""Novelty detection: telling when a row of features is far from all that a model trained on.

A row is measured in three ways, each about 1 for a usual training row:

    distance    the root mean square of its standardised features
    direction   its cosine with the mean row, in units of each feature's scale, relative to usual
    length      its Euclidean length, relative to usual

Another backbone's features and shuffled columns change the distance or the direction. Normalising
or rescaling changes the length. The limits are rules of thumb, and loose on purpose: they should
catch such mistakes, and pass another collection of images through the same backbone.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from aadcache.store.records import RangeLimits, RangeRecord
from aadcache.store.runs import Run
from aadcache.training.data import TrainingData, usable_scale

_SAMPLE_ROWS = 4096
_TAIL = 0.001  # the share of the sample that lies past an extreme
_EMBEDDING_WIDTH = 32  # fewer features than this are not taken for an embedding

# A measured limit is never tighter than these.
_LEAST_MAX_DISTANCE = 2.5
_GREATEST_MIN_DIRECTION = 0.6
_ALWAYS_USUAL_LENGTHS = (0.75, 1.33)

_OF_ANY_EMBEDDING = RangeLimits(min_direction=0.5, min_length=0.25, max_length=1.8)
"""The limits for a run that measured none."""


@dataclass(frozen=True, kw_only=True)
class TrainingRange:
    mean: np.ndarray
    scale: np.ndarray
    n_train: int
    limits: RangeLimits = RangeLimits()

    @classmethod
    def measured(cls, data: TrainingData) -> Self:
        """Limits some way beyond the extremes of a sample of the training rows."""
        mean, scale = data.moments
        sample = data.raw_features(data.sample(_SAMPLE_ROWS))
        if not data.standardize:
            mean = sample.mean(axis=0, dtype=float)
            scale = usable_scale(mean, sample.std(axis=0, dtype=float))
        distance, direction, length = cls(mean=mean, scale=scale, n_train=len(data)).measure(sample)

        # Few rows show less of the true spread, so their limits lie further out.
        margin = 1.25 + 10 / np.sqrt(len(sample))

        def beyond(values: np.ndarray, quantile: float) -> float:
            usual, extreme = np.quantile(values, [0.5, quantile])
            return float(usual + margin * (extreme - usual))

        limits = RangeLimits(
            max_distance=max(beyond(distance, 1 - _TAIL), _LEAST_MAX_DISTANCE),
            min_direction=min(beyond(direction, _TAIL), _GREATEST_MIN_DIRECTION),
            min_length=min(beyond(length, _TAIL), _ALWAYS_USUAL_LENGTHS[0]),
            max_length=max(beyond(length, 1 - _TAIL), _ALWAYS_USUAL_LENGTHS[1]),
        )
        return cls(mean=mean, scale=scale, n_train=len(data), limits=limits)

    @classmethod
    def assumed(cls, mean: np.ndarray, scale: np.ndarray, n_train: int) -> Self:
        """Wide limits, for a run that holds only the mean and the scale.

        Rows keep their direction and length only if many features lie well away from zero, as in
        an embedding. Centred, sparse and tabular features are judged by distance alone.
        """
        share_away_from_zero = np.mean(np.abs(mean / scale) > 0.75)
        off_centre = share_away_from_zero > 0.15
        usual_length = np.linalg.norm(np.hypot(mean, scale, dtype=float))
        # If one feature makes up much of a row, the length and direction vary with it alone.
        one_dominates = scale.max() > 0.4 * usual_length
        limits = RangeLimits()
        if len(mean) >= _EMBEDDING_WIDTH and off_centre and not one_dominates:
            limits = _OF_ANY_EMBEDDING
        return cls(mean=mean, scale=scale, n_train=n_train, limits=limits)

    @classmethod
    def of_run(cls, run: Run) -> Self | None:
        """None for a run that holds neither its measured range nor the features' mean and scale."""
        stored, n_train = run.record.training_range, run.split.n_train
        if run.task.standardize:
            tensors = run.tensors()
            mean, scale = tensors["mean"], tensors["scale"]
        elif stored:
            mean, scale = np.array(stored.mean), np.array(stored.scale)
        else:
            return None
        if stored is None:
            return cls.assumed(mean, scale, n_train)
        return cls(mean=mean, scale=scale, n_train=n_train, limits=stored.limits)

    def record(self, *, with_moments: bool) -> RangeRecord:
        """For a run's record. A standardising model holds the mean and scale itself."""
        if not with_moments:
            return RangeRecord(limits=self.limits)
        return RangeRecord(limits=self.limits, mean=self.mean.tolist(), scale=self.scale.tolist())

    def is_far(self, features: np.ndarray) -> np.ndarray:
        """Which of these raw rows lie outside the limits."""
        distance, direction, length = self.measure(features)
        limits = self.limits
        far = (distance > limits.max_distance) | (length < limits.min_length)
        if limits.max_length is not None:
            far |= length > limits.max_length
        if limits.min_direction is not None:
            far |= direction < limits.min_direction
        return far

    def measure(self, features: np.ndarray) -> np.ndarray:
        """The distance, direction and length of each raw row, as (3, row)."""
        batches = np.array_split(features, features.size // 2**20 + 1)
        return np.hstack([self._measure_batch(batch.astype(float)) for batch in batches])

    def _measure_batch(self, rows: np.ndarray) -> np.ndarray:
        mean = self.mean.astype(float)
        scale = self.scale.astype(float)
        width = len(mean)
        scaled = rows / scale
        centre = mean / scale

        # A one-hot value that only one of n training rows had is about √n once standardised.
        # So that it does not count as far, each row's largest square is lowered by up to (2√n)².
        squares = (scaled - centre) ** 2
        discount = np.minimum(squares.max(axis=1), 4 * self.n_train)
        distance = np.sqrt(np.maximum(squares.sum(axis=1) - discount, 0) / width)

        # direction = cos(row, centre) / usual cosine, where the usual cosine is
        # |centre| / usual length. Multiplied out, that is (row · centre) / expected.
        usual_length = np.sqrt(centre @ centre + width)
        expected = np.linalg.norm(scaled, axis=1) * (centre @ centre) / usual_length
        direction = np.divide(scaled @ centre, expected, out=np.ones(len(rows)), where=expected > 0)

        length = np.linalg.norm(rows, axis=1) / np.sqrt(mean @ mean + scale @ scale)
        return np.array([distance, direction, length])
