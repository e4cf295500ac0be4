"""The small networks that AAD is compared with."""

import math
from typing import Annotated

import torch
from torch import Tensor

from aadcache.protocol.settings import Search
from aadcache.training.data import Shape
from aadcache.training.gradient.batches import Batch
from aadcache.training.layers import Gate, Heads, Mlp, cross_entropy, row_losses
from aadcache.training.model import Model

_MARGIN_IN_THE_WEIGHTS = 1 / 3
"""How much of a cell's margin counts in the loss that Group DRO weights it by. This stands for the
paper's group adjustment: without it, a tiny cell that is learned by heart would lose its weight."""
_LABEL_SMOOTHING = 0.03
"""Where Group DRO has margins, this keeps its logits from growing until those no longer matter."""


class Traditional(Model):
    """The main head alone, on the features as they are."""

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.main = Heads(shape.width, shape.classes)


class Mam(Model):
    """The paper's ablation: AAD with only its main attention module (MAM) and its main head."""

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.main = Heads(shape.width, shape.classes)
        self.mam = Gate(shape.width)

    def encode(self, v: Tensor) -> Tensor:
        return self.mam(v) * v


class Mtl(Model):
    """Multi-task learning, after Das, Dantcheva and Bremond (2018).

    The main head's first layer is shared with a head for each attribute. There are no gates.
    """

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.shared = Mlp(shape.width, 128)
        self.main = Heads(128, shape.classes, hidden=[64])
        self.sensitive = Heads(128, shape.groups, hidden=[64])

    def encode(self, v: Tensor) -> Tensor:
        return self.shared(v).relu()

    def towards_sensitive(self, z: Tensor) -> Tensor:
        """What the sensitive heads read. The adversarial method reverses the gradient here."""
        return z

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        z = self.encode(batch.features)
        losses = {"main": batch.cross_entropy(self.main(z))}
        if self.shape.groups:  # a task may have no attribute
            guesses = self.sensitive(self.towards_sensitive(z))
            losses["sensitive"] = self.sensitive_loss(guesses, batch)
        return losses

    def sensitive_loss(self, guesses: list[Tensor], batch: Batch) -> Tensor:
        return cross_entropy(guesses, batch.attrs)


class Adversarial(Mtl):
    """Gradient reversal (Ganin and Lempitsky, 2015). `strength` multiplies the reversed gradient.

    The attribute's head learns to read the shared layer, and the shared layer learns to defeat it.
    """

    def __init__(
        self, shape: Shape, strength: Annotated[float, Search(0.3, 1, 3, 10)] = 1.0
    ) -> None:
        super().__init__(shape)
        self.strength = strength

    def towards_sensitive(self, z: Tensor) -> Tensor:
        """The same values, with a gradient of the opposite sign."""
        fixed = z.detach()
        return fixed - self.strength * (z - fixed)

    def sensitive_loss(self, guesses: list[Tensor], batch: Batch) -> Tensor:
        """The rows are weighted by what the offsets do of the sampling.

        As drawn, a class may go with a group, and hiding the group would then hide the class.
        """
        log_weights = torch.zeros_like(batch.features[..., 0])
        for target, offsets in enumerate(batch.offsets):
            classes = batch.targets[..., target : target + 1]
            log_weights -= offsets.take_along_dim(classes, -1).squeeze(-1)
        return (log_weights.softmax(-1) * row_losses(guesses, batch.attrs)).sum(-1)


class GroupDro(Traditional):
    """Group DRO (Sagawa, Koh, Hashimoto and Liang, 2020), which attends to the worst cells.

    A cell's weight in the loss grows exponentially with its losses so far. `step` is the step size
    of the cells' log-weights, and its default is the paper's.
    """

    evens_out_cells = True

    def __init__(
        self, shape: Shape, step: Annotated[float, Search(0.001, 0.01, 0.1)] = 0.01
    ) -> None:
        super().__init__(shape)
        self.step = step
        self.log_weights: dict[int, Tensor] = {}
        """For each target, a log-weight for each cell."""

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        logits = self(batch.features)
        pairs = enumerate(zip(logits, batch.adjusted(logits), strict=True))
        by_target = [self._robust_loss(batch, target, *pair) for target, pair in pairs]
        return {"main": torch.stack(by_target).sum(0)}

    def _robust_loss(self, batch: Batch, target: int, logits: Tensor, adjusted: Tensor) -> Tensor:
        classes = self.shape.classes[target]
        labels = batch.targets[..., target : target + 1]
        # Rows of unknown group (-1) form cells of their own.
        cell_count = (math.prod(self.shape.groups) + 1) * classes
        cell_of_row = (batch.groups[..., None] + 1) * classes + labels
        is_member = (cell_of_row == torch.arange(cell_count, device=logits.device)).float()

        cell_sizes = is_member.sum(-2)
        smoothing = _LABEL_SMOOTHING if batch.offsets else 0

        def cell_losses(scores: Tensor) -> Tensor:
            totals = (row_losses([scores], labels, smoothing)[..., None] * is_member).sum(-2)
            return totals / cell_sizes.clamp(min=1)

        if target not in self.log_weights:
            self.log_weights[target] = torch.zeros_like(cell_sizes)
        expected = cell_losses(logits.lerp(adjusted, _MARGIN_IN_THE_WEIGHTS).detach())
        log_weights = self.log_weights[target].add_(expected, alpha=self.step)
        weights = log_weights.masked_fill(cell_sizes == 0, -torch.inf).softmax(-1)
        return (weights * cell_losses(adjusted)).sum(-1)
