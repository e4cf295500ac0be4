"""The small networks that AAD is compared with."""

from typing import Annotated

from torch import Tensor

from aadcache.protocol.settings import Search
from aadcache.training.data import Shape
from aadcache.training.gradient.batches import Batch
from aadcache.training.layers import Gate, Heads, Mlp, cross_entropy
from aadcache.training.model import Model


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
            losses["sensitive"] = cross_entropy(guesses, batch.attrs)
        return losses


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
