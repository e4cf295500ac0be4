"""Majumdar, Singh and Vatsa, *Attention Aware Debiasing for Unbiased Model Prediction*, 2021.

With several attributes, each has a SAM and a head of its own, and every SAM damps the main path.
"""

from torch import Tensor, nn

from aadcache.training.data import Shape
from aadcache.training.layers import Gate, Heads, cross_entropy
from aadcache.training.loop import Batch
from aadcache.training.methods.mam import Mam


class Aad(Mam):
    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.sam = nn.ModuleList(Gate(shape.width) for _ in shape.groups)
        self.sensitive = Heads(shape.width, shape.groups)

    def gate(self, v: Tensor) -> tuple[Tensor, list[Tensor]]:
        """What the main head reads (equation 3), and what each sensitive head does (equation 4)."""
        main, sensitive = super().encode(v), []
        for sam in self.sam:
            s = sam(v)
            main = main * (1 - s)
            sensitive.append(s * v)
        return main, sensitive

    def encode(self, v: Tensor) -> Tensor:
        return self.gate(v)[0]

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        main, sensitive = self.gate(batch.v)
        guesses = [head(z) for head, z in zip(self.sensitive, sensitive, strict=True)]
        return {
            "main": cross_entropy(self.heads(main), batch.targets),
            "sensitive": cross_entropy(guesses, batch.attrs),
        }


MODEL = Aad
