"""Majumdar, Singh and Vatsa, *Attention Aware Debiasing for Unbiased Model Prediction*, 2021.

    m = MAM(v)                                     the main attention module's gate
    s = SAM(v)                                     the sensitive attention module's gate
    the main head reads       m * (1 - s) * v      equation 3
    the sensitive head reads  s * v                equation 4
    loss = λ * main loss + sensitive loss          equation 9

With several attributes, each has a SAM and a head of its own, and every SAM damps the main path.
"""

from torch import Tensor, nn

from aadcache.training.data import Shape
from aadcache.training.gradient.batches import Batch
from aadcache.training.layers import Gate, Heads, cross_entropy
from aadcache.training.model import Model


class Aad(Model):
    """AAD's network and loss, as a PyTorch module that your own method can extend.

    `encode(features)` gives what the main head reads, `loss(batch)` gives the paper's two losses
    by name, and calling the module gives a list with each target's logits. aadcache draws the
    first weights from the run's seed when training starts.

    Args:
        shape: The width of the features, and the numbers of classes and groups.

    Example:
        >>> class Sparse(aadcache.Aad):
        ...     def loss(self, batch):
        ...         sparsity = 0.1 * self.encode(batch.features).abs().mean()
        ...         return super().loss(batch) | {"sparsity": sparsity}
        >>> aadcache.fit(method=Sparse, attr="ethnicity", epochs=1).runs["method"].tolist()
        ['Sparse']
    """

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.main = Heads(shape.width, shape.classes)  # d → 128 → 64 → classes
        self.mam = Gate(shape.width)  # d → 128 → d, then a sigmoid
        self.sam = nn.ModuleList(Gate(shape.width) for _ in shape.groups)
        self.sensitive = Heads(shape.width, shape.groups)

    def gate(self, v: Tensor) -> tuple[Tensor, list[Tensor]]:
        """What the main head reads, `m * (1 - s) * v`, and each sensitive head's `s * v`."""
        m = self.mam(v)
        for_main, for_sensitive = m * v, []
        for sam in self.sam:
            s = sam(v)
            for_main = for_main * (1 - s)
            for_sensitive.append(s * v)
        return for_main, for_sensitive

    def encode(self, v: Tensor) -> Tensor:
        return self.gate(v)[0]

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        for_main, for_sensitive = self.gate(batch.features)
        losses = {"main": batch.cross_entropy(self.heads(for_main))}  # heads() runs self.main
        if for_sensitive:  # a task may have no attribute
            guesses = [head(z) for head, z in zip(self.sensitive, for_sensitive, strict=True)]
            losses["sensitive"] = cross_entropy(guesses, batch.attrs)
        return losses

    def total_loss(self, losses: dict[str, Tensor], lambda_: Tensor) -> Tensor:
        """Equation 9. For a method of your own, aadcache adds every further entry of `loss`."""
        return lambda_ * losses["main"] + losses.get("sensitive", 0)
