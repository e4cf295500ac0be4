"""What a method trains on: the training rows' features and coded labels, and nothing else."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from aadcache.protocol.groups import combine
from aadcache.protocol.sampling import cell_weights
from aadcache.protocol.settings import Sampling

WINDOW_BYTES = 1 << 30
"""Training features past this size are streamed. It is fixed, and not taken from the machine's
memory, so that a run's result does not depend on where it ran."""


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
    rows: np.ndarray
    features: np.ndarray
    shares: np.ndarray
    """How much of each row's weight falls to this window."""
    draws: int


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

    def __len__(self) -> int:
        return len(self.units)

    @cached_property
    def shape(self) -> Shape:
        def sizes(columns: list[pd.Series]) -> tuple[int, ...]:
            return tuple(len(column.cat.categories) for column in columns)

        return Shape(self.width, sizes(self.target_columns), sizes(self.attr_columns))

    @cached_property
    def targets(self) -> np.ndarray:
        """(row, target) class numbers."""
        return np.column_stack([column.cat.codes for column in self.target_columns]).astype(
            np.int64
        )

    @cached_property
    def attrs(self) -> np.ndarray:
        """(row, attribute) group numbers; -1 where unknown."""
        return np.column_stack([column.cat.codes for column in self.attr_columns]).astype(np.int64)

    @cached_property
    def classes(self) -> np.ndarray:
        """Each row's combination of the targets."""
        return combine(self.target_columns)[0]

    @cached_property
    def groups(self) -> np.ndarray:
        """Each row's combination of the attributes; -1 where any is unknown."""
        return combine(self.attr_columns)[0]

    def weights(self, sampling: Sampling) -> np.ndarray:
        return cell_weights(self.classes, self.groups, sampling)

    @property
    def streamed(self) -> bool:
        return 4 * self.width * len(self) > WINDOW_BYTES

    @property
    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean and scale that standardise the features: 0 and 1 if that is switched off."""
        return self._prepared[:2]

    def windows(self, epoch: int) -> Iterator[Window]:
        """The rows with their standardised features, in as few lots as fit in memory.

        Each lot is a fresh random choice of blocks, so a cache sorted by label still mixes. The
        rarest cells are in every lot, since even sampling needs them in every batch.
        """
        if (resident := self._prepared[2]) is not None:
            yield Window(np.arange(len(self)), resident, np.ones(len(self)), len(self))
            return
        lots, (rare, rare_features) = self._lots(epoch), self._rare
        for lot in lots:
            common = lot[~np.isin(lot, rare)]
            features = np.concatenate([self.features(common), rare_features])
            shares = np.r_[np.ones(len(common)), np.full(len(rare), 1 / len(lots))]
            yield Window(np.r_[common, rare], features, shares, len(lot))

    def features(self, rows: np.ndarray) -> np.ndarray:
        mean, scale, resident = self._prepared
        return (
            resident[rows] if resident is not None else _standardized(self.read(rows), mean, scale)
        )

    def sample(self, most: int, seed: int = 0) -> np.ndarray:
        """Up to `most` rows, and never more than a quarter window. The largest cells give way."""
        most = min(most, WINDOW_BYTES // (16 * self.width))
        order = np.random.default_rng(seed).permutation(len(self))
        rank = pd.Series(order).groupby(self._cells[order]).cumcount()
        return np.sort(order[np.argsort(rank.to_numpy(), kind="stable")[:most]])

    def stands_for(self, rows: np.ndarray) -> np.ndarray:
        """How many training rows each row of a sample stands for."""
        cells = self._cells[rows]
        return np.bincount(self._cells)[cells] / np.bincount(cells)[cells]

    @cached_property
    def _cells(self) -> np.ndarray:
        return (self.groups + 1) * (self.classes.max() + 1) + self.classes

    @cached_property
    def _rare(self) -> tuple[np.ndarray, np.ndarray]:
        sizes = np.bincount(self._cells)
        order = np.argsort(sizes, kind="stable")
        fitting = order[np.cumsum(sizes[order]) <= WINDOW_BYTES // (32 * self.width)]
        rows = np.flatnonzero(np.isin(self._cells, fitting))
        return rows, self.features(rows)

    def _lots(self, epoch: int) -> list[np.ndarray]:
        if not self.streamed:
            return [np.arange(len(self))]
        place = np.random.default_rng(epoch).permutation(self.blocks.max() + 1)[self.blocks]
        # Half windows, since the next is read before the last is let go.
        count = -(-8 * self.width * len(self) // WINDOW_BYTES)
        return np.array_split(np.argsort(place, kind="stable"), count)

    @cached_property
    def _prepared(self) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        total, squares, origin, raw = np.zeros(self.width), np.zeros(self.width), None, None
        for rows in self._lots(0) if self.standardize or not self.streamed else ():
            raw = self.read(rows)
            # Measuring from one row keeps the sums small, and a constant column's exactly zero.
            origin = raw[0].astype(float) if origin is None else origin
            for lot in np.array_split(raw, -(-raw.size // 2**20)) if self.standardize else ():
                offsets = lot - origin
                total += offsets.sum(axis=0)
                squares += np.einsum("ij,ij->j", offsets, offsets)
        mean, scale = np.zeros(self.width, np.float32), np.ones(self.width, np.float32)
        if self.standardize and origin is not None:
            deviation = np.sqrt(np.maximum(squares / len(self) - (total / len(self)) ** 2, 0))
            mean[:] = origin + total / len(self)
            scale[:] = np.where(deviation > 1e-7 * np.abs(mean), deviation, 1)
        resident = None if self.streamed or raw is None else _standardized(raw, mean, scale)
        return mean, scale, resident


def _standardized(features: np.ndarray, mean: np.ndarray, scale: np.ndarray) -> np.ndarray:
    features -= mean
    features /= scale
    return features
