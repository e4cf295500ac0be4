"""Running a backbone over images, with decoding overlapped with the network."""

import multiprocessing
import sys
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from itertools import count
from typing import Any

import numpy as np
import torch
from torch import Tensor

from aadcache.devices import cuda_arithmetic, torch_threads
from aadcache.errors import AadcacheError
from aadcache.extraction.backbones import Backbone
from aadcache.images.loader import Batch, Item, Loader
from aadcache.progress import log
from aadcache.store.shards import Shard
from aadcache.workers import prefetch

_HALF = {"bf16": torch.bfloat16, "fp16": torch.float16}
_CPU_BATCH = 6
_PARTS_WORTH_PROCESSES = 4


def part_size(device: str, backbone: Backbone) -> int:
    """Images that are decoded, computed and saved together: a few seconds' work at most."""
    if device.startswith("cuda"):
        return int(np.clip(2**23 // backbone.preprocessing.size**2, 16, 512))
    return 64 if device == "mps" else 24


class Encoder:
    def __init__(
        self, backbone: Backbone, layers: Sequence[str], device: str, precision: str
    ) -> None:
        self.device, self.layers, self.precision = torch.device(device), layers, precision
        # Channels-last is faster. But a user's module may call `.view`, which needs the usual
        # layout, and on MPS slices of channels-last tensors have given wrong results.
        self.channels_last = not backbone.is_users_module and self.device.type != "mps"
        self.model = backbone.from_pixels().to(self.device)
        if self.channels_last:
            self.model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        if backbone.accelerate:
            backbone.accelerate(self.model.network, self.device)
        for layer in self.model.modules() if precision in _HALF else ():
            if isinstance(layer, torch.nn.Conv2d | torch.nn.Linear):  # or autocast would, each time
                layer.weight.data = layer.weight.data.to(_HALF[precision])
        self.batch_size = _CPU_BATCH if device == "cpu" else part_size(device, backbone)

    def forward(self, pixels: Tensor) -> dict[str, Tensor]:
        """From uint8 (image, row, column, channel). Running out of memory halves the batch."""
        half = _HALF.get(self.precision)
        while True:
            try:
                with torch.inference_mode(), torch.autocast("cuda", half, enabled=bool(half)):
                    batches = pixels.split(self.batch_size)
                    outputs = [self.model(self._laid_out(batch)) for batch in batches]
                    return {name: torch.cat([o[name] for o in outputs]) for name in self.layers}
            except torch.OutOfMemoryError as error:
                if self.batch_size == 1:
                    raise AadcacheError(f"{self.device} has no memory for one image.") from error
                self.batch_size //= 2
                log.info("Out of GPU memory; going on with batches of %d.", self.batch_size)

    def _laid_out(self, pixels: Tensor) -> Tensor:
        """On the device, as (image, channel, row, column)."""
        pixels = pixels.to(self.device, non_blocking=True).permute(0, 3, 1, 2)
        if self.channels_last:
            return pixels
        # `contiguous` would leave a grey image's strides, which convolutions read as channels-last.
        return pixels.clone(memory_format=torch.contiguous_format)

    def stream(
        self,
        parts: Sequence[Sequence[Item]],
        loader: Loader,
        cores: int,
        keep: Callable[[Shard], None] = lambda shard: None,
    ) -> Generator[Shard, None, None]:
        """A shard for each part, in order. `keep` sees each first, off the consumer's thread."""

        def finish(batch: Batch, features: dict[str, Tensor]) -> Shard:
            arrays = {name: values.numpy() for name, values in features.items()}
            usable = np.array(batch.reasons) == ""
            if not all(np.isfinite(values).all(axis=1)[usable].all() for values in arrays.values()):
                raise AadcacheError(
                    f"The backbone gives NaN or infinity at {self.precision}. "
                    "Check its weights, or use --precision fp32."
                )
            keep(
                shard := Shard(batch.keys, batch.reasons, {**arrays, "landmarks": batch.landmarks})
            )
            return shard

        def on_one_core(part: Sequence[Item]) -> Shard:
            batch = loader(part)
            return finish(batch, self.forward(torch.from_numpy(batch.pixels)))

        def on_arrival(copy: tuple[Batch, dict[str, Tensor], torch.cuda.Event | None]) -> Shard:
            batch, features, arrived = copy
            if arrived:
                arrived.synchronize()
            return finish(batch, features)

        with torch_threads(1):
            if self.device.type == "cpu":
                # Whole parts on single threads beat one part on all of them: no core ever waits.
                yield from prefetch(on_one_core, parts, cores)
                return
            launched = self._launch(self._decode(parts, loader, cores))
            with cuda_arithmetic(self.precision):
                yield from _on_own_thread(prefetch(on_arrival, launched, 3))

    def _decode(
        self, parts: Sequence[Sequence[Item]], loader: Loader, cores: int
    ) -> Iterator[Batch]:
        """Forked processes decode faster than threads, but a joblib or Dask worker cannot start
        any, and spawned ones would run the user's script again."""
        batches = _Batches(parts, loader)
        can_fork = sys.platform == "linux" and not multiprocessing.parent_process()
        if cores == 1 or len(parts) < _PARTS_WORTH_PROCESSES or not can_fork:
            return prefetch(batches.__getitem__, range(len(parts)), cores)
        with warnings.catch_warnings(action="ignore"):  # about forking; the children only decode
            return iter(
                torch.utils.data.DataLoader(
                    batches,
                    batch_size=None,
                    collate_fn=_unchanged,
                    multiprocessing_context="fork",
                    num_workers=min(cores * 3 // 4, len(parts)),  # the rest launch and write
                    pin_memory=self.device.type == "cuda",
                )
            )

    def _launch(
        self, batches: Iterable[Batch]
    ) -> Iterator[tuple[Batch, dict[str, Tensor], torch.cuda.Event | None]]:
        if self.device.type != "cuda":
            for batch in batches:
                yield batch, {k: v.cpu() for k, v in self.forward(batch.pixels).items()}, None
            return
        # Alternating streams let one batch's copies overlap the next one's arithmetic.
        torch.cuda.synchronize(self.device)
        streams = deque(torch.cuda.Stream(self.device) for _ in range(2))
        for batch in batches:
            streams.rotate()
            with torch.cuda.device(self.device), torch.cuda.stream(streams[0]):
                features = self.forward(batch.pixels)
                on_host = {k: v.to("cpu", non_blocking=True) for k, v in features.items()}
                arrived = streams[0].record_event(torch.cuda.Event(blocking=True))
            yield batch, on_host, arrived


class _Batches(torch.utils.data.Dataset[Batch]):
    def __init__(self, parts: Sequence[Sequence[Item]], loader: Loader) -> None:
        self.parts, self.loader = parts, loader

    def __len__(self) -> int:
        return len(self.parts)

    def __getitem__(self, index: int) -> Batch:
        batch = self.loader(self.parts[index])
        return batch._replace(pixels=torch.from_numpy(batch.pixels))


def _unchanged(batch: Any) -> Any:
    return batch


def _on_own_thread(shards: Iterator[Shard]) -> Iterator[Shard]:
    """Keep the GPU fed while the consumer writes."""
    turns = prefetch(lambda _: next(shards, None), count(), 1)
    with closing(turns):
        yield from iter(lambda: next(turns), None)
