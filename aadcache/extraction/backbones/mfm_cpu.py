"""LightCNN's convolution layer for the CPU, on the kernels of `winograd`."""

import threading

import numpy as np
import torch
from torch import Tensor, nn

from aadcache.extraction.backbones import winograd
from aadcache.extraction.backbones.simd import LANES

_NO_SKIP = np.empty((0, 0, 0, 0), np.float32)
_local = threading.local()


class CpuMfmConv(nn.Module):
    """Computes what `MfmConv` does, on the calling thread alone."""

    def __init__(self, conv: nn.Conv2d, pool: str | None) -> None:
        super().__init__()
        assert conv.bias is not None
        self.size, self.pool, self.outputs = conv.kernel_size[0], pool, conv.out_channels
        filters = conv.weight.flatten(1).T[None]
        if self.size == 3:
            transform = torch.from_numpy(np.kron(*[winograd.FILTER_TRANSFORM] * 2))
            filters = torch.einsum("pt,oit->pio", transform, conv.weight.flatten(2).double())
        packed = filters.float().unflatten(2, (-1, LANES)).transpose(1, 2)
        self.filters, self.bias = packed.contiguous().numpy(), conv.bias.detach().numpy()
        # Few tiles stay in the cache between the steps, but large filters must be fetched from
        # memory for each lot, which many tiles make up for.
        self.tiles = 24 if self.filters.nbytes < 1 << 20 else 96

    def forward(self, x: Tensor, skip: Tensor | None = None) -> Tensor:
        side = x.shape[2] // (2 if self.pool else 1)
        out = torch.empty(len(x), side, side, self.outputs // 2)
        points = 36 if self.size == 3 else 16
        winograd.convolve(
            _channels_last(x),
            self.filters,
            self.bias,
            self.size,
            _NO_SKIP if skip is None else _channels_last(skip),
            0.25 if self.pool == "max+mean" else 0.0,
            out.numpy(),
            _scratch("tiles", self.tiles, points, self.filters.shape[2]),
            _scratch("products", self.tiles, points, self.outputs),
            _scratch("work", 40, LANES),
        )
        return out.permute(0, 3, 1, 2)


def _channels_last(x: Tensor) -> np.ndarray:
    return x.permute(0, 2, 3, 1).contiguous().numpy()


def _scratch(name: str, *shape: int) -> np.ndarray:
    """This thread's own buffer. PyTorch aligns it to a cache line, which NumPy would not."""
    size = int(np.prod(shape))
    if len(getattr(_local, name, ())) < size:
        setattr(_local, name, torch.empty(size).numpy())
    return getattr(_local, name)[:size].reshape(shape)


class RowByRow(nn.Module):
    """BLAS rounds a row differently from batch to batch. One row at a time, a cache that was
    extended or resumed has the same bits, and so the same digest, as one made in one go."""

    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([self.layer(row) for row in x.split(1)])
