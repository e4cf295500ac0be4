"""Everything that affects a feature, resolved once and recorded with the cache."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from aadcache.errors import AadcacheError
from aadcache.extraction.backbones import RANDOM, Backbone, load_backbone
from aadcache.extraction.encoder import Encoder
from aadcache.images.loader import Loader
from aadcache.protocol.framing import Alignment
from aadcache.store.files import digest, file_sha256
from aadcache.store.recipe_record import Precision, RecipeRecord

REVISION = 1
"""Raise this when a change to decoding, alignment or a backbone alters the features.

Runs of another revision can no longer predict. So leave it for a change that touches only files
that were skipped, or were not read as a viewer shows them.
"""


@dataclass(frozen=True, kw_only=True)
class Recipe:
    backbone: Backbone
    layers: Sequence[str]
    align: Alignment
    detector: Path | None
    precision: Precision
    quick_pass: bool = False

    def record(self) -> RecipeRecord:
        """This hashes the detector's file, so call it once and keep the result."""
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
        )

    def loader(self) -> Loader:
        return Loader(
            self.backbone.preprocessing, self.align, self.detector, quick_pass=self.quick_pass
        )

    def encoder(self, device: str) -> Encoder:
        if self.precision != "fp32" and not device.startswith("cuda"):
            raise AadcacheError(f"--precision {self.precision} needs CUDA; {device} runs at fp32.")
        return Encoder(self.backbone, self.layers, device, self.precision)


@dataclass(frozen=True, kw_only=True)
class WorkerRecipe:
    """A recipe to send to workers. They load a named backbone again, from the shared disk."""

    digest: str
    """The digest of the record. Worker recipes are compared and hashed by this alone."""
    record: RecipeRecord = field(compare=False)
    weights: str | Path = field(compare=False)
    detector: Path | None = field(compare=False)
    module: Backbone | None = field(compare=False)
    """A backbone with no file to be loaded from, such as a user's own module, is sent whole."""

    @classmethod
    def of(cls, recipe: Recipe, record: RecipeRecord) -> "WorkerRecipe":
        backbone = recipe.backbone
        return cls(
            digest=digest(record.to_json()),
            record=record,
            weights=backbone.weights.absolute() if backbone.weights else RANDOM,
            detector=recipe.detector,
            module=None if backbone.weights or backbone.untrained else backbone,
        )

    @functools.lru_cache(maxsize=1)  # noqa: B019 - a worker keeps its network from task to task
    def build(self, device: str) -> tuple[Encoder, Loader]:
        recipe = Recipe(
            backbone=self.module or load_backbone(self.record.backbone, self.weights, Path()),
            layers=self.record.layers,
            align=self.record.align,
            detector=self.detector,
            precision=self.record.precision,
            quick_pass=self.record.quick_pass,
        )
        if recipe.record() != self.record:
            raise AadcacheError("A worker has other weights, or another version of aadcache.")
        return recipe.encoder(device), recipe.loader()
