"""LightCNN's layers for the CPU."""

import torch
from torch import Tensor, nn

from aadcache.extraction.backbones.cpu_layers import TiledConv
from aadcache.extraction.backbones.epilogue import MAX_FEATURE_MAP


class CpuMfmConv(TiledConv):
    """Computes what `MfmConv` does."""

    def __init__(self, conv: nn.Conv2d, pool: str | None) -> None:
        assert conv.bias is not None
        super().__init__(conv.weight.double(), conv.bias, MAX_FEATURE_MAP, pool)


class RowByRow(nn.Module):
    """Applies a layer to one row at a time, since BLAS rounds a row differently in each batch.

    A cache that was extended or resumed then has the same bits as one that was made in one go.
    """

    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([self.layer(row) for row in x.split(1)])
