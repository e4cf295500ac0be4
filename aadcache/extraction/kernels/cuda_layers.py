"""LightCNN's convolution layer for CUDA: cuDNN's convolution, then one Triton kernel for the rest.

As separate operations, the bias, maximum, sum and pooling move more bytes than the convolution.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor, nn
from torch.nn import functional

_BLOCK = 1024


# Max-feature-map at one pixel of the convolution's output `y`.
@triton.jit
def _greater(y, pixel, channel, first_bias, second_bias, mask, CHANNELS: tl.constexpr):  # type: ignore[no-untyped-def]
    at = y + pixel * (2 * CHANNELS) + channel
    first = tl.load(at, mask).to(tl.float32) + first_bias
    second = tl.load(at + CHANNELS, mask).to(tl.float32) + second_bias
    return tl.maximum(first, second, propagate_nan=tl.PropagateNan.ALL)


# Bias and max-feature-map, then either 2×2 pooling or the residual sum.
@triton.jit(do_not_specialize_on_alignment=["images"], do_not_specialize=["images"])
def _finish(  # type: ignore[no-untyped-def]
    y,
    bias,
    skip,
    out,
    images,
    CHANNELS: tl.constexpr,
    SIDE: tl.constexpr,
    POOL: tl.constexpr,
    MEAN: tl.constexpr,
    BLOCK: tl.constexpr,
):
    # Rows of 16 channels, so that the compiler can see that the loads are contiguous.
    row = tl.program_id(0) * (BLOCK // 16) + tl.arange(0, BLOCK // 16)[:, None]
    pixel, channel = row // (CHANNELS // 16), row % (CHANNELS // 16) * 16 + tl.arange(0, 16)[None]
    mask, at = pixel < images * SIDE * SIDE, pixel * CHANNELS + channel
    first, second = tl.load(bias + channel), tl.load(bias + CHANNELS + channel)
    if POOL:
        corner = pixel // SIDE * (4 * SIDE) + pixel % SIDE * 2
        a = _greater(y, corner, channel, first, second, mask, CHANNELS)
        b = _greater(y, corner + 1, channel, first, second, mask, CHANNELS)
        c = _greater(y, corner + 2 * SIDE, channel, first, second, mask, CHANNELS)
        d = _greater(y, corner + 2 * SIDE + 1, channel, first, second, mask, CHANNELS)
        value = tl.maximum(tl.maximum(a, b), tl.maximum(c, d)) + MEAN * (a + b + c + d)
    else:
        value = _greater(y, pixel, channel, first, second, mask, CHANNELS)
        if skip is not None:
            value += tl.load(skip + at, mask).to(tl.float32)
    tl.store(out + at, value, mask)


class CudaMfmConv(nn.Module):
    """Computes what `MfmConv` does, for up to 1,024 images at a time: offsets have 32 bits."""

    def __init__(self, conv: nn.Conv2d, pool: str | None) -> None:
        super().__init__()
        self.filter = conv
        self.pool = pool

    def forward(self, x: Tensor, skip: Tensor | None = None) -> Tensor:
        y = functional.conv2d(x, self.filter.weight, padding=self.filter.padding)
        y = y.contiguous(memory_format=torch.channels_last)
        channels, side = y.shape[1] // 2, y.shape[2] // (2 if self.pool else 1)
        out = y.new_empty(len(y), side, side, channels)
        _finish[(triton.cdiv(out.numel(), _BLOCK),)](
            y,
            self.filter.bias,
            skip,
            out,
            len(y),
            channels,
            side,
            bool(self.pool),
            0.25 if self.pool == "max+mean" else 0.0,
            _BLOCK,
        )
        return out.permute(0, 3, 1, 2)


def launch_once(device: torch.device) -> None:
    """Compile and run the kernel on a blank image. This raises whatever keeps Triton from it."""
    conv = nn.utils.skip_init(nn.Conv2d, 16, 32, 1, device=device)
    with torch.cuda.device(device), torch.inference_mode():
        CudaMfmConv(conv, pool=None)(torch.zeros(1, 16, 4, 4, device=device))
