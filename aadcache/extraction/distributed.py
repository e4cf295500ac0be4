"""Computing shards in other processes: one for each GPU, or the workers of a Dask cluster."""

import functools
from collections.abc import Sequence
from pathlib import Path

from aadcache.devices import resolve_devices
from aadcache.errors import AadcacheError
from aadcache.extraction.recipe import WorkerRecipe
from aadcache.images.loader import Item
from aadcache.progress import progress
from aadcache.store.shards import save_shard
from aadcache.workers import chunks, spread

_BATCHES_PER_TASK = 8


def compute_on_workers(
    recipe: WorkerRecipe,
    batches: Sequence[Sequence[Item]],
    shard_folder: Path,
    *,
    devices: Sequence[str],
    cores: int,
    scheduler: str | None,
) -> None:
    """Leave a shard for each batch in `shard_folder`, which the workers must be able to see."""
    cores_per_worker = 1 if scheduler else max(cores // len(devices), 1)
    work = functools.partial(_compute_shards, recipe, shard_folder.absolute(), cores_per_worker)
    tasks = chunks(batches, _BATCHES_PER_TASK)
    with progress(sum(map(len, batches)), "images") as advance:
        for count in spread(work, tasks, devices, scheduler):
            advance(count)


def _compute_shards(
    recipe: WorkerRecipe, folder: Path, cores: int, batches: Sequence[Sequence[Item]], device: str
) -> int:
    """A worker's task. It returns only the number of images; their features go into `folder`."""
    if not folder.is_dir():
        raise AadcacheError(f"A worker cannot see {folder}. The data folder must be shared.")
    encoder, loader = recipe.build(resolve_devices(device)[0])
    save = functools.partial(save_shard, folder)
    return sum(len(shard.keys) for shard in encoder.stream(batches, loader, cores, save))
