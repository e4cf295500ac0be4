"""The paper's ablation: AAD with only its main attention module (MAM) and its main head."""

from torch import Tensor

from aadcache.training.data import Shape
from aadcache.training.layers import Gate
from aadcache.training.methods.traditional import Traditional


class Mam(Traditional):
    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.mam = Gate(shape.width)

    def encode(self, v: Tensor) -> Tensor:
        return self.mam(v) * v
