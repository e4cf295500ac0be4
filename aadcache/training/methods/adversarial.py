"""Gradient reversal (Ganin and Lempitsky, 2015): the attribute's head learns to read the shared
layer, and the shared layer learns to defeat it."""

from torch import Tensor

from aadcache.training.methods.mtl import Mtl


class Adversarial(Mtl):
    def towards_sensitive(self, z: Tensor) -> Tensor:
        return 2 * z.detach() - z  # the same values, and the opposite gradient


MODEL = Adversarial
