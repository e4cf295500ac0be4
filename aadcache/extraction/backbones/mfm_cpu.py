"""LightCNN's convolution layer for the CPU, on the kernels of `winograd`."""

import threading

import numpy as np
import torch
from torch import Tensor, nn

from aadcache.extraction.backbones import winograd
from aadcache.extraction.backbones.simd import LANES

_NO_SKIP = np.empty((0, 0, 0, 0), np.float32)


class _Buffers(threading.local):
    def __init__(self) -> None:
        self.by_name: dict[str, np.ndarray] = {}


_buffers = _Buffers()


class CpuMfmConv(nn.Module):
    """Computes what `MfmConv` does, on the calling thread alone."""

    def __init__(self, conv: nn.Conv2d, pool: str | None) -> None:
        super().__init__()
        assert conv.bias is not None
        self.size = conv.kernel_size[0]
        self.pool = pool
        self.outputs = conv.out_channels
        filters = conv.weight.flatten(1).T[None]
        if self.size == 3:
            transform = torch.from_numpy(
                np.kron(winograd.FILTER_TRANSFORM, winograd.FILTER_TRANSFORM)
            )
            filters = torch.einsum("pt,oit->pio", transform, conv.weight.flatten(2).double())
        packed = filters.float().unflatten(2, (-1, LANES)).transpose(1, 2)
        self.filters = packed.contiguous().numpy()
        self.bias = conv.bias.detach().numpy()
        # How many tiles are computed together. A few stay in the processor's cache between steps.
        # Large filters are read from memory once for each group of tiles, so there more is faster.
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
    buffers = _buffers.by_name
    if name not in buffers or len(buffers[name]) < size:
        buffers[name] = torch.empty(size).numpy()
    return buffers[name][:size].reshape(shape)


class RowByRow(nn.Module):
    """Applies a layer to one row at a time, since BLAS rounds a row differently in each batch.

    A cache that was extended or resumed then has the same bits as one that was made in one go.
    """

    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([self.layer(row) for row in x.split(1)])
