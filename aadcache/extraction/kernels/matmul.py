"""The matrix product at the heart of every CPU kernel, and the sum and activation after it.

The right matrix is packed once, ahead, into panels of `WIDE_LANES` columns. BLAS packs it anew in
every call, which costs a sixth of the time at these sizes. The left matrix is read where it lies,
through two tables of offsets, so a convolution needs no copy of its patches.

`at` and `to` are flat indices to read from and write to.
"""

from typing import Any

import numpy as np

from aadcache.extraction.kernels.simd import (
    LANES,
    NARROW_LANES,
    WIDE_LANES,
    helper,
    kernel,
    load,
    load_like,
    load_number,
    low_bits_as_exponent,
    maximum,
    minimum,
    prefetch,
    splat_narrow,
    splat_wide,
    store,
    store_all,
)

ROWS = 6
"""Rows of a product that are computed at once: they fill AVX2's registers."""

IDENTITY, RELU, GELU, SILU, MAX_FEATURE_MAP = range(5)
"""The activations. The last joins two channels, so `winograd` applies it itself, before the sum."""

# Floats of this size have no fraction, so adding it rounds. 127 is the bias of a float's exponent.
_ROUNDER = 1.5 * 2**23 + 127
_LOG_2 = float(np.log(2))

_BLOCK_ROWS = 96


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
def _multiply_rows(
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
            _multiply_rows(
                x, at, rows, row, columns, panels, panel, outputs, products, corner, step
            )


@helper
def exp(x: Any) -> Any:
    """Good to about 2e-7. `x` is kept within ±60, so that nothing overflows or turns subnormal."""
    x = minimum(60.0, maximum(-60.0, x))
    rounded = x * (1 / _LOG_2) + _ROUNDER
    rest = x - (rounded - _ROUNDER) * _LOG_2
    series = 1 / 24 + rest * (1 / 120 + rest * (1 / 720))
    series = 1.0 + rest * (1.0 + rest * (1 / 2 + rest * (1 / 6 + rest * series)))
    return series * low_bits_as_exponent(rounded)


@helper
def _gelu(x: Any) -> Any:
    """With the normal distribution's tail from Abramowitz and Stegun, 26.2.17: good to 1e-7."""
    size = maximum(0.0 - x, x)
    t = 1.0 / (1.0 + 0.2316419 * size)
    series = 1.781477937 + t * (-1.821255978 + t * 1.330274429)
    series = t * (0.319381530 + t * (-0.356563782 + t * series))
    density = 0.3989422804 * exp(-0.5 * x * x)
    return maximum(0.0, x) - size * density * series


@helper
def finish(value: Any, skip: np.ndarray, activation: int, out: np.ndarray, to: int) -> None:
    """Add `skip` unless it is empty, apply the activation, and write to a flat index of `out`."""
    if len(skip):
        value = value + load(skip, to)
    if activation == RELU:
        value = maximum(0.0, value)
    elif activation == GELU:
        value = _gelu(value)
    elif activation == SILU:
        value = value / (1.0 + exp(0.0 - value))
    store(out, to, value)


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
                _multiply_rows(
                    x, 0, block, row, columns, panels, panel, outputs, work, 0, WIDE_LANES
                )
                for lane in range(0, min(WIDE_LANES, outputs - left), LANES):
                    offset = load(bias, left + lane)
                    for i in range(min(ROWS, len(block) - row)):
                        value = load(work, i * WIDE_LANES + lane) + offset
                        finish(value, skip, activation, out, corner + i * outputs + lane)
