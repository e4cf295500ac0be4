"""The CPU kernels besides Winograd's: direct products and max pooling.

`at` and `to` are flat indices to read from and write to.
"""

import numpy as np

from aadcache.extraction.backbones.epilogue import finish
from aadcache.extraction.backbones.kernel_cache import cached_outside_the_install
from aadcache.extraction.backbones.matmul import ROWS, multiply_rows
from aadcache.extraction.backbones.simd import (
    LANES,
    WIDE_LANES,
    helper,
    kernel,
    load,
    maximum,
    prefetch,
    splat,
    store,
)

_BLOCK_ROWS = 96


@helper
def _prefetch_outputs(out: np.ndarray, corner: int, step: int) -> None:
    for row in range(ROWS):
        for lane in range(0, WIDE_LANES, LANES):
            prefetch(out, corner + row * step + lane)


@helper
def _prefetch_inputs(x: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> None:
    for row in range(len(rows)):
        for column in range(0, len(columns), LANES):
            prefetch(x, rows[row] + columns[column])


@cached_outside_the_install
@kernel
def project(
    x: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    panels: np.ndarray,
    bias: np.ndarray,
    skip: np.ndarray,
    activation: int,
    out: np.ndarray,
    work: np.ndarray,
) -> None:
    """A linear layer or a convolution, in blocks of rows that stay in the processor's cache.

    `rows` has the offset in `x` of each patch, and `columns` that of each input within a patch.
    `work` holds `ROWS` wide vectors.
    """
    outputs = len(bias)
    share = (len(columns) - 1) // len(panels) + 1  # of the next block, fetched with each panel
    for top in range(0, len(rows), _BLOCK_ROWS):
        block = rows[top : top + _BLOCK_ROWS]
        for panel in range(len(panels)):
            left = panel * WIDE_LANES
            for row in range(0, len(block), ROWS):
                corner = (top + row) * outputs + left
                _prefetch_outputs(out, corner, outputs)
                if len(skip):
                    _prefetch_outputs(skip, corner, outputs)
                next_rows = rows[top + _BLOCK_ROWS + row : top + _BLOCK_ROWS + row + ROWS]
                _prefetch_inputs(x, next_rows, columns[panel * share : (panel + 1) * share])
                multiply_rows(
                    x, 0, block, row, columns, panels, panel, outputs, work, 0, WIDE_LANES
                )
                for lane in range(0, min(WIDE_LANES, outputs - left), LANES):
                    offset = load(bias, left + lane)
                    for i in range(min(ROWS, len(block) - row)):
                        value = load(work, i * WIDE_LANES + lane) + offset
                        finish(value, skip, activation, out, corner + i * outputs + lane)


@cached_outside_the_install
@kernel
def max_pool(x: np.ndarray, size: int, stride: int, padding: int, out: np.ndarray) -> None:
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
