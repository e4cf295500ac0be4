"""Decoding batches of images on all cores, ahead of the device that takes them."""

import multiprocessing
import sys
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from aadcache.images.loader import Batch, Item, Loader
from aadcache.workers import prefetch

_MIN_BATCHES_FOR_PROCESSES = 4


def decoded_batches(
    batches: Sequence[Sequence[Item]], loader: Loader, cores: int, device: torch.device
) -> Iterator[Batch]:
    """Decode in forked processes where possible, since they are faster than threads.

    A joblib or Dask worker cannot start processes, and spawned ones would run the user's
    script again.
    """
    decoded = _DecodedBatches(batches, loader)
    can_fork = sys.platform == "linux" and not multiprocessing.parent_process()
    if cores == 1 or len(batches) < _MIN_BATCHES_FOR_PROCESSES or not can_fork:
        return prefetch(decoded.__getitem__, range(len(batches)), cores)
    with warnings.catch_warnings(action="ignore"):  # about forking; the children only decode
        return iter(
            torch.utils.data.DataLoader(
                decoded,
                batch_size=None,
                collate_fn=_unchanged,
                multiprocessing_context="fork",
                num_workers=min(cores * 3 // 4, len(batches)),  # the rest launch and write
                pin_memory=device.type == "cuda",
            )
        )


class _DecodedBatches(torch.utils.data.Dataset[Batch]):
    def __init__(self, batches: Sequence[Sequence[Item]], loader: Loader) -> None:
        self.batches = batches
        self.loader = loader

    def __len__(self) -> int:
        return len(self.batches)

    def __getitem__(self, index: int) -> Batch:
        batch = self.loader(self.batches[index])
        return batch._replace(pixels=torch.from_numpy(batch.pixels))


def _unchanged(batch: Any) -> Any:
    return batch
