"""Evening out the cells by logit adjustment (Menon et al., 2021), without drawing any row twice.

A network memorises a rare cell that is drawn again and again. Here every row is drawn equally
often, and a cell's rarity is added to the logits in training only. The offset then accounts for
the skew, so the network has no need to learn it.
"""

import numpy as np

from aadcache.protocol.sampling import cell_sizes, cell_weights
from aadcache.protocol.settings import Sampling

_MARGIN = 3.0
_LARGEST_MARGIN = 0.75


def logit_offsets(classes: np.ndarray, groups: np.ndarray, sampling: Sampling) -> np.ndarray:
    """(1 + group, class) offsets that stand in for the sampling. The first group is unknown.

    A cell that the sampling would draw ten times as often has its logit lowered by log(10). An
    empty cell's class is left alone.
    """
    sizes = cell_sizes(classes, groups + 1)
    offsets = np.zeros(sizes.shape)
    if sampling == "natural":
        return offsets.astype(np.float32)
    offsets[groups + 1, classes] = -np.log(cell_weights(classes, groups, sampling))
    offsets[1:] -= _margins(sizes[1:], sampling)

    # Only the differences within a group matter, so they are centred on its usual row.
    usual = (offsets * sizes).sum(axis=1) / sizes.sum(axis=1).clip(min=1)
    return np.where(sizes > 0, offsets - usual[:, None], 0).astype(np.float32)


def _margins(sizes: np.ndarray, sampling: Sampling) -> np.ndarray:
    """A further margin for small cells, whose own rows look better than new ones will.

    The idea is that of Cao et al. (2019). Here it shrinks as a mean's standard error does.
    """
    margins = np.minimum(_MARGIN / np.sqrt(sizes.clip(min=1)), _LARGEST_MARGIN)
    if sampling == "groups" and len(sizes):  # the classes must keep their real shares
        margins -= margins.min(axis=0)
    return margins
