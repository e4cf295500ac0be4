"""Group DRO (Sagawa, Koh, Hashimoto and Liang, 2020): a cell's weight in the loss grows
exponentially with its losses so far, so training attends to the worst cells."""

import math
from typing import Annotated

import torch
from torch import Tensor

from aadcache.protocol.settings import Search
from aadcache.training.data import Shape
from aadcache.training.gradient.batches import Batch
from aadcache.training.layers import row_losses
from aadcache.training.methods.baselines import Traditional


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
        logits = self(batch.features)
        by_target = [
            self._robust_loss(target, plain, adjusted, batch)
            for target, (plain, adjusted) in enumerate(
                zip(logits, batch.adjusted(logits), strict=True)
            )
        ]
        return {"main": torch.stack(by_target).sum(0)}

    def _robust_loss(self, target: int, logits: Tensor, adjusted: Tensor, batch: Batch) -> Tensor:
        classes = self.shape.classes[target]
        labels = batch.targets[..., target : target + 1]
        # Rows of unknown group (-1) form cells of their own.
        cell_count = (math.prod(self.shape.groups) + 1) * classes
        cell_of_row = (batch.groups[..., None] + 1) * classes + labels
        is_member = (cell_of_row == torch.arange(cell_count, device=logits.device)).float()

        cell_sizes = is_member.sum(-2)

        def cell_losses(scores: Tensor) -> Tensor:
            totals = (row_losses([scores], labels)[..., None] * is_member).sum(-2)
            return totals / cell_sizes.clamp(min=1)

        if target not in self.log_weights:
            self.log_weights[target] = torch.zeros_like(cell_sizes)
        # The weights follow the losses that the model would have in use, without any offsets.
        log_weights = self.log_weights[target].add_(cell_losses(logits.detach()), alpha=self.step)
        if batch.offsets:  # these even the cells out already, so the weights start from their sizes
            log_weights = log_weights + cell_sizes.log()
        weights = log_weights.masked_fill(cell_sizes == 0, -torch.inf).softmax(-1)
        return (weights * cell_losses(adjusted)).sum(-1)
