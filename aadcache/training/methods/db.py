"""An approximation of Diversity Blocks (Nagpal, Singh, Singh and Vatsa, 2020), from its outline.

The traditional model is trained and frozen. A second head is trained on a small set from the group
that the first serves worst, and their probabilities are averaged.
"""

from typing import Annotated

import numpy as np
import torch
from torch import Tensor, nn

from aadcache.protocol.settings import Search
from aadcache.training.data import Shape, TrainingData, cell_weights
from aadcache.training.gradient.batches import LEFT_OUT, draws_beside_offsets
from aadcache.training.gradient.schedules import Training
from aadcache.training.layers import Heads, row_losses
from aadcache.training.methods.baselines import Traditional
from aadcache.training.model import Model
from aadcache.training.predictor import Fitted

_FEWEST_LABELS = 100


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

    def fit_stack(self, training: Training) -> list[Fitted]:
        data, settings = training.data, training.settings
        first = training.train(_OneHead(self.shape, self.main))

        losses = self._main_losses(data, len(settings), training.device)
        small_sets = [
            self._small_set(data, of_run, rng)
            for of_run, rng in zip(losses, training.rngs, strict=True)
        ]
        for run, one in enumerate(settings):
            if one.recipe == "adaptive" and one.sampling != "natural":
                # The offsets balance the classes, so the set's rows need no weights of their own.
                # All the rows together are drawn as often again, or the second head would
                # overrule the first on every class and group that the set lacks.
                is_in_set = small_sets[run] > LEFT_OUT
                draws = draws_beside_offsets(data, one.sampling)
                small_sets[run] = is_in_set + np.average(is_in_set, weights=draws)
        if settings[0].recipe == "adaptive":  # its few steps could not learn the task afresh
            self.block.load_state_dict(self.main.state_dict())
        share = min(self.block_rows / len(data), 1)  # it sees its rows as often as the first head
        shortened = [one._replace(length=round(share * one.length)) for one in first]
        second = training.train(_OneHead(self.shape, self.block), small_sets, like=shortened)
        for outcome, of_block in zip(first, second, strict=True):
            outcome.curves["block"] = of_block.curves["main"]
        # The pilot's held-out logits are of the first head alone, so they cannot calibrate the two.
        return training.results([outcome._replace(pilot_logits=()) for outcome in first])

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
        in_worst_group = np.arange(len(data))  # with too few labels, all rows are one group
        if known.all() or known.sum() >= _FEWEST_LABELS:
            group_totals = np.bincount(data.groups[known], losses[known])
            group_losses = group_totals / np.bincount(data.groups[known]).clip(min=1)
            in_worst_group = np.flatnonzero(data.groups == group_losses.argmax())
        rows = rng.permutation(in_worst_group)[: self.block_rows]

        even_classes = cell_weights(data.classes[rows], data.groups[rows], "cells")
        weights = np.full(len(data), LEFT_OUT)
        weights[rows] = even_classes * np.bincount(data.classes)[data.classes[rows]]
        return weights


class _OneHead(Model):
    """One of the two heads, to be trained alone."""

    def __init__(self, shape: Shape, heads: nn.ModuleList) -> None:
        super().__init__(shape)
        self.main = heads
