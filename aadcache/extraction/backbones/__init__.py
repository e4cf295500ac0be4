"""Backbones: frozen networks from pixels to named layers of features.

Each family is a module with `load(variant, weights, folder) -> Backbone`.
"""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from importlib import import_module
from pathlib import Path

import torch
from torch import Tensor, nn

from aadcache.errors import AadcacheError
from aadcache.extraction.checkpoints import weights_digest
from aadcache.extraction.preprocessing import Preprocessing

FAMILIES = {"lightcnn29": "lightcnn29", "timm": "timm_models"}
RANDOM = "random"


@dataclass(frozen=True, kw_only=True)
class Backbone:
    name: str
    network: nn.Module
    """Takes normalised (image, channel, row, column); returns features, or a dict of layers."""
    preprocessing: Preprocessing
    weights: Path | None = None
    untrained: bool = False
    variant: str = ""
    accelerate: Callable[[nn.Module, torch.device], None] | None = field(default=None, repr=False)
    """Swaps faster layers for a device into a copy of the network."""
    cuda_precision: str = "tf32"
    known_widths: dict[str, int] | None = None
    """Spares a trial pass to find them."""

    @cached_property
    def digest(self) -> str:
        return weights_digest(self.network)

    def from_pixels(self) -> "FromPixels":
        """A frozen copy of the network, with the normalisation in front of it."""
        return (
            FromPixels(copy.deepcopy(self.network), self.preprocessing).eval().requires_grad_(False)
        )

    @cached_property
    def widths(self) -> dict[str, int]:
        if self.known_widths:
            return self.known_widths
        size, channels = self.preprocessing.size, self.preprocessing.channels
        try:
            layers = self.from_pixels().cpu()(torch.zeros(1, channels, size, size))
        except (RuntimeError, AttributeError) as error:
            raise AadcacheError(
                f"The backbone gives no features for {channels}×{size}×{size} pixels: {error}"
            ) from error
        return {name: features.shape[1] for name, features in layers.items()}


class FromPixels(nn.Module):
    """Takes (image, channel, row, column) from 0 to 255, and returns each layer flattened."""

    mean: Tensor
    std: Tensor

    def __init__(self, network: nn.Module, preprocessing: Preprocessing) -> None:
        super().__init__()
        self.network = network
        self.register_buffer("mean", 255 * torch.tensor(preprocessing.mean).view(-1, 1, 1))
        self.register_buffer("std", 255 * torch.tensor(preprocessing.std).view(-1, 1, 1))

    def forward(self, pixels: Tensor) -> dict[str, Tensor]:
        layers = self.network((pixels - self.mean) / self.std)
        layers = layers if isinstance(layers, dict) else {"embedding": layers}
        return {name: features.flatten(1).float() for name, features in layers.items()}


def load_backbone(
    backbone: str | nn.Module,
    weights: str | Path | None,
    folder: Path,
    preprocessing: Preprocessing | None = None,
) -> Backbone:
    """A backbone by name, with weights from a file, from `folder` or from its authors; or any
    module, with the weights that it has."""
    if isinstance(backbone, nn.Module):
        if preprocessing is None:
            raise AadcacheError("A module as the backbone needs preprocessing=Preprocessing(...).")
        name = f"module:{type(backbone).__name__}"
        # Modules with the same weights can still differ, as in their activations.
        layout = " ".join(type(part).__name__ for part in backbone.modules())
        return Backbone(name=name, network=backbone, preprocessing=preprocessing, variant=layout)
    family, _, variant = backbone.partition(":")
    if family not in FAMILIES:
        raise AadcacheError(f"Unknown backbone '{backbone}'. Choose lightcnn29 or timm:MODEL.")
    if preprocessing is not None:
        raise AadcacheError(f"{backbone} brings its own preprocessing; pass none.")
    return import_module(f"{__name__}.{FAMILIES[family]}").load(variant, weights, folder)
