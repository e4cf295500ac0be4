"""Group DRO (Sagawa, Koh, Hashimoto and Liang, 2020): a cell's weight in the loss grows
exponentially with its losses so far, so training attends to the worst cells."""

import math
from typing import Annotated

import torch
from torch import Tensor

from aadcache.protocol.options import Search
from aadcache.training.data import Shape
from aadcache.training.layers import row_losses
from aadcache.training.loop import Batch
from aadcache.training.methods.traditional import Traditional


class GroupDro(Traditional):
    """`step` is the step size of the cells' log-weights. Its default is the paper's."""

    def __init__(
        self, shape: Shape, step: Annotated[float, Search(0.001, 0.01, 0.1)] = 0.01
    ) -> None:
        super().__init__(shape)
        self.step = step
        self.log_weights: dict[int, Tensor] = {}
        """For each target, a log-weight for each cell."""

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        by_target = [
            self._robust_loss(target, logits, batch)
            for target, logits in enumerate(self(batch.features))
        ]
        return {"main": torch.stack(by_target).sum(0)}

    def _robust_loss(self, target: int, logits: Tensor, batch: Batch) -> Tensor:
        classes = self.shape.classes[target]
        labels = batch.targets[..., target : target + 1]
        # Rows of unknown group (-1) form cells of their own.
        cell_count = (math.prod(self.shape.groups) + 1) * classes
        cell_of_row = (batch.groups[..., None] + 1) * classes + labels
        is_member = (cell_of_row == torch.arange(cell_count, device=logits.device)).float()

        cell_sizes = is_member.sum(-2)
        cell_totals = (row_losses([logits], labels)[..., None] * is_member).sum(-2)
        cell_losses = cell_totals / cell_sizes.clamp(min=1)

        if target not in self.log_weights:
            self.log_weights[target] = torch.zeros_like(cell_sizes)
        log_weights = self.log_weights[target].add_(cell_losses.detach(), alpha=self.step)
        weights = log_weights.masked_fill(cell_sizes == 0, -torch.inf).softmax(-1)
        return (weights * cell_losses).sum(-1)
