"""The CPU kernels: Winograd's F(4×4, 3×3) as in Lavin and Gray, *Fast Algorithms for
Convolutional Neural Networks*, 2016, which needs a quarter of the direct multiplications.

Images are (image, row, column, channel). A tile is 6×6 inputs that give 4×4 outputs, and its
transform is (tile, 36, channel). Filters of other sizes take the same route without the
transforms, as (tile, 16, patch).

The letters `a` to `f` are the six vectors of one row or column of a tile. They are separate
variables so that they stay in registers. `at` and `to` are flat indices to read from and write to.
"""

from typing import Any

import numpy as np
from numba import njit

from aadcache.extraction.backbones.kernel_cache import cached_outside_the_install
from aadcache.extraction.backbones.simd import LANES, load, maximum, prefetch, splat, store

# The paper's matrix G.
FILTER_TRANSFORM = (
    np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
)
_ROWS = 6  # rows of a product that are computed at once: they fill AVX2's registers

# Without reference counting (`_nrt`), passing an array to a helper costs nothing.
_kernel = njit(nogil=True, error_model="numpy", _nrt=False)
_helper = njit(forceinline=True, error_model="numpy", _nrt=False)


@_helper
def _input_transform(a: Any, b: Any, c: Any, d: Any, e: Any, f: Any) -> Any:
    """Multiply six values by the paper's matrix Bᵀ."""
    p, q, r, s = e - 4 * c, d - 4 * b, e - c, 2 * (d - b)
    return 4 * a - 5 * c + e, p + q, p - q, r + s, r - s, 4 * b - 5 * d + f


@_helper
def _output_transform(a: Any, b: Any, c: Any, d: Any, e: Any, f: Any) -> Any:
    """Multiply six values by the paper's matrix Aᵀ, which leaves four."""
    p, q, r, s = b + c, b - c, d + e, d - e
    return a + p + r, q + 2 * s, p + 4 * r, q + 8 * s + f


@_helper
def _load6(array: np.ndarray, at: int, step: int) -> Any:
    a, b, c = load(array, at), load(array, at + step), load(array, at + 2 * step)
    at += 3 * step
    return a, b, c, load(array, at), load(array, at + step), load(array, at + 2 * step)


@_helper
def _store_all(array: np.ndarray, at: int, step: int, vectors: Any) -> None:
    for i in range(len(vectors)):
        store(array, at + i * step, vectors[i])


@_helper
def _to_tiles(x: np.ndarray, first: int, tiles: np.ndarray, work: np.ndarray) -> None:
    """Fill `tiles` with the transforms of the tiles of `x` from number `first` on."""
    side, channels = x.shape[1], x.shape[3]
    tiles_per_row = side // 4
    for tile in range(len(tiles)):
        image, place = divmod(first + tile, tiles_per_row * tiles_per_row)
        top, left = place // tiles_per_row * 4 - 1, place % tiles_per_row * 4 - 1
        corner = ((image * side + top) * side + left) * channels
        step = side * channels
        for lane in range(0, channels, LANES):
            for j in range(6):
                at, zero = corner + j * channels + lane, splat(0)
                a = b = c = d = e = f = zero
                if 0 <= left + j < side:  # only a tile's rim can lie in the padding
                    a = load(x, at) if top >= 0 else zero
                    b, c = load(x, at + step), load(x, at + 2 * step)
                    d, e = load(x, at + 3 * step), load(x, at + 4 * step)
                    f = load(x, at + 5 * step) if top + 5 < side else zero
                _store_all(work, j * LANES, 6 * LANES, _input_transform(a, b, c, d, e, f))
            for i in range(6):
                row = _input_transform(*_load6(work, i * 6 * LANES, LANES))
                _store_all(tiles, (tile * 36 + i * 6) * channels + lane, channels, row)


@_helper
def _write_tile(
    work: np.ndarray, out: np.ndarray, skip: np.ndarray, mean: float, at: int, pooled: bool
) -> None:
    """Write the 4×4 vectors in `work` to `out`: pooled, or added to `skip` if there is one."""
    side, channels = out.shape[1], out.shape[3]
    if pooled:
        for i in range(2):
            for j in range(2):
                k = (8 * i + 2 * j) * LANES
                a, b = load(work, k), load(work, k + LANES)
                c, d = load(work, k + 4 * LANES), load(work, k + 5 * LANES)
                value = maximum(maximum(a, b), maximum(c, d)) + mean * (a + b + c + d)
                store(out, at + (i * side + j) * channels, value)
    else:
        for i in range(4):
            for j in range(4):
                to, value = at + (i * side + j) * channels, load(work, (4 * i + j) * LANES)
                store(out, to, value + load(skip, to) if len(skip) else value)


@_helper
def _to_patches(x: np.ndarray, first: int, tiles: np.ndarray, size: int) -> None:
    """Fill `tiles` with the inputs that each of a tile's 16 outputs sees."""
    side, channels = x.shape[1], x.shape[3]
    tiles_per_row = side // 4
    for tile in range(len(tiles)):
        image, place = divmod(first + tile, tiles_per_row * tiles_per_row)
        for k in range(16):
            top, left = place // tiles_per_row * 4 + k // 4, place % tiles_per_row * 4 + k % 4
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


@_helper
def _multiply(tiles: np.ndarray, filters: np.ndarray, products: np.ndarray) -> None:
    """A matrix product for each point of the tile.

    The filters are packed once, ahead. BLAS packs them anew in every call, which costs a
    sixth of the time at these sizes.
    """
    count, points, inputs = tiles.shape
    panels, outputs = filters.shape[1], products.shape[2]
    lines = -(-inputs * _ROWS // count)  # divided and rounded up
    for k in range(points):
        for start in range(0, count, _ROWS):
            row = min(start, count - _ROWS)
            for panel in range(panels):
                at = (k % len(filters) * panels + panel) * inputs * LANES
                for line in range(lines):  # prefetch a share of the next point's filters
                    prefetch(
                        filters, at + (panels * inputs + start // _ROWS * lines + line) * LANES
                    )
                a = b = c = d = e = f = splat(0)
                for i in range(inputs):
                    weights = load(filters, at + i * LANES)
                    a, b = a + tiles[row, k, i] * weights, b + tiles[row + 1, k, i] * weights
                    c, d = c + tiles[row + 2, k, i] * weights, d + tiles[row + 3, k, i] * weights
                    e, f = e + tiles[row + 4, k, i] * weights, f + tiles[row + 5, k, i] * weights
                to = (row * points + k) * outputs + panel * LANES
                _store_all(products, to, points * outputs, (a, b, c, d, e, f))


@_helper
def _max_feature_map(products: np.ndarray, tile: int, lane: int, bias: Any, work: Any) -> None:
    """Leave a tile's 4×4 outputs in `work`, after the inverse transform, bias and maximum."""
    points, outputs = products.shape[1:]
    for half in range(2):
        at = tile * points * outputs + half * outputs // 2 + lane
        if points == 36:
            for j in range(6):
                line = _output_transform(*_load6(products, at + j * outputs, 6 * outputs))
                _store_all(work, (16 + j) * LANES, 6 * LANES, line)
        offset = load(bias, half * outputs // 2 + lane)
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


@cached_outside_the_install
@_kernel
def convolve(
    x: np.ndarray,
    filters: np.ndarray,
    bias: np.ndarray,
    size: int,
    skip: np.ndarray,
    mean: float,
    out: np.ndarray,
    tiles: np.ndarray,
    products: np.ndarray,
    work: np.ndarray,
) -> None:
    """One whole layer, as many tiles at a time as the scratch arrays hold.

    `filters` is (point, outputs / LANES, inputs, LANES). If `out` is half as wide as `x`, it gets
    the maximum of four outputs plus `mean` times their sum. `work` holds 40 vectors.
    """
    tiles_per_row, side, channels = x.shape[1] // 4, out.shape[1], out.shape[3]
    total, step = len(x) * tiles_per_row * tiles_per_row, side // tiles_per_row
    for first in range(0, total, len(tiles)):
        count = min(len(tiles), total - first)
        if size == 3:
            _to_tiles(x, first, tiles[:count], work)
        else:
            _to_patches(x, first, tiles[:count], size)
        _multiply(tiles[:count], filters, products)
        for tile in range(count):
            row, column = divmod(first + tile, tiles_per_row)
            corner = (row * side + column) * step * channels
            for lane in range(0, channels, LANES):
                _max_feature_map(products, tile, lane, bias, work)
                _write_tile(work, out, skip, mean, corner + lane, step == 2)
