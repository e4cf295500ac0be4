"""Convolution by Winograd's F(4×4, 3×3) as in Lavin and Gray, *Fast Algorithms for
Convolutional Neural Networks*, 2016, which needs a quarter of the direct multiplications.

Images are (image, row, column, channel). A tile is 6×6 inputs that give 4×4 outputs, and its
transform is (tile, 36, channel). LightCNN's other filters take the same route without the
transforms, as (tile, 16, patch).

The letters `a` to `f` are the six vectors of one row or column of a tile. They are separate
variables so that they stay in registers. `at` and `to` are flat indices to read from and write to.
"""

from typing import Any

import numpy as np

from aadcache.extraction.kernels.matmul import MAX_FEATURE_MAP, finish, multiply
from aadcache.extraction.kernels.simd import (
    LANES,
    helper,
    kernel,
    load,
    maximum,
    prefetch,
    splat,
    store,
    store_all,
)

# The paper's matrix G.
FILTER_TRANSFORM = (
    np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
)


@helper
def _input_transform(a: Any, b: Any, c: Any, d: Any, e: Any, f: Any) -> Any:
    """Multiply six values by the paper's matrix Bᵀ."""
    p, q, r, s = e - 4 * c, d - 4 * b, e - c, 2 * (d - b)
    # Given 4a - 5c, the compiler could fuse either product with the sum, and they round
    # differently. These forms leave it no such choice, so the features keep their last bits.
    first = 4 * a - (4 * c + c) + e
    last = (b + b) + (b + b) - 5 * d + f
    return first, p + q, p - q, r + s, r - s, last


@helper
def _output_transform(a: Any, b: Any, c: Any, d: Any, e: Any, f: Any) -> Any:
    """Multiply six values by the paper's matrix Aᵀ, which leaves four."""
    p, q, r, s = b + c, b - c, d + e, d - e
    return a + p + r, q + 2 * s, p + 4 * r, q + 8 * s + f


@helper
def _load6(array: np.ndarray, at: int, step: int) -> Any:
    a, b, c = load(array, at), load(array, at + step), load(array, at + 2 * step)
    at += 3 * step
    return a, b, c, load(array, at), load(array, at + step), load(array, at + 2 * step)


@helper
def _locate(x: np.ndarray, tile: int) -> tuple[int, int, int]:
    """The image of a tile, and the row and column of its first output."""
    down, across = (x.shape[1] + 3) // 4, (x.shape[2] + 3) // 4
    image, place = divmod(tile, down * across)
    return image, place // across * 4, place % across * 4


@helper
def _to_tiles(x: np.ndarray, first: int, tiles: np.ndarray, work: np.ndarray) -> None:
    """Fill `tiles` with the transforms of the tiles of `x` from number `first` on."""
    height, width, channels = x.shape[1:]
    step = width * channels
    for tile in range(len(tiles)):
        image, top, left = _locate(x, first + tile)
        top, left = top - 1, left - 1
        corner = ((image * height + top) * width + left) * channels
        for lane in range(0, channels, LANES):
            for j in range(6):
                at, zero = corner + j * channels + lane, splat(0)
                a = b = c = d = e = f = zero
                for i in range(4):  # the next tile's new inputs
                    prefetch(x, corner + j * step + (6 + i) * channels + lane)
                if 0 <= left + j < width:  # what lies outside the image is padding
                    a = load(x, at) if top >= 0 else zero
                    b = load(x, at + step)
                    c = load(x, at + 2 * step) if top + 2 < height else zero
                    d = load(x, at + 3 * step) if top + 3 < height else zero
                    e = load(x, at + 4 * step) if top + 4 < height else zero
                    f = load(x, at + 5 * step) if top + 5 < height else zero
                store_all(work, j * LANES, 6 * LANES, _input_transform(a, b, c, d, e, f))
            for i in range(6):
                row = _input_transform(*_load6(work, i * 6 * LANES, LANES))
                store_all(tiles, (tile * 36 + i * 6) * channels + lane, channels, row)


@helper
def _write_pooled(work: np.ndarray, out: np.ndarray, at: int, mean: float) -> None:
    """Pool the 4×4 vectors in `work` to 2×2, and write those to `out`."""
    width, channels = out.shape[2:]
    for i in range(2):
        for j in range(2):
            k = (8 * i + 2 * j) * LANES
            a, b = load(work, k), load(work, k + LANES)
            c, d = load(work, k + 4 * LANES), load(work, k + 5 * LANES)
            value = maximum(maximum(a, b), maximum(c, d)) + mean * (a + b + c + d)
            store(out, at + (i * width + j) * channels, value)


@helper
def _to_patches(x: np.ndarray, first: int, tiles: np.ndarray, size: int) -> None:
    """Fill `tiles` with the inputs that each of a tile's 16 outputs sees."""
    side, channels = x.shape[1], x.shape[3]
    for tile in range(len(tiles)):
        image, first_row, first_column = _locate(x, first + tile)
        for k in range(16):
            top, left = first_row + k // 4, first_column + k % 4
            if size == 1:
                at = ((image * side + top) * side + left) * channels
                for lane in range(0, channels, LANES):
                    store(tiles, (tile * 16 + k) * channels + lane, load(x, at + lane))
                continue
            for i in range(size):  # only the stem comes here, and it has one channel
                for j in range(size):
                    row, column = top + i - size // 2, left + j - size // 2
                    inside = 0 <= row < side and 0 <= column < side
                    tiles[tile, k, i * size + j] = x[image, row, column, 0] if inside else 0


@helper
def _from_products(
    products: np.ndarray, tile: int, lane: int, halves: int, bias: np.ndarray, work: np.ndarray
) -> None:
    """Leave a tile's 4×4 outputs in `work`, after the inverse transform and the bias.

    With two `halves` of the channels, the greater of the two is left.
    """
    points, outputs = products.shape[1:]
    for half in range(halves):
        channel = half * len(bias) // 2 + lane
        at = tile * points * outputs + channel
        if points == 36:
            for j in range(6):
                line = _output_transform(*_load6(products, at + j * outputs, 6 * outputs))
                store_all(work, (16 + j) * LANES, 6 * LANES, line)
        offset = load(bias, channel)
        for i in range(4):
            if points == 36:
                line = _output_transform(*_load6(work, (16 + 6 * i) * LANES, LANES))
            else:
                k = at + 4 * i * outputs
                a, b = load(products, k), load(products, k + outputs)
                line = a, b, load(products, k + 2 * outputs), load(products, k + 3 * outputs)
            for j in range(4):
                k, value = (4 * i + j) * LANES, line[j] + offset
                store(work, k, maximum(value, load(work, k)) if half else value)


@kernel
def convolve(
    x: np.ndarray,
    filters: np.ndarray,
    bias: np.ndarray,
    size: int,
    skip: np.ndarray,
    activation: int,
    mean: float,
    out: np.ndarray,
    tiles: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    products: np.ndarray,
    work: np.ndarray,
) -> None:
    """One whole layer, as many tiles at a time as the scratch arrays hold.

    `filters` has a packed matrix for each point, or one for all. If `out` is half as wide as `x`,
    it gets the maximum of four outputs plus `mean` times their sum. `rows` and `columns` address
    one point of `tiles`, as `multiply` wants them. `work` holds 40 vectors.
    """
    height, width, channels = out.shape[1:]
    points, inputs = tiles.shape[1:]
    outputs = products.shape[2]
    step = points * outputs
    halves = 2 if activation == MAX_FEATURE_MAP else 1
    total = len(x) * ((x.shape[1] + 3) // 4) * ((x.shape[2] + 3) // 4)
    for first in range(0, total, len(tiles)):
        count = min(len(tiles), total - first)
        if size == 3:
            _to_tiles(x, first, tiles[:count], work)
        else:
            _to_patches(x, first, tiles[:count], size)
        for k in range(points):
            matrix = filters[k % len(filters)]
            at, to = k * inputs, k * outputs
            multiply(tiles, at, rows[:count], columns, matrix, len(bias), products, to, step)
        for tile in range(count):
            image, top, left = _locate(x, first + tile)
            for lane in range(0, channels, LANES):
                _from_products(products, tile, lane, halves, bias, work)
                if width < x.shape[2]:
                    to = ((image * height + top // 2) * width + left // 2) * channels + lane
                    _write_pooled(work, out, to, mean)
                    continue
                for i in range(min(4, height - top)):
                    for j in range(min(4, width - left)):
                        to = ((image * height + top + i) * width + left + j) * channels + lane
                        prefetch(out, to + 4 * channels)  # for the next tile
                        if len(skip):
                            prefetch(skip, to + 4 * channels)
                        finish(load(work, (4 * i + j) * LANES), skip, activation, out, to)
