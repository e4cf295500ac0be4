"""The main head alone, on the features as they are."""

from torch import Tensor

from aadcache.training.data import Shape
from aadcache.training.layers import Heads
from aadcache.training.network import Network


class Traditional(Network):
    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.main = Heads(shape.width, shape.classes)

    def heads(self, z: Tensor) -> list[Tensor]:
        return self.main(z)
