"""The matrix product at the heart of every CPU kernel.

The right matrix is packed once, ahead, into panels of `WIDE_LANES` columns. BLAS packs it anew in
every call, which costs a sixth of the time at these sizes. The left matrix is read where it lies,
through two tables of offsets, so a convolution needs no copy of its patches.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from aadcache.extraction.backbones.buffers import aligned
from aadcache.extraction.backbones.simd import (
    NARROW_LANES,
    WIDE_LANES,
    helper,
    kernel,
    load_like,
    load_number,
    prefetch,
    splat_narrow,
    splat_wide,
    store_all,
)

ROWS = 6
"""Rows of a product that are computed at once: they fill AVX2's registers."""


def pack(weights: Tensor) -> np.ndarray:
    """From (..., output, input) to (..., panel, input, output). Zeros fill up the last panel."""
    *leading, outputs, inputs = weights.shape
    panels = aligned(*leading, math.ceil(outputs / WIDE_LANES), inputs, WIDE_LANES)
    targets = torch.from_numpy(panels).unbind(-3)
    for target, source in zip(targets, weights.mT.split(WIDE_LANES, dim=-1), strict=True):
        filled = source.shape[-1]
        target[..., :filled] = source
        target[..., filled:] = 0
    return panels


@helper
def _sum_products(
    x: np.ndarray,
    at: int,
    rows: np.ndarray,
    row: int,
    columns: np.ndarray,
    panels: np.ndarray,
    panel: int,
    zero: Any,
) -> Any:
    """`ROWS` rows of the product with one panel. Past the end of `rows`, the last is repeated."""
    last = len(rows) - 1
    at_a, at_b = at + rows[row], at + rows[min(row + 1, last)]
    at_c, at_d = at + rows[min(row + 2, last)], at + rows[min(row + 3, last)]
    at_e, at_f = at + rows[min(row + 4, last)], at + rows[min(row + 5, last)]
    start = panel * len(columns) * WIDE_LANES
    # The next panel is fetched from memory at an even pace, a share with each group of rows.
    pace = (WIDE_LANES - 1) // (last // ROWS + 1) + 1
    ahead = start + len(columns) * (WIDE_LANES + row // ROWS * pace)
    a = b = c = d = e = f = zero  # separate variables stay in registers
    for j in range(len(columns)):
        prefetch(panels, ahead + j * pace)
        column = columns[j]
        weights = load_like(panels, start + j * WIDE_LANES, zero)
        a = a + load_number(x, at_a + column) * weights
        b = b + load_number(x, at_b + column) * weights
        c = c + load_number(x, at_c + column) * weights
        d = d + load_number(x, at_d + column) * weights
        e = e + load_number(x, at_e + column) * weights
        f = f + load_number(x, at_f + column) * weights
    return a, b, c, d, e, f


@helper
def multiply_rows(
    x: np.ndarray,
    at: int,
    rows: np.ndarray,
    row: int,
    columns: np.ndarray,
    panels: np.ndarray,
    panel: int,
    outputs: int,
    products: np.ndarray,
    to: int,
    step: int,
) -> None:
    """One step of `multiply`: `ROWS` rows from `row` on, with one panel."""
    if NARROW_LANES < WIDE_LANES and outputs - panel * WIDE_LANES <= NARROW_LANES:
        narrow = _sum_products(x, at, rows, row, columns, panels, panel, splat_narrow(0))
        store_all(products, to, step, narrow)
    else:
        wide = _sum_products(x, at, rows, row, columns, panels, panel, splat_wide(0))
        store_all(products, to, step, wide)


@kernel
def multiply(
    x: np.ndarray,
    at: int,
    rows: np.ndarray,
    columns: np.ndarray,
    panels: np.ndarray,
    outputs: int,
    products: np.ndarray,
    to: int,
    step: int,
) -> None:
    """Multiply the matrix whose entry (i, j) is `x.flat[at + rows[i] + columns[j]]` by `panels`.

    Row i of the result starts at `products.flat[to + i * step]`. It has `outputs` columns, but
    there must be room for whole panels and for a multiple of `ROWS` rows.
    A row's result does not depend on the other rows, to the last bit.
    """
    for panel in range(len(panels)):
        for row in range(0, len(rows), ROWS):
            corner = to + row * step + panel * WIDE_LANES
            multiply_rows(x, at, rows, row, columns, panels, panel, outputs, products, corner, step)
