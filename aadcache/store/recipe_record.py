"""How a cache's features were made, and from which files. Caches and runs both store this."""

from typing import Any, Literal, get_args

import msgspec

from aadcache.protocol.framing import Alignment

Precision = Literal["fp32", "tf32", "bf16", "fp16"]
PRECISIONS: tuple[Precision, ...] = get_args(Precision)

IMPORTED = "imported"
"""The `backbone` of features that were computed elsewhere."""


class RecipeRecord(msgspec.Struct, frozen=True, kw_only=True):
    """Everything that affects a feature. It is part of the cache's digest, and so of run ids."""

    backbone: str
    variant: str = ""
    weights_digest: str = ""
    untrained: bool
    layers: list[str] = []
    preprocessing: dict[str, Any] = {}
    """The arguments of `Preprocessing`, as they were given."""
    align: Alignment = "none"
    detector_sha256: str | None = None
    quick_pass: bool = False
    """Whether the detector tried its quick pass first, and OpenCV warped the faces."""
    precision: Precision = "fp32"
    revision: int = 1
    computation: str | None = None
    """For a user's own module, a digest of the operations that it runs."""
    features: str | None = None
    """For imported features, a digest of their values."""

    @property
    def is_imported(self) -> bool:
        return self.backbone == IMPORTED

    def to_json(self) -> dict[str, Any]:
        """Later keys are left out at their defaults, since the cache's digest covers them."""
        if self.is_imported:
            return {"backbone": IMPORTED, "untrained": self.untrained, "features": self.features}
        stored = msgspec.to_builtins(self)
        del stored["features"]
        if self.computation is None:
            del stored["computation"]
        if not self.quick_pass:
            del stored["quick_pass"]
        return stored


class Origin(msgspec.Struct, frozen=True, kw_only=True):
    """Where a cache's inputs lay. It is outside the digest, so moving them changes no run's id."""

    root: str | None = None
    weights: str | None = None
    weights_sha256: str | None = None
    detector: str | None = None
    torch: str | None = None
    """For a user's own module, the version of PyTorch under which its operations were recorded."""
    features: str | None = None
    feature_columns: list[str] | None = None
    checked: bool = False
    """Whether the import looked for codes such as -999. If not, each fit has to."""

    def to_json(self) -> dict[str, Any]:
        """With only the keys that apply: imported features have no root, weights or detector."""
        stored: dict[str, Any] = {"root": self.root}
        if self.root is None:
            stored["features"] = self.features
        else:
            stored["weights"] = self.weights
            stored["detector"] = self.detector
            stored["weights_sha256"] = self.weights_sha256
        if self.torch:
            stored["torch"] = self.torch
        if self.feature_columns:
            stored["feature_columns"] = self.feature_columns
        if self.checked:
            stored["checked"] = True
        return stored
