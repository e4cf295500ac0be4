"""The batches of the gradient loop: which rows each step draws, and what a loss gets of them."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from aadcache.protocol.settings import Sampling, Settings
from aadcache.training.data import TrainingData, Window, cell_sizes, cell_weights, draw
from aadcache.training.layers import cross_entropy

Generators = Sequence[np.random.Generator]
"""One for each run of a stack."""

LEFT_OUT = 1e-12
"""The weight of a row not to draw. It is not 0, in case a streamed window holds only such rows."""
_BATCH_SIZES = {1000: 64, 50_000: 128, math.inf: 256}
"""By the most rows that each is for."""
_STEPS_TO_LEARN = 500
_SMALLEST_BATCH = 16
_SIZE_AT_HALF_JITTER = 30
"""A cell of this many rows gets noise with half the variance that rows have within their cells."""
_MARGIN = 4.0  # in logits, and divided by the square root of a cell's size
_ROWS_ADDED_FOR_THE_MARGIN = 6  # so that it stays moderate in a cell of one or two
_RARE_CLASS_MARGIN = 0.3  # as a share of the offsets that would even out the classes


@dataclass(frozen=True)
class Batch:
    """The training rows of one step, as a method's `loss` gets them.

    Attributes:
        features: Floats of shape (row, feature), standardised unless that is switched off.
            If they are, and there are `offsets`, the rows of small cells have noise added.
        targets: Class numbers of shape (row, target).
        attrs: Group numbers of shape (row, attribute). An unknown group is -1.
        groups: A number for each row's combination of the attributes, or -1 if any is unknown.
        offsets: For each target, (row, class) logit offsets that even out the cells. There are
            none where the cells are evened out by drawing rare rows more often.
    """

    features: Tensor
    targets: Tensor
    attrs: Tensor
    groups: Tensor
    offsets: Sequence[Tensor] = ()

    def adjusted(self, logits: Sequence[Tensor]) -> list[Tensor]:
        """Each target's logits, as the loss should see them in training."""
        if not self.offsets:
            return list(logits)
        return [scores + offset for scores, offset in zip(logits, self.offsets, strict=True)]

    def cross_entropy(self, logits: Tensor | Sequence[Tensor]) -> Tensor:
        """The main loss, from one target's logits or from a list with each target's."""
        by_target = [logits] if isinstance(logits, Tensor) else logits
        return cross_entropy(self.adjusted(by_target), self.targets)


class Jitter:
    """Noise for the rows of small cells, which a network would otherwise learn by heart.

    A row borrows the deviation of its neighbour in the batch from that neighbour's cell mean. So
    the noise varies as real rows do (after Yin et al., 2019). It must fade as the row's cell
    grows, or the network would tell the cell by its width. `runs` says which runs get any.
    """

    def __init__(
        self, data: TrainingData, window: Window, runs: Sequence[bool], device: str
    ) -> None:
        names, cells, counts = np.unique(
            data.cells[window.rows], return_inverse=True, return_counts=True
        )
        # This is summed on the CPU, since a GPU adds the rows in an order that varies.
        totals = torch.zeros(len(names), data.width)
        totals.index_add_(0, torch.from_numpy(cells), torch.from_numpy(window.features))
        # With several targets, every combination of classes is rare, so groups stand for cells.
        sizes = np.zeros(len(names))
        balanced = data.cells if len(data.target_columns) == 1 else data.groups + 1
        sizes[cells] = np.bincount(balanced)[balanced[window.rows]]
        scales = np.sqrt(_SIZE_AT_HALF_JITTER / (_SIZE_AT_HALF_JITTER + sizes))

        self._cells = torch.from_numpy(cells).to(device)
        self._means = (totals / torch.from_numpy(counts)[:, None]).to(device)
        self._scales = torch.tensor(np.outer(runs, scales), dtype=torch.float32, device=device)

    def added_to(self, features: Tensor, picks: Tensor) -> Tensor:
        cells = self._cells[picks]
        deviations = features - torch.embedding(self._means, cells)
        scales = self._scales.gather(1, torch.atleast_2d(cells)).view(*picks.shape, 1)
        return features.addcmul_(scales, deviations.roll(1, dims=-2))


class TrainingRows:
    """Some training rows on a device, from which batches are picked by number.

    `offsets` has a (run, 1 + group, class) table for each target, whose first group is unknown.
    """

    def __init__(
        self,
        data: TrainingData,
        rows: np.ndarray,
        features: np.ndarray,
        offsets: Sequence[np.ndarray],
        device: str,
        jitter: Jitter | None = None,
    ) -> None:
        def on_device(values: np.ndarray) -> Tensor:
            return torch.from_numpy(values).to(device)

        self._features = on_device(features)
        self._targets = on_device(data.targets[rows])
        self._attrs = on_device(data.attrs[rows])
        self._groups = on_device(data.groups[rows])
        self._offsets = [on_device(table) for table in offsets]
        self._jitter = jitter

    def batch(self, picks: Tensor) -> Batch:
        """`picks` is (run, row) for a stack, and (row,) for a single ordinary module."""
        groups = self._groups[picks]
        if picks.ndim == 1:
            offsets = [table[0, groups + 1] for table in self._offsets]
        else:
            offsets = [table.take_along_dim(groups[..., None] + 1, 1) for table in self._offsets]
        features = torch.embedding(self._features, picks)  # faster than indexing
        if self._jitter:
            features = self._jitter.added_to(features, picks)
        return Batch(features, self._targets[picks], self._attrs[picks], groups, offsets)


@dataclass(frozen=True)
class Sampler:
    """Draws each run's rows by its own weights and generator, epoch after epoch."""

    data: TrainingData
    settings: Sequence[Settings]
    weights: Sequence[np.ndarray]
    offsets: Sequence[np.ndarray]
    stacked: bool
    device: str
    loss_evens_out_cells: bool = False

    @property
    def batch_size(self) -> int:
        if given := self.settings[0].batch_size:
            return given
        rows, epochs = len(self.data), self.settings[0].epochs
        size = next(size for most_rows, size in _BATCH_SIZES.items() if rows <= most_rows)
        if epochs is None:
            return size
        # Adam moves a weight by about its rate in a step, so a few epochs need smaller batches.
        return int(np.clip(epochs * rows // _STEPS_TO_LEARN, _SMALLEST_BATCH, size))

    def steps(self, rngs: Generators) -> Iterator[tuple[TrainingRows, Tensor]]:
        """For each step, the rows that are in memory and the numbers of those to use."""
        rows = None
        for epoch in itertools.count():
            for window in self.data.windows(epoch):
                if rows is None or self.data.streamed:
                    rows = self._on_device(window)
                for picks in self._picks(window, rngs):
                    yield rows, picks

    def _on_device(self, window: Window) -> TrainingRows:
        data, device = self.data, self.device
        balances = [self.loss_evens_out_cells or one.sampling != "natural" for one in self.settings]
        # A user's module may rely on the range of raw features, and a lone row has no neighbour.
        may_jitter = self.offsets and (self.stacked or data.standardize) and self.batch_size > 1
        jitter = Jitter(data, window, balances, device) if may_jitter and any(balances) else None
        return TrainingRows(data, window.rows, window.features, self.offsets, device, jitter)

    def _picks(self, window: Window, rngs: Generators) -> Sequence[Tensor]:
        count = window.draws
        if self.settings[0].recipe == "adaptive":  # only the paper's epochs end in a smaller batch
            count = math.ceil(count / self.batch_size) * self.batch_size
        drawn = [
            draw(weights[window.rows] * window.shares, count, rng)
            for weights, rng in zip(self.weights, rngs, strict=True)
        ]
        if self.stacked:
            return torch.from_numpy(np.stack(drawn)).to(self.device).split(self.batch_size, dim=1)
        batches = torch.from_numpy(drawn[0]).to(self.device).split(self.batch_size)
        if self.batch_size > 1 and len(batches[-1]) == 1:  # batch normalisation needs two rows
            return (*batches[:-2], torch.cat(batches[-2:]))
        return batches


def sampling_weights(data: TrainingData, settings: Sequence[Settings]) -> list[np.ndarray]:
    """Each run's row weights. Runs with one sampling share an array."""
    weights = {sampling: data.weights(sampling) for sampling in {one.sampling for one in settings}}
    return [weights[one.sampling] for one in settings]


def draws_beside_offsets(data: TrainingData, sampling: Sampling) -> np.ndarray:
    """Row weights that go halfway to even cells: a cell is drawn by the root of its size.

    Offsets only move a boundary. They cannot teach a rare cell's own features if a batch seldom
    has a row of it.
    """
    if sampling == "natural":
        return np.ones(len(data))
    # One target's offsets could not make up for draws that follow another target's classes.
    classes = data.classes if len(data.target_columns) == 1 else np.zeros(len(data), int)
    return np.sqrt(cell_weights(classes, data.groups, "cells"))


def logit_offsets(
    classes: np.ndarray, groups: np.ndarray, sampling: Sampling, draws: np.ndarray
) -> np.ndarray:
    """(1 + group, class) offsets that take the place of the sampling (Menon et al., 2021).

    A network memorises a rare cell that is drawn again and again. So rows are drawn by the
    `draws`, and a cell that the sampling would draw ten times as often has its logit lowered by
    log(10), in training only. The first group is unknown, and an empty cell is left alone.
    """
    sizes = cell_sizes(classes, groups + 1)
    offsets = np.zeros(sizes.shape)
    if sampling == "natural":
        return offsets.astype(np.float32)
    drawn = np.zeros(sizes.shape)
    np.add.at(drawn, (groups + 1, classes), draws)
    offsets[groups + 1, classes] = np.log(draws / cell_weights(classes, groups, sampling))

    offsets += margin_offsets(classes, groups, sampling)

    # Only the differences within a group matter, so they are centred on its usual row.
    usual = (offsets * drawn).sum(axis=1) / drawn.sum(axis=1).clip(min=LEFT_OUT)
    return np.where(sizes > 0, offsets - usual[:, None], 0).astype(np.float32)


def margin_offsets(classes: np.ndarray, groups: np.ndarray, sampling: Sampling) -> np.ndarray:
    """(1 + group, class) offsets that ask more of a small cell's rows (after Cao et al., 2019).

    Its own rows look better than new ones will, by a margin that shrinks as a standard error does.

    Where the classes keep their real shares, a network that is unsure never names a rare one. So
    a rare class gets a margin too. Accuracy is flat near its best, and so loses little by that.
    """
    sizes = cell_sizes(classes, groups + 1)
    margins = _MARGIN / np.sqrt(sizes + _ROWS_ADDED_FOR_THE_MARGIN)
    margins[0] = 0  # the rows of unknown group are no cell
    if sampling == "groups":
        if len(margins) > 1:  # what a class's cells have in common is replaced by the class's own
            margins[1:] -= margins[1:].min(axis=0)
        class_sizes = sizes.sum(axis=0).clip(min=1)
        margins += _RARE_CLASS_MARGIN * np.log(class_sizes.max() / class_sizes)
    # A margin for an empty cell would excuse its group's rows for looking like that class.
    return np.where(sizes > 0, -margins, 0).astype(np.float32)
