"""PyTorch layers around the CPU kernels. Each computes on the calling thread alone.

The kernels check no bounds, so every array's shape is settled here. `LANES` is the number of floats
in a vector, a *panel* holds the weights of `WIDE_LANES` outputs, and `skip` is a residual input.
"""

import functools
import math
import threading
import weakref
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from aadcache.extraction.kernels import matmul, winograd
from aadcache.extraction.kernels.attention import attend
from aadcache.extraction.kernels.matmul import MAX_FEATURE_MAP, ROWS
from aadcache.extraction.kernels.simd import (
    LANES,
    WIDE_LANES,
    kernel,
    load,
    maximum,
    splat,
    store,
)

Pair = tuple[int, int]

_NO_SKIP = np.empty(0, np.float32)
_CACHE_LINE = 64  # bytes


class Window(NamedTuple):
    """How a convolution's filter moves over the image, as (down, across)."""

    size: Pair
    stride: Pair
    padding: Pair
    dilation: Pair


WINOGRAD_WINDOW = Window(size=(3, 3), stride=(1, 1), padding=(1, 1), dilation=(1, 1))


class TiledConv(nn.Module):
    """A convolution that keeps the image's size, with its residual sum, activation and pooling.

    Any 3×3 layer whose channels are multiples of `LANES` will do. Other sizes and pooling are
    for LightCNN, whose images are squares of whole tiles.
    """

    def __init__(
        self, weight: Tensor, bias: Tensor, activation: int, pool: str | None = None
    ) -> None:
        super().__init__()
        self.inputs, self.size = weight.shape[1:3]
        self.activation = activation
        self.pool = pool
        self.channels = len(bias) // 2 if activation == MAX_FEATURE_MAP else len(bias)
        self.bias = bias.detach().numpy()
        if self.size == 3:
            self.points = 36  # Winograd's transform of a tile of 6×6 inputs
            self.filters = _winograd_filters(weight)
        else:
            self.points = 16  # no transform: a patch for each of a tile's 4×4 outputs
            self.filters = _pack(weight.flatten(1))[None]
        # How many tiles are computed together. A few stay in the processor's cache between steps.
        # Large filters are read from memory once for each group of tiles, so there more is faster.
        tiles = 24 if self.filters.nbytes < 1 << 20 else 96
        depth = self.filters.shape[2]
        self.rows = _offsets((tiles, self.points * depth))
        self.columns = _offsets((depth, 1))

    def forward(self, x: Tensor, skip: Tensor | None = None) -> Tensor:
        images, inputs, height, width = x.shape
        _check_inputs(inputs, self.inputs)
        shrink = 2 if self.pool else 1
        out = recycled(images, height // shrink, width // shrink, self.channels)
        winograd.convolve(
            _channels_last(x).numpy(),
            self.filters,
            self.bias,
            self.size,
            _flat_skip(None if skip is None else _channels_last(skip), out),
            self.activation,
            0.25 if self.pool == "max+mean" else 0.0,  # the weight of the four pooled outputs' sum
            out,
            recycled(len(self.rows), self.points, len(self.columns)),
            self.rows,
            self.columns,
            recycled(len(self.rows), self.points, self.filters.shape[1] * WIDE_LANES),
            recycled(40, LANES),  # room for one tile's 4×4 outputs and 4×6 half-transformed values
        )
        return _channels_first(out)


def _winograd_filters(weight: Tensor) -> np.ndarray:
    """The transformed filters, as a packed matrix for each of a tile's 36 points.

    They are computed at the precision of `weight`.
    """
    transform = torch.from_numpy(np.kron(winograd.FILTER_TRANSFORM, winograd.FILTER_TRANSFORM))
    points = torch.einsum("pt,oit->pio", transform.to(weight.dtype), weight.flatten(2))
    return _pack(points.mT)


class CpuMfmConv(TiledConv):
    """Computes what LightCNN's `MfmConv` does."""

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


class Linear(nn.Module):
    """A linear layer with its residual sum and activation. Outputs are a multiple of `LANES`."""

    def __init__(self, weight: Tensor, bias: Tensor, activation: int) -> None:
        super().__init__()
        self.inputs = weight.shape[1]
        self.panels = _pack(weight)
        self.bias = bias.detach().numpy()
        self.activation = activation

    def forward(self, x: Tensor, skip: Tensor | None = None) -> Tensor:
        _check_inputs(x.shape[-1], self.inputs)
        out = recycled(*x.shape[:-1], len(self.bias))
        rows = _offsets((math.prod(x.shape[:-1]), self.inputs))
        self.project(x, rows, _offsets((self.inputs, 1)), skip, out)
        return torch.from_numpy(out)

    def project(
        self, x: Tensor, rows: np.ndarray, columns: np.ndarray, skip: Tensor | None, out: np.ndarray
    ) -> None:
        matmul.project(
            x.contiguous().numpy().reshape(1, 1, -1),
            rows,
            columns,
            self.panels,
            self.bias,
            _flat_skip(skip, out),
            self.activation,
            out.reshape(-1),
            recycled(ROWS, WIDE_LANES),
        )


class DirectConv(nn.Module):
    """Any convolution without groups, as a linear layer on each patch."""

    def __init__(self, weight: Tensor, bias: Tensor, activation: int, window: Window) -> None:
        super().__init__()
        self.inputs = weight.shape[1]
        self.window = window
        self.overwrites_skip = False
        """Saves a trip to memory where nothing else will read the residual sum's other input."""
        self.linear = Linear(weight.permute(0, 2, 3, 1).flatten(1), bias, activation)

    def forward(self, x: Tensor, skip: Tensor | None = None) -> Tensor:
        _check_inputs(x.shape[1], self.inputs)
        size, stride, padding, dilation = self.window
        down, across = _output_size(x, self.window)
        padded = _padded(_channels_last(x), padding)
        images, height, width, pixel = padded.shape
        line = width * pixel
        rows = _offsets(
            (images, height * line), (down, stride[0] * line), (across, stride[1] * pixel)
        )
        columns = _offsets(
            (size[0], dilation[0] * line), (size[1], dilation[1] * pixel), (pixel, 1)
        )
        skip = None if skip is None else _channels_last(skip)
        shape = (images, down, across, len(self.linear.bias))
        if self.overwrites_skip and skip is not None and skip.shape == shape:
            out = skip.numpy()
        else:
            out = recycled(*shape)
        self.linear.project(padded, rows, columns, skip, out)
        return _channels_first(out)


def max_pool(x: Tensor, size: int, stride: int, padding: int) -> Tensor:
    """PyTorch's own also works out where each maximum was, which takes several times as long."""
    if x.shape[1] % LANES:
        return functional.max_pool2d(x, size, stride, padding)
    window = Window((size, size), (stride, stride), (padding, padding), dilation=(1, 1))
    out = recycled(len(x), *_output_size(x, window), x.shape[1])
    _max_pool(_channels_last(x).numpy(), size, stride, padding, out)
    return _channels_first(out)


@kernel
def _max_pool(x: np.ndarray, size: int, stride: int, padding: int, out: np.ndarray) -> None:
    """Both arrays are (image, row, column, channel)."""
    images, height, width, channels = x.shape
    to = 0
    for image in range(images):
        for top in range(-padding, out.shape[1] * stride - padding, stride):
            for left in range(-padding, out.shape[2] * stride - padding, stride):
                for lane in range(0, channels, LANES):
                    peak = splat(-np.inf)
                    nan_or_zero = splat(0)  # `maximum` alone could lose a NaN
                    for row in range(max(top, 0), min(top + size, height)):
                        for column in range(max(left, 0), min(left + size, width)):
                            at = ((image * height + row) * width + column) * channels + lane
                            value = load(x, at)
                            peak = maximum(peak, value)
                            nan_or_zero = nan_or_zero + 0.0 * value
                    store(out, to, peak + nan_or_zero)
                    to += LANES


def attention(queries: Tensor, keys: Tensor, values: Tensor, scale: float | None) -> Tensor:
    """PyTorch's `scaled_dot_product_attention`, without a mask."""
    inputs = (queries, keys, values)
    same_shape = queries.ndim == 4 and queries.shape == keys.shape == values.shape
    if not same_shape or queries.shape[3] % LANES or any(x.stride(3) != 1 for x in inputs):
        return functional.scaled_dot_product_attention(*inputs, scale=scale)
    images, heads, tokens, width = queries.shape
    panels = math.ceil(width / WIDE_LANES)
    out = recycled(images, tokens, heads, width)  # the order in which the next layer reads it
    attend(
        *(x.numpy() for x in inputs),
        width**-0.5 if scale is None else float(scale),
        out,
        _zeros(3, panels, tokens, WIDE_LANES),
        _offsets((tokens, WIDE_LANES)),
        _offsets((panels, tokens * WIDE_LANES), (WIDE_LANES, 1))[:width],
        _offsets((WIDE_LANES, 1)),
        _zeros(1, width, WIDE_LANES),
        recycled(1, tokens + ROWS, WIDE_LANES),
        recycled(1, WIDE_LANES + ROWS, panels * WIDE_LANES),
        recycled(WIDE_LANES),
    )
    return torch.from_numpy(out).transpose(1, 2)


def _pack(weights: Tensor) -> np.ndarray:
    """From (..., output, input) to (..., panel, input, output). Zeros fill up the last panel."""
    *leading, outputs, inputs = weights.shape
    panels = aligned(*leading, math.ceil(outputs / WIDE_LANES), inputs, WIDE_LANES)
    targets = torch.from_numpy(panels).unbind(-3)
    for target, source in zip(targets, weights.mT.split(WIDE_LANES, dim=-1), strict=True):
        filled = source.shape[-1]
        target[..., :filled] = source
        target[..., filled:] = 0
    return panels


@functools.lru_cache(maxsize=128)
def _offsets(*axes: Pair) -> np.ndarray:
    """The flat index of each point of a grid, whose axes are given as (length, step)."""
    offsets = np.zeros(1, np.int64)
    for length, step in axes:
        offsets = np.add.outer(offsets, step * np.arange(length)).ravel()
    return offsets


def _output_size(x: Tensor, window: Window) -> list[int]:
    lengths = []
    for length, size, stride, padding, dilation in zip(x.shape[2:], *window, strict=True):
        span = dilation * (size - 1) + 1
        lengths.append((length + 2 * padding - span) // stride + 1)
    return lengths


def _padded(x: Tensor, padding: Pair) -> Tensor:
    """(image, row, column, channel) with a border of zeros."""
    if padding == (0, 0):
        return x
    top, left = padding
    images, height, width, channels = x.shape
    padded = recycled(images, height + 2 * top, width + 2 * left, channels)
    padded[:, :top] = padded[:, top + height :] = 0
    padded[:, :, :left] = padded[:, :, left + width :] = 0
    padded[:, top : top + height, left : left + width] = x.numpy()
    return torch.from_numpy(padded)


def _check_inputs(given: int, expected: int) -> None:
    if given != expected:
        raise ValueError(f"The layer takes {expected} channels, not {given}.")


def _flat_skip(skip: Tensor | None, out: np.ndarray) -> np.ndarray:
    if skip is None:
        return _NO_SKIP
    return skip.expand(out.shape).contiguous().numpy().reshape(-1)


def _zeros(*shape: int) -> np.ndarray:
    """For lanes that are multiplied but never used. Subnormal leftovers would be slow there."""
    array = recycled(*shape)
    array.fill(0)
    return array


def _channels_last(x: Tensor) -> Tensor:
    return x.permute(0, 2, 3, 1).contiguous()


def _channels_first(x: np.ndarray) -> Tensor:
    return torch.from_numpy(x).permute(0, 3, 1, 2)


class _Spare(threading.local):
    def __init__(self) -> None:
        self.blocks: list[np.ndarray] = []


_spare = _Spare()


def aligned(*shape: int) -> np.ndarray:
    """A new float32 array that starts on a cache line, which NumPy's own need not."""
    size = 4 * math.prod(shape)
    memory = np.empty(size + _CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % _CACHE_LINE
    return memory[start : start + size].view(np.float32).reshape(shape)


def recycled(*shape: int) -> np.ndarray:
    """An array whose memory serves this thread again once no view or tensor refers to it.

    A fresh array of megabytes comes straight from the operating system, which clears it page by
    page. That takes about as long as the layer that fills it.
    """
    size = math.prod(shape)
    block = _take_block(size)
    # Through a memoryview, NumPy makes this array, and not the block, the base of every view.
    array = np.frombuffer(block.data, np.float32, size)
    weakref.finalize(array, _spare.blocks.append, block)
    return array.reshape(shape)


def _take_block(size: int) -> np.ndarray:
    """The block of a fitting size that was used last, as it is the likeliest to be in the cache."""
    blocks = _spare.blocks
    for index in reversed(range(len(blocks))):
        if size <= len(blocks[index]) <= 4 * size:
            return blocks.pop(index)
    return aligned(size)
