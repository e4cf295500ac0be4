"""An approximation of Diversity Blocks (Nagpal, Singh, Singh and Vatsa, 2020), from its outline.

The traditional model is trained and frozen. A second head is trained on a small set from the group
that the first serves worst, and their probabilities are averaged.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from aadcache.protocol.sampling import cell_weights
from aadcache.protocol.settings import Settings
from aadcache.training.data import Shape, TrainingData
from aadcache.training.layers import Heads, cross_entropy, row_losses
from aadcache.training.loop import Batch, Loop
from aadcache.training.methods.traditional import Traditional
from aadcache.training.model import Fitted

_SMALL_SET = 500


class DiversityBlocks(Traditional):
    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.block = Heads(shape.width, shape.classes)
        self.stage = "main"

    def heads(self, z: Tensor) -> list[Tensor]:
        pairs = zip(self.main(z), self.block(z), strict=True)
        return [(a.softmax(-1) + b.softmax(-1)).clamp(min=1e-30).log() for a, b in pairs]

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        return {"main": cross_entropy(self.get_submodule(self.stage)(batch.v), batch.targets)}


MODEL = DiversityBlocks


def fit(data: TrainingData, settings: Sequence[Settings], device: str) -> list[Fitted]:
    network = DiversityBlocks(data.shape)
    loop = Loop(network, data, settings, device)
    first = loop.train(network.main)

    losses = np.empty((len(settings), len(data)))
    for rows, features, *_ in data.windows(0):
        for start in range(0, len(rows), 1024):
            lot = rows[start : start + 1024]
            v, targets = (
                torch.from_numpy(values).to(device).expand(len(settings), -1, -1)
                for values in (features[start : start + 1024], data.targets[lot])
            )
            losses[:, lot] = row_losses(network.main(v), targets).cpu().numpy()
    small_sets = [_small_set(data, *run) for run in zip(losses, loop.rngs, strict=True)]

    network.stage = "block"
    second = loop.train(network.block, small_sets)
    return loop.results([{**a, "block": b["main"]} for a, b in zip(first, second, strict=True)])


def _small_set(data: TrainingData, losses: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Sampling weights for some rows of the group with the highest loss, in the classes' shares."""
    known = data.groups >= 0
    by_group = np.bincount(data.groups[known], losses[known]) / np.bincount(data.groups[known])
    rows = np.flatnonzero(data.groups == by_group.argmax())
    rows = rng.permutation(rows)[:_SMALL_SET]
    even = cell_weights(data.classes[rows], data.groups[rows], "cells")
    weights = np.full(len(data), 1e-12)  # in case a streamed window holds none of them
    weights[rows] = even * np.bincount(data.classes)[data.classes[rows]]
    return weights
