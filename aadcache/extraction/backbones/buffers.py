"""Memory for the CPU kernels, used again from batch to batch.

A fresh array of megabytes comes straight from the operating system, which clears it page by page.
That takes about as long as the layer that fills it.
"""

import math
import threading
import weakref

import numpy as np

_CACHE_LINE = 64  # bytes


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
    """An array whose memory serves this thread again once no view or tensor refers to it."""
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
