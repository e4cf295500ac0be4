"""What a method trains on: the training rows' features and coded labels, and nothing else.

A *cell* is the rows of one group and one class. Features too large for memory are *streamed*: an
epoch reads them shard by shard, and each shard with the rarest cells makes a *window*.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from aadcache.protocol.groups import combine
from aadcache.protocol.settings import Sampling

WINDOW_BYTES = 1 << 30
"""Training features past this size are streamed. It is fixed, and not taken from the machine's
memory, so that a run's result does not depend on where it ran."""
_MOST_WINDOWS_IN_MEMORY = 1.5
"""Larger features still stay in memory if, with their labels, they fit this many `WINDOW_BYTES`."""
_BYTES_OF_A_ROWS_LABELS = 1000
_BYTES_PER_VALUE = 4
_BATCH_ROWS = 1024
_VALUES_AT_ONCE = 2**20


@dataclass(frozen=True)
class Shape:
    """All that is needed to build a model. A method's class gets it as its first argument.

    Attributes:
        width: How many features a row has.
        classes: How many classes each target has.
        groups: How many groups each attribute has.
    """

    width: int
    classes: tuple[int, ...]
    groups: tuple[int, ...]


class Window(NamedTuple):
    """Training rows that are in memory together, with their standardised features."""

    rows: np.ndarray
    features: np.ndarray
    shares: np.ndarray
    """How much of each row's weight falls to this window."""
    draws: int
    """How many rows an epoch draws from this window."""


class Moments(NamedTuple):
    mean: np.ndarray
    scale: np.ndarray

    def standardize_in_place(self, features: np.ndarray) -> np.ndarray:
        features -= self.mean
        features /= self.scale
        return features


@dataclass(frozen=True, kw_only=True)
class TrainingData:
    read: Callable[[np.ndarray], np.ndarray]
    """Gives a new float32 array with the raw features of these training rows."""
    width: int
    target_columns: list[pd.Series]
    attr_columns: list[pd.Series]
    units: np.ndarray
    """Rows with one number show one subject, so cross-validation keeps them together."""
    blocks: np.ndarray
    """Rows with one number lie together on disk."""
    standardize: bool
    group_numbers: np.ndarray | None = None
    """`groups`, where they were numbered together with the held-out rows."""
    labelled_groups: np.ndarray | None = None
    """If `groups` holds guesses from words, the same without them. Decisions rest on these."""
    unthinned_targets: list[pd.Series] | None = None
    """`target_columns` before `--skew` thinned the rows."""
    logit_names: Sequence[str] = ()
    """The classes of the cache's own classifier, if it has kept one."""

    def __len__(self) -> int:
        return len(self.units)

    @cached_property
    def shape(self) -> Shape:
        classes = tuple(len(column.cat.categories) for column in self.target_columns)
        groups = tuple(len(column.cat.categories) for column in self.attr_columns)
        return Shape(self.width, classes, groups)

    @cached_property
    def targets(self) -> np.ndarray:
        """(row, target) class numbers."""
        return _codes(self.target_columns)

    @cached_property
    def attrs(self) -> np.ndarray:
        """(row, attribute) group numbers; -1 where unknown."""
        if not self.attr_columns:
            return np.zeros((len(self), 0), np.int64)
        return _codes(self.attr_columns)

    @cached_property
    def classes(self) -> np.ndarray:
        """Each row's combination of the targets."""
        return combine(self.target_columns)[0]

    @cached_property
    def groups(self) -> np.ndarray:
        """Each row's combination of the attributes; -1 where any is unknown.

        A group keeps its number even if no training row is known to be in it.
        """
        if self.group_numbers is not None:
            return self.group_numbers
        if not self.attr_columns:
            return np.full(len(self), -1)
        if len(self.attr_columns) == 1:
            return self.attrs[:, 0].copy()
        return combine(self.attr_columns)[0]

    @property
    def true_groups(self) -> np.ndarray:
        """`groups`, without any guesses from words."""
        return self.groups if self.labelled_groups is None else self.labelled_groups

    def weights(self, sampling: Sampling) -> np.ndarray:
        return cell_weights(self.classes, self.groups, sampling)

    def with_real_shares(self, weights: np.ndarray, labels: np.ndarray, target: int) -> np.ndarray:
        """Some rows' weights, scaled so that their classes have the shares from before any skew."""
        real = (self.unthinned_targets or self.target_columns)[target]
        sizes = real.value_counts().reindex(self.target_columns[target].cat.categories).to_numpy()
        weights = weights * sizes[labels] / np.bincount(labels, weights)[labels]
        return weights / weights.mean()

    def has_every_class(self, targets: np.ndarray) -> bool:
        """Whether these (row, target) class numbers hold each class of the training rows."""
        by_target = zip(self.targets.T, targets.T, strict=True)
        return all(np.isin(trained, present).all() for trained, present in by_target)

    @cached_property
    def streamed(self) -> bool:
        """Whether the features are too large to stay in memory."""
        if len(self) <= self._rows_that_fit(1):
            return False
        with_labels = len(self) * (_BYTES_PER_VALUE * self.width + _BYTES_OF_A_ROWS_LABELS)
        return with_labels > _MOST_WINDOWS_IN_MEMORY * WINDOW_BYTES

    @cached_property
    def moments(self) -> Moments:
        """The mean and scale that standardise the features: 0 and 1 if that is switched off."""
        if self.streamed:
            return self._moments_of(map(self.read, self._shards(epoch=0)))
        return self._in_memory[0]

    def features(self, rows: np.ndarray) -> np.ndarray:
        """The standardised features of these rows."""
        if self.streamed:
            return self.moments.standardize_in_place(self.read(rows))
        return self._in_memory[1][rows]

    def raw_features(self, rows: np.ndarray) -> np.ndarray:
        """As `read`, up to rounding, but from memory where the features are there."""
        return self.features(rows) * self.moments.scale + self.moments.mean

    def subset(self, rows: np.ndarray) -> "TrainingData":
        """Only these rows. Classes and groups keep their numbers."""
        return replace(
            self,
            read=lambda picks: self.raw_features(rows[picks]),
            target_columns=[column.iloc[rows] for column in self.target_columns],
            attr_columns=[column.iloc[rows] for column in self.attr_columns],
            units=self.units[rows],
            blocks=self.blocks[rows],
            group_numbers=self.groups[rows],
            labelled_groups=None,
        )

    def windows(self, epoch: int) -> Iterator[Window]:
        """An epoch's rows: in one window, or in several if they are streamed.

        The rarest cells are in every window, since even sampling needs them in every batch.
        """
        if not self.streamed:
            _, features = self._in_memory
            yield Window(np.arange(len(self)), features, np.ones(len(self)), draws=len(self))
            return

        shards = self._shards(epoch)
        rare_rows, rare_features = self._rarest_cells
        rare_shares = np.full(len(rare_rows), 1 / len(shards))
        for shard in shards:
            common_rows = shard[~np.isin(shard, rare_rows)]
            yield Window(
                rows=np.concatenate([common_rows, rare_rows]),
                features=np.concatenate([self.features(common_rows), rare_features]),
                shares=np.concatenate([np.ones(len(common_rows)), rare_shares]),
                draws=len(shard),
            )

    def in_batches(self) -> Iterator[np.ndarray]:
        """Every row once, in the order on disk, in batches that are small beside a window."""
        order = np.argsort(self.blocks, kind="stable")
        size = max(min(_BATCH_ROWS, self._rows_that_fit(1 / 4)), 1)
        for start in range(0, len(order), size):
            yield order[start : start + size]

    def sample(self, max_rows: int, seed: int = 0) -> np.ndarray:
        """Up to `max_rows` rows, or a quarter window. The largest cells are subsampled first."""
        count = min(max_rows, self._rows_that_fit(1 / 4))
        shuffled = np.random.default_rng(seed).permutation(len(self))
        place_in_cell = pd.Series(shuffled).groupby(self.cells[shuffled]).cumcount().to_numpy()
        # Take the first row of every cell, then the second of every cell, and so on.
        in_turns = shuffled[np.argsort(place_in_cell, kind="stable")]
        return np.sort(in_turns[:count])

    def rows_represented(self, rows: np.ndarray) -> np.ndarray:
        """For each row of a sample, its cell's size in all the rows over that in the sample."""
        cells = self.cells[rows]
        full_sizes = np.bincount(self.cells)
        sampled_sizes = np.bincount(cells)
        return full_sizes[cells] / sampled_sizes[cells]

    def _rows_that_fit(self, share_of_window: float) -> int:
        return int(share_of_window * WINDOW_BYTES) // (_BYTES_PER_VALUE * self.width)

    @cached_property
    def cells(self) -> np.ndarray:
        """A number for each row's pair of group and class. Unknown counts as a group."""
        class_count = self.classes.max() + 1
        return (self.groups + 1) * class_count + self.classes

    @cached_property
    def _rarest_cells(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows and features of as many of the smallest cells as fit an eighth of a window."""
        sizes = np.bincount(self.cells)
        smallest_first = np.argsort(sizes, kind="stable")
        fits = np.cumsum(sizes[smallest_first]) <= self._rows_that_fit(1 / 8)
        rows = np.flatnonzero(np.isin(self.cells, smallest_first[fits]))
        return rows, self.features(rows)

    def _shards(self, epoch: int) -> list[np.ndarray]:
        """The rows, in shards of shuffled disk blocks, so that a cache sorted by label is mixed."""
        place_of_block = np.random.default_rng(epoch).permutation(self.blocks.max() + 1)
        rows = np.argsort(place_of_block[self.blocks], kind="stable")
        # A shard is half a window, since the next is read while the last is still in memory.
        total_bytes = _BYTES_PER_VALUE * self.width * len(self)
        return np.array_split(rows, math.ceil(2 * total_bytes / WINDOW_BYTES))

    @cached_property
    def _in_memory(self) -> tuple[Moments, np.ndarray]:
        """From the one pass over features that are not streamed: all of them, standardised."""
        features = self.read(np.arange(len(self)))
        moments = self._moments_of([features])
        return moments, moments.standardize_in_place(features)

    def _moments_of(self, batches: Iterable[np.ndarray]) -> Moments:
        """Of all the rows of these batches, from a single pass over them."""
        if not self.standardize:
            return Moments(np.zeros(self.width, np.float32), np.ones(self.width, np.float32))
        count = 0
        total = np.zeros(self.width)
        squares = np.zeros(self.width)
        # Measuring from the first row keeps the sums small, and a constant column's exactly zero.
        origin = np.zeros(self.width)
        for batch in batches:
            if count == 0:
                origin = batch[0].astype(float)
            count += len(batch)
            for chunk in np.array_split(batch, math.ceil(batch.size / _VALUES_AT_ONCE)):
                offsets = chunk - origin
                total += offsets.sum(axis=0)
                squares += np.einsum("ij,ij->j", offsets, offsets)

        mean = (origin + total / count).astype(np.float32)
        variance = np.maximum(squares / count - (total / count) ** 2, 0)
        return Moments(mean, usable_scale(mean, np.sqrt(variance)).astype(np.float32))


def _codes(columns: list[pd.Series]) -> np.ndarray:
    return np.column_stack([column.cat.codes for column in columns]).astype(np.int64)


def usable_scale(mean: np.ndarray, deviation: np.ndarray) -> np.ndarray:
    """Each feature's standard deviation, or 1 if the feature is constant up to rounding."""
    return np.where(deviation > 1e-7 * np.abs(mean), deviation, 1)


def cell_sizes(classes: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """(group, class) counts of rows, from each row's class and group numbers."""
    sizes = np.zeros((groups.max() + 1, classes.max() + 1), int)
    np.add.at(sizes, (groups, classes), 1)
    return sizes


def with_even_classes(weights: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """The row weights, scaled so that each class has the same total and the mean is 1."""
    weights = weights / np.bincount(classes, weights)[classes]
    return weights / weights.mean()


def cell_weights(classes: np.ndarray, groups: np.ndarray, sampling: Sampling) -> np.ndarray:
    """Each row's expected number of draws in an epoch; the mean is 1.

    `natural` weights all rows alike. `groups` evens out the groups within each class. `cells` also
    evens out the classes. Rows of unknown group (-1) keep their real share of their class.
    """
    if sampling == "natural":
        return np.ones(len(classes))
    sizes = cell_sizes(classes, groups + 1)  # the unknown group comes first
    known = sizes[1:]
    groups_with_the_class = np.maximum((known > 0).sum(axis=0), 1)
    even_size = known.sum(axis=0) / groups_with_the_class
    own_size = sizes[groups + 1, classes]
    weights = np.where(groups < 0, 1, even_size[classes] / own_size)
    if sampling == "cells":
        class_sizes = sizes.sum(axis=0)
        weights = weights / class_sizes[classes]
    return weights / weights.mean()


def draw(weights: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Draw `count` rows in random order, each as near its expected number of times as can be.

    This is systematic resampling. With equal weights and one draw a row, it is a plain shuffle.
    """
    order = rng.permutation(len(weights))
    edges = np.cumsum(weights[order])
    # Staying off the ends of the step keeps rounding from doubling one row and missing another.
    start = rng.uniform(0.001, 0.999)
    step = edges[-1] / max(count, 1)
    points = (np.arange(count) + start) * step
    return rng.permutation(order[np.searchsorted(edges, points)])
