"""Gradient reversal (Ganin and Lempitsky, 2015): the attribute's head learns to read the shared
layer, and the shared layer learns to defeat it."""

from typing import Annotated

from torch import Tensor

from aadcache.protocol.options import Search
from aadcache.training.data import Shape
from aadcache.training.methods.mtl import Mtl


class Adversarial(Mtl):
    """`strength` multiplies the reversed gradient."""

    def __init__(
        self, shape: Shape, strength: Annotated[float, Search(0.3, 1, 3, 10)] = 1.0
    ) -> None:
        super().__init__(shape)
        self.strength = strength

    def towards_sensitive(self, z: Tensor) -> Tensor:
        """The same values, with a gradient of the opposite sign."""
        fixed = z.detach()
        return fixed - self.strength * (z - fixed)
