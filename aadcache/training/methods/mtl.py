"""Multi-task learning, after Das, Dantcheva and Bremond (2018): the main head's first layer is
shared with a head for each attribute. There are no gates."""

from torch import Tensor

from aadcache.training.batches import Batch
from aadcache.training.data import Shape
from aadcache.training.layers import Heads, Mlp, cross_entropy
from aadcache.training.network import Network


class Mtl(Network):
    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.shared = Mlp(shape.width, 128)
        self.main = Heads(128, shape.classes, hidden=[64])
        self.sensitive = Heads(128, shape.groups, hidden=[64])

    def encode(self, v: Tensor) -> Tensor:
        return self.shared(v).relu()

    def heads(self, z: Tensor) -> list[Tensor]:
        return self.main(z)

    def towards_sensitive(self, z: Tensor) -> Tensor:
        """What the sensitive heads read. The adversarial method reverses the gradient here."""
        return z

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        z = self.encode(batch.features)
        losses = {"main": batch.cross_entropy(self.heads(z))}
        if self.shape.groups:  # a task may have no attribute
            guesses = self.sensitive(self.towards_sensitive(z))
            losses["sensitive"] = cross_entropy(guesses, batch.attrs)
        return losses
