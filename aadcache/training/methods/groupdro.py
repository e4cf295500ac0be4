"""Group DRO (Sagawa, Koh, Hashimoto and Liang, 2020): a cell's weight in the loss grows
exponentially with its losses so far, so training attends to the worst cells."""

import math

import torch
from torch import Tensor

from aadcache.training.layers import row_losses
from aadcache.training.loop import Batch
from aadcache.training.methods.traditional import Traditional

_STEP = 0.01  # of the cells' log-weights, as in the paper


class GroupDro(Traditional):
    log_weights: dict[int, Tensor]

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        if not hasattr(self, "log_weights"):
            self.log_weights = {}
        logits = self.heads(batch.v)
        return {
            "main": torch.stack([self._robust(i, z, batch) for i, z in enumerate(logits)]).sum(0)
        }

    def _robust(self, target: int, logits: Tensor, batch: Batch) -> Tensor:
        classes, labels = logits.shape[2], batch.targets[..., target : target + 1]
        # Rows of unknown group (-1) form cells of their own.
        count = (math.prod(self.shape.groups) + 1) * classes
        cells = (batch.groups[..., None] + 1) * classes + labels
        member = (cells == torch.arange(count, device=cells.device)).float()
        sizes = member.sum(1)
        means = (row_losses([logits], labels)[..., None] * member).sum(1) / sizes.clamp(min=1)
        if target not in self.log_weights:
            self.log_weights[target] = torch.zeros_like(sizes)
        weights = self.log_weights[target].add_(means.detach(), alpha=_STEP)
        return (weights.masked_fill(sizes == 0, -torch.inf).softmax(1) * means).sum(1)


MODEL = GroupDro
