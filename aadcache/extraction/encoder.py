"""Running a backbone over images, with decoding overlapped with the network.

Each batch becomes a *shard*: its features, and the reason for any image that is skipped.
"""

import multiprocessing
import sys
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from itertools import count
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils import convert_conv2d_weight_memory_format

from aadcache.devices import cuda_arithmetic, torch_threads
from aadcache.errors import AadcacheError
from aadcache.extraction.backbones import Backbone
from aadcache.images.loader import Batch, Item, Loader
from aadcache.progress import log
from aadcache.store.records import Precision
from aadcache.store.shards import Shard
from aadcache.workers import prefetch

NOT_FINITE = "the backbone gives NaN or infinity"
"""A reason for skipping an image."""

_HALF_DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}
_GPU_SHARD_PIXELS = 2**23
_CPU_BATCH = 6  # images in one forward pass
_SAVING_THREADS = 3
_MIN_BATCHES_FOR_PROCESSES = 4


class _Launched(NamedTuple):
    """A batch whose features may still be on their way back from the GPU."""

    batch: Batch
    features: dict[str, Tensor]
    arrived: torch.cuda.Event | None = None


def shard_size(device: str, backbone: Backbone) -> int:
    """How many images are decoded, computed and saved together: a few seconds' work."""
    if device.startswith("cuda"):
        return int(np.clip(_GPU_SHARD_PIXELS // backbone.preprocessing.size**2, 16, 512))
    return 64 if device == "mps" else 24


class Encoder:
    def __init__(
        self, backbone: Backbone, layers: Sequence[str], device: str, precision: Precision
    ) -> None:
        self.device = torch.device(device)
        self.layers = layers
        self.precision = precision
        # Channels-last is faster. But a user's module may call `.view`, which needs the usual
        # layout, and on MPS slices of channels-last tensors have given wrong results.
        self.channels_last = not backbone.is_users_module and self.device.type != "mps"
        self.model = backbone.from_pixels().to(self.device)
        # A user's module may have hooks or state, which a recording of it would lose.
        if self.device.type == "cpu" and not backbone.accelerate and not backbone.is_users_module:
            from aadcache.extraction.kernels.fusion import fuse_if_faithful  # numba loads slowly

            fuse_if_faithful(self.model, *backbone.probe)
        if self.channels_last:
            # `Module.to` would fail on any weight or buffer with five axes, as Swin has.
            convert_conv2d_weight_memory_format(self.model, torch.channels_last)
        if backbone.accelerate:
            backbone.accelerate(self.model.network, self.device)
        if precision in _HALF_DTYPES:
            _cast_weights(self.model, _HALF_DTYPES[precision])
        self.batch_size = _CPU_BATCH if device == "cpu" else shard_size(device, backbone)

    def forward(self, pixels: Tensor) -> dict[str, Tensor]:
        """Features from uint8 (image, row, column, channel). Out of memory, the batch is halved."""
        half = _HALF_DTYPES.get(self.precision)
        while True:
            try:
                with torch.inference_mode(), torch.autocast("cuda", half, enabled=bool(half)):
                    batches = pixels.split(self.batch_size)
                    outputs = [self.model(self._to_device(batch)) for batch in batches]
                    return {
                        name: torch.cat([output[name] for output in outputs])
                        for name in self.layers
                    }
            except torch.OutOfMemoryError as error:
                if self.batch_size == 1:
                    raise AadcacheError(f"{self.device} has no memory for one image.") from error
                self.batch_size //= 2
                log.info("Out of GPU memory; going on with batches of %d.", self.batch_size)

    def _to_device(self, pixels: Tensor) -> Tensor:
        """On the device, as (image, channel, row, column)."""
        pixels = pixels.to(self.device, non_blocking=True).permute(0, 3, 1, 2)
        if self.channels_last:
            return pixels
        # `contiguous` would leave a grey image's strides, which convolutions read as channels-last.
        return pixels.clone(memory_format=torch.contiguous_format)

    def stream(
        self,
        batches: Sequence[Sequence[Item]],
        loader: Loader,
        cores: int,
        save: Callable[[Shard], None] = lambda shard: None,
    ) -> Generator[Shard, None, None]:
        """A shard for each batch, in order. `save` gets each one first, on a background thread."""

        def finish(launched: _Launched) -> Shard:
            shard = self._to_shard(launched)
            save(shard)
            return shard

        def compute_on_one_core(items: Sequence[Item]) -> Shard:
            batch = loader(items)
            return finish(_Launched(batch, self.forward(torch.from_numpy(batch.pixels))))

        with torch_threads(1):
            if self.device.type == "cpu":
                # One batch on each core is faster than one batch on all, since no core waits.
                yield from prefetch(compute_on_one_core, batches, cores)
                return
            launched = self._launch(decoded_batches(batches, loader, cores, self.device))
            with cuda_arithmetic(self.precision):
                yield from _on_own_thread(prefetch(finish, launched, _SAVING_THREADS))

    def _to_shard(self, launched: _Launched) -> Shard:
        batch, outputs, arrived = launched
        if arrived:
            arrived.synchronize()
        features = {layer: values.numpy() for layer, values in outputs.items()}
        is_finite = np.all(
            [np.isfinite(values).all(axis=1) for values in features.values()], axis=0
        )
        reasons = list(batch.reasons)
        for row in np.flatnonzero(~is_finite):
            if self.precision == "fp16" and not reasons[row]:  # then the precision is at fault
                raise AadcacheError(
                    "The backbone gives NaN or infinity at fp16. Use --precision bf16 or fp32."
                )
            reasons[row] = reasons[row] or NOT_FINITE
            for values in features.values():
                values[row] = 0
        return Shard(keys=batch.keys, reasons=reasons, features=features, landmarks=batch.landmarks)

    def _launch(self, batches: Iterable[Batch]) -> Iterator[_Launched]:
        if self.device.type != "cuda":
            for batch in batches:
                features = self.forward(batch.pixels)
                on_host = {layer: values.cpu() for layer, values in features.items()}
                yield _Launched(batch, on_host)
            return
        # Alternating streams let one batch's copies overlap the next one's arithmetic.
        torch.cuda.synchronize(self.device)
        streams = deque(torch.cuda.Stream(self.device) for _ in range(2))
        for batch in batches:
            streams.rotate()
            with torch.cuda.device(self.device), torch.cuda.stream(streams[0]):
                features = self.forward(batch.pixels)
                on_host = {
                    layer: values.to("cpu", non_blocking=True) for layer, values in features.items()
                }
                arrived = streams[0].record_event(torch.cuda.Event(blocking=True))
            yield _Launched(batch, on_host, arrived)


def decoded_batches(
    batches: Sequence[Sequence[Item]], loader: Loader, cores: int, device: torch.device
) -> Iterator[Batch]:
    """Decode ahead of a GPU, in forked processes where possible: they are faster than threads.

    A joblib or Dask worker cannot start processes, and spawned ones would run the user's
    script again.
    """

    def decode(items: Sequence[Item]) -> Batch:
        batch = loader(items)
        return batch._replace(pixels=torch.from_numpy(batch.pixels))

    can_fork = sys.platform == "linux" and not multiprocessing.parent_process()
    if cores == 1 or len(batches) < _MIN_BATCHES_FOR_PROCESSES or not can_fork:
        return prefetch(decode, batches, cores)
    # Crops decode so fast that some cores must be kept for launching and writing.
    # Finding faces takes several times as long, and would leave those cores idle.
    decoders = cores if loader.detector else cores * 3 // 4
    with warnings.catch_warnings(action="ignore"):  # about forking; the children only decode
        return iter(
            torch.utils.data.DataLoader(
                batches,  # type: ignore[arg-type]  # any sequence serves as a data set
                batch_size=None,
                collate_fn=decode,
                multiprocessing_context="fork",
                num_workers=min(decoders, len(batches)),
                pin_memory=device.type == "cuda",
            )
        )


def _cast_weights(model: torch.nn.Module, dtype: torch.dtype) -> None:
    """Cast the weights once. Autocast would cast them again on every forward pass."""
    for layer in model.modules():
        if isinstance(layer, torch.nn.Conv2d | torch.nn.Linear):
            layer.weight.data = layer.weight.data.to(dtype)


def _on_own_thread(shards: Iterator[Shard]) -> Iterator[Shard]:
    """Keep the GPU fed while the consumer writes."""
    results = prefetch(lambda _: next(shards, None), count(), 1)
    with closing(results):
        for shard in results:
            if shard is None:
                return
            yield shard
