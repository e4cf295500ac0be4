"""The CPU kernel for scaled dot-product attention.

Queries are taken a panel at a time, and each is a column of the scores. So the scores stay in the
processor's cache, and the softmax needs no sums across the lanes of a vector. With AVX-512, a
ViT runs a tenth faster with it than with PyTorch's attention.
"""

import numpy as np

from aadcache.extraction.kernels.matmul import exp, multiply
from aadcache.extraction.kernels.simd import (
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

_TOKENS_AHEAD = 8


@helper
def _pack(head: np.ndarray, panels: np.ndarray) -> None:
    """Copy (token, channel) to (panel, token, channel), as weights are packed."""
    tokens, width = head.shape
    step = head.strides[0] // head.itemsize
    for token in range(tokens):
        for channel in range(0, width, LANES):
            prefetch(head, (token + _TOKENS_AHEAD) * step + channel)
            panel, lane = divmod(channel, WIDE_LANES)
            to = (panel * tokens + token) * WIDE_LANES + lane
            store(panels, to, load(head, token * step + channel))


@helper
def _transpose(packed: np.ndarray, first: int, count: int, width: int, panel: np.ndarray) -> None:
    """Make `count` packed queries, from number `first` on, the columns of `panel`."""
    for channel in range(width):
        source, lane = divmod(channel, WIDE_LANES)
        for query in range(count):
            panel[0, channel, query] = packed[source, first + query, lane]


@helper
def _exponentiate(
    scores: np.ndarray, keys: int, count: int, scale: float, totals: np.ndarray
) -> None:
    """The softmax down `count` columns of `scores`, but for the division by `totals`."""
    for lane in range(0, count, LANES):
        peak = splat(-np.inf)
        for key in range(keys):
            peak = maximum(peak, scale * load(scores, key * WIDE_LANES + lane))
        total = splat(0)
        for key in range(keys):
            weight = exp(scale * load(scores, key * WIDE_LANES + lane) - peak)
            store(scores, key * WIDE_LANES + lane, weight)
            total = total + weight
        store(totals, lane, total)


@kernel
def attend(
    queries: np.ndarray,
    keys: np.ndarray,
    values: np.ndarray,
    scale: float,
    out: np.ndarray,
    packed: np.ndarray,
    tokens: np.ndarray,
    channels: np.ndarray,
    lanes: np.ndarray,
    panel: np.ndarray,
    scores: np.ndarray,
    sums: np.ndarray,
    totals: np.ndarray,
) -> None:
    """From three of (image, head, token, channel) to (image, token, head, channel).

    `packed` has room for one head of all three. `tokens` and `channels` are offsets within one of
    those, and `lanes` counts up to `WIDE_LANES`. The other arrays serve one panel of queries.
    """
    images, heads, length, width = queries.shape
    step = sums.shape[2]
    start = np.int64(0)  # with a literal, numba would compile `multiply` once more
    for image in range(images):
        for head in range(heads):
            _pack(queries[image, head], packed[0])
            _pack(keys[image, head], packed[1])
            _pack(values[image, head], packed[2])
            for first in range(0, length, WIDE_LANES):
                count = min(WIDE_LANES, length - first)
                _transpose(packed[0], first, count, width, panel)
                multiply(
                    packed[1], start, tokens, channels, panel, count, scores, start, len(lanes)
                )
                _exponentiate(scores, length, count, scale, totals)
                multiply(scores, start, lanes[:count], tokens, packed[2], width, sums, start, step)
                for query in range(count):
                    share = 1 / totals[query]
                    to = ((image * length + first + query) * heads + head) * width
                    for lane in range(0, width, LANES):
                        store(out, to + lane, share * load(sums, query * step + lane))
