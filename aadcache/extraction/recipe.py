"""Everything that affects a feature, resolved once and recorded with the cache."""

import functools
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from aadcache.errors import AadcacheError
from aadcache.extraction.backbones import RANDOM, Backbone, load_backbone
from aadcache.extraction.encoder import Encoder
from aadcache.images.loader import Loader
from aadcache.protocol.framing import Alignment
from aadcache.store.files import digest, file_sha256

REVISION = 1
"""Raise this when a change to decoding, alignment or a backbone alters the features."""


@dataclass(frozen=True, kw_only=True)
class Recipe:
    backbone: Backbone
    layers: Sequence[str]
    align: Alignment
    detector: Path | None
    precision: str

    def record(self) -> dict[str, Any]:
        """As JSON gives it back, so that it compares equal to a stored one."""
        preprocessing = asdict(self.backbone.preprocessing)
        record = {
            "backbone": self.backbone.name,
            "variant": self.backbone.variant,
            "weights_digest": self.backbone.digest,
            "untrained": self.backbone.untrained,
            "layers": list(self.layers),
            "preprocessing": {
                k: list(v) if type(v) is tuple else v for k, v in preprocessing.items()
            },
            "align": self.align,
            "detector_sha256": self.detector and file_sha256(self.detector),
            "precision": self.precision,
            "revision": REVISION,
        }
        if self.backbone.is_users_module:  # for a named backbone, the name says what it computes
            record["computation"] = self.backbone.computation
        return record

    def loader(self) -> Loader:
        return Loader(self.backbone.preprocessing, self.align, self.detector)

    def encoder(self, device: str) -> Encoder:
        if self.precision != "fp32" and not device.startswith("cuda"):
            raise AadcacheError(f"--precision {self.precision} needs CUDA; {device} runs at fp32.")
        return Encoder(self.backbone, self.layers, device, self.precision)

    def for_workers(self) -> "WorkerRecipe":
        options = {name: value for name, value in vars(self).items() if name != "backbone"}
        source = self.backbone.weights and self.backbone.weights.absolute()
        backbone = (
            (self.backbone.name, source or RANDOM)
            if source or self.backbone.untrained
            else self.backbone
        )
        return WorkerRecipe(digest(self.record()), backbone, options)


@dataclass(frozen=True)
class WorkerRecipe:
    """A recipe that travels light: a named backbone is loaded again from the shared disk."""

    digest: str
    backbone: Backbone | tuple[str, str | Path] = field(compare=False)
    options: dict[str, Any] = field(compare=False)

    @functools.lru_cache(maxsize=1)  # noqa: B019 - a worker keeps its network from task to task
    def build(self, device: str) -> tuple[Encoder, Loader]:
        backbone = self.backbone
        if isinstance(backbone, tuple):
            backbone = load_backbone(*backbone, Path())
        recipe = Recipe(backbone=backbone, **self.options)
        if digest(recipe.record()) != self.digest:
            raise AadcacheError("A worker has other weights, or another version of aadcache.")
        return recipe.encoder(device), recipe.loader()
