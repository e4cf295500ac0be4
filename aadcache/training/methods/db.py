"""An approximation of Diversity Blocks (Nagpal, Singh, Singh and Vatsa, 2020), from its outline.

The traditional model is trained and frozen. A second head is trained on a small set from the group
that the first serves worst, and their probabilities are averaged.
"""

from collections.abc import Sequence
from typing import Annotated

import numpy as np
import torch
from torch import Tensor

from aadcache.protocol.options import Search
from aadcache.protocol.sampling import cell_weights
from aadcache.protocol.settings import Settings
from aadcache.training.data import Shape, TrainingData
from aadcache.training.layers import Heads, cross_entropy, row_losses
from aadcache.training.loop import Batch, Loop
from aadcache.training.methods.traditional import Traditional
from aadcache.training.predictor import Fitted


class DiversityBlocks(Traditional):
    """`block_rows` is the size of the small set."""

    def __init__(
        self, shape: Shape, block_rows: Annotated[int, Search(125, 500, 2000)] = 500
    ) -> None:
        super().__init__(shape)
        self.block = Heads(shape.width, shape.classes)
        self.block_rows = block_rows

    def heads(self, z: Tensor) -> list[Tensor]:
        logits = []
        for first, second in zip(self.main(z), self.block(z), strict=True):
            summed = first.softmax(-1) + second.softmax(-1)
            logits.append(summed.clamp(min=1e-30).log())
        return logits

    def fit(self, data: TrainingData, settings: Sequence[Settings], device: str) -> list[Fitted]:
        def main_loss(batch: Batch) -> dict[str, Tensor]:
            return {"main": cross_entropy(self.main(batch.features), batch.targets)}

        def block_loss(batch: Batch) -> dict[str, Tensor]:
            return {"main": cross_entropy(self.block(batch.features), batch.targets)}

        loop = Loop(self, data, settings, device)
        main_curves = loop.train(main_loss, self.main)

        losses = self._main_losses(data, len(settings), device)
        small_sets = [
            self._small_set(data, of_run, rng)
            for of_run, rng in zip(losses, loop.rngs, strict=True)
        ]
        block_curves = loop.train(block_loss, self.block, small_sets)
        for curves, of_block in zip(main_curves, block_curves, strict=True):
            curves["block"] = of_block["main"]
        return loop.results(main_curves)

    @torch.no_grad()
    def _main_losses(self, data: TrainingData, runs: int, device: str) -> np.ndarray:
        """(run, row) losses of the first head."""
        losses = np.empty((runs, len(data)))
        for rows in data.in_batches():
            features = torch.from_numpy(data.features(rows)).to(device).expand(runs, -1, -1)
            targets = torch.from_numpy(data.targets[rows]).to(device).expand(runs, -1, -1)
            losses[:, rows] = row_losses(self.main(features), targets).cpu().numpy()
        return losses

    def _small_set(
        self, data: TrainingData, losses: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Sampling weights for some rows of the group with the highest loss.

        The classes get the shares that they have in all the training rows.
        """
        known = data.groups >= 0
        group_totals = np.bincount(data.groups[known], losses[known])
        group_losses = group_totals / np.bincount(data.groups[known])
        in_worst_group = np.flatnonzero(data.groups == group_losses.argmax())
        rows = rng.permutation(in_worst_group)[: self.block_rows]

        even_classes = cell_weights(data.classes[rows], data.groups[rows], "cells")
        weights = np.full(len(data), 1e-12)  # not 0, in case a streamed window holds none of them
        weights[rows] = even_classes * np.bincount(data.classes)[data.classes[rows]]
        return weights
