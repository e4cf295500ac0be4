"""A *recipe* is everything that affects a feature. A worker in another process rebuilds it."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from aadcache.errors import AadcacheError
from aadcache.extraction.backbones import RANDOM, Backbone, as_recorded
from aadcache.extraction.encoder import Encoder
from aadcache.images.loader import Item, KnownFaces, Loader
from aadcache.protocol.framing import Alignment
from aadcache.store.files import file_sha256
from aadcache.store.records import Precision, RecipeRecord
from aadcache.store.shards import save_shard

REVISION = 1
"""Raise this when a change to decoding, alignment or a backbone alters the features.

A run of another revision then refuses images, in `predict` and `export`. So do not raise it for a
change that touches only files that were skipped, or were not read as a viewer shows them.
"""


@dataclass(frozen=True, kw_only=True)
class Recipe:
    backbone: Backbone
    layers: Sequence[str]
    align: Alignment
    detector: Path | None
    precision: Precision
    quick_pass: bool = False  # whether the face detector first tries its shortcut for portraits

    @functools.cached_property
    def record(self) -> RecipeRecord:
        backbone = self.backbone
        return RecipeRecord(
            backbone=backbone.name,
            variant=backbone.variant,
            weights_digest=backbone.digest,
            untrained=backbone.untrained,
            layers=list(self.layers),
            preprocessing=backbone.preprocessing.to_json(),
            align=self.align,
            detector_sha256=file_sha256(self.detector) if self.detector else None,
            quick_pass=self.quick_pass,
            precision=self.precision,
            revision=REVISION,
            # For a named backbone, the name already says what it computes.
            computation=backbone.computation if backbone.is_users_module else None,
            classes=list(backbone.classes),
        )

    def loader(self) -> Loader:
        return Loader(
            self.backbone.preprocessing, self.align, self.detector, quick_pass=self.quick_pass
        )

    def encoder(self, device: str) -> Encoder:
        return Encoder(self.backbone, self.layers, self.backbone.devices(device)[0], self.precision)


class Task(NamedTuple):
    """What a worker gets at a time."""

    batches: Sequence[Sequence[Item]]
    known_faces: KnownFaces  # of these images only, since a task is sent to another process


@dataclass(frozen=True, kw_only=True)
class Worker:
    """Computes shards (saved batches) in another process: one for each GPU, or a Dask worker."""

    shard_folder: Path
    """It is named after the recipe, so workers that are equal have the same network."""
    cores: int
    record: RecipeRecord = field(compare=False)
    detector: Path | None = field(compare=False)
    source: Backbone | Path | str = field(compare=False)
    """The weights to load from the shared disk, or the whole backbone if it has no such file."""

    @classmethod
    def of(cls, recipe: Recipe, shard_folder: Path, cores: int) -> "Worker":
        backbone = recipe.backbone
        without_file = RANDOM if backbone.untrained else backbone
        return cls(
            shard_folder=shard_folder.absolute(),
            cores=cores,
            record=recipe.record,
            detector=recipe.detector,
            source=backbone.weights.absolute() if backbone.weights else without_file,
        )

    def compute(self, task: Task, device: str) -> int:
        """Leave a shard for each batch in the folder, and return only the number of images."""
        folder = self.shard_folder
        if not folder.is_dir():
            raise AadcacheError(f"A worker cannot see {folder}. The data folder must be shared.")
        encoder, loader = self._build(device)
        loader = replace(loader, known_faces=task.known_faces)
        save = functools.partial(save_shard, folder)
        shards = encoder.stream(task.batches, loader, self.cores, save)
        return sum(len(shard.keys) for shard in shards)

    @functools.lru_cache(maxsize=1)  # noqa: B019 - a worker keeps its network from task to task
    def _build(self, device: str) -> tuple[Encoder, Loader]:
        backbone = self.source
        if not isinstance(backbone, Backbone):
            backbone = as_recorded(self.record, backbone, Path())
        recipe = Recipe(
            backbone=backbone,
            layers=self.record.layers,
            align=self.record.align,
            detector=self.detector,
            precision=self.record.precision,
            quick_pass=self.record.quick_pass,
        )
        if recipe.record != self.record:
            raise AadcacheError("A worker has other weights, or another version of aadcache.")
        return recipe.encoder(device), recipe.loader()
