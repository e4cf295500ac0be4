"""Backbones: frozen networks from pixels to named layers of features.

Each family is a module whose `load` returns a `Backbone`.
"""

import copy
import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from aadcache.devices import resolve_devices
from aadcache.errors import AadcacheError
from aadcache.extraction.backbones.classifiers import (
    ModuleClassifier,
    check_class_count,
    sums_to_one,
)
from aadcache.images.preprocessing import Preprocessing
from aadcache.protocol.framing import Alignment
from aadcache.store.records import LOGITS, ONNX, Precision, RecipeRecord

RANDOM = "random"
"""The `weights` that ask for seeded, untrained ones."""
MODULE = "module:"
"""What the name of a user's own module starts with."""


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
    """Swaps faster layers for a device into a copy of the network. Without it, see `fusion`."""
    cuda_precision: Precision = "tf32"
    known_widths: dict[str, int] | None = None
    """Each layer's width. Without it, one image is run through the network to find out."""
    known_digest: str = ""
    classes: tuple[str, ...] = ()
    """The names of the layer `logits`, if the network's own classifier is kept."""
    align: Alignment | None = None
    """How it wants faces framed, if its file says so."""
    runs_on: tuple[str, ...] = ("cuda", "mps")
    """The kinds of device besides the CPU."""

    def devices(self, name: str) -> list[str]:
        """Those that `--device` means for this backbone."""
        devices = resolve_devices(name)
        if all(device.startswith(("cpu", *self.runs_on)) for device in devices):
            return devices
        if name == "auto":
            return ["cpu"]
        raise AadcacheError(
            f"ONNX Runtime cannot use {name} here. Give --device cpu, or for CUDA install "
            "onnxruntime-gpu in place of onnxruntime."
        )

    @cached_property
    def digest(self) -> str:
        """SHA-256 of the weights themselves, so that the file they came in does not matter."""
        if self.known_digest:
            return self.known_digest
        digest = hashlib.sha256()
        for name, tensor in sorted(self.network.state_dict().items()):
            digest.update(f"{name}{tuple(tensor.shape)}".encode())
            digest.update(tensor.detach().cpu().float().contiguous().numpy().data)
        return digest.hexdigest()

    @property
    def is_users_module(self) -> bool:
        return self.name.startswith(MODULE)

    @cached_property
    def computation(self) -> str:
        """A digest of what the network does to an image, which its weights alone do not settle."""
        from aadcache.extraction.backbones.tracing import computation_digest

        with self._shape_of_one_image() as shape:
            return computation_digest(self.from_pixels().cpu(), shape)

    def from_pixels(self) -> "FromPixels":
        """A frozen copy of the network, with the normalisation in front of it."""
        # The copy shares the weights' memory, unless the network is a user's and may write there.
        shared = () if self.is_users_module else self.network.parameters()
        copies = {id(weights): nn.Parameter(weights.detach(), False) for weights in shared}
        with torch.no_grad():  # or a TorchScript module's copy could not be frozen
            network = copy.deepcopy(self.network, copies)
        return FromPixels(network, self.preprocessing).eval().requires_grad_(False)

    @cached_property
    def widths(self) -> dict[str, int]:
        if self.known_widths:
            return self.known_widths
        _, layers = self.probe
        return {name: features.shape[1] for name, features in layers.items()}

    @cached_property
    def probe(self) -> tuple[Tensor, dict[str, Tensor]]:
        """One image, of noise for a named backbone, and the unchanged network's features for it."""
        with self._shape_of_one_image() as shape:
            pixels = torch.randint(256, shape, generator=torch.Generator().manual_seed(0)).float()
            if self.is_users_module:  # it is never fused, so only its widths are wanted
                pixels.zero_()
            return pixels, self.from_pixels().cpu()(pixels)

    @contextmanager
    def _shape_of_one_image(self) -> Iterator[tuple[int, ...]]:
        """Yield the shape of one image, and refuse a network that fails on it."""
        size, channels = self.preprocessing.size, self.preprocessing.channels
        try:
            yield 1, channels, size, size
        except (RuntimeError, AttributeError) as error:
            raise AadcacheError(
                f"The backbone gives no features for {channels}×{size}×{size} pixels: {error}"
            ) from error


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
    backbone: str | Path | nn.Module,
    weights: str | Path | None,
    folder: Path,
    preprocessing: Preprocessing | Mapping[str, Any] | None = None,
    classes: Sequence[str] = (),
) -> Backbone:
    """Load a named backbone or an ONNX file, or wrap a user's module with the weights that it has.

    A named backbone takes `weights` if given, else a file in `folder`, else downloads one there.
    `preprocessing` may hold only some of the fields. With `classes`, the classifier is kept.
    """
    if isinstance(backbone, nn.Module):
        loaded = _of_module(backbone, weights, preprocessing, classes)
    else:
        given = (
            preprocessing.to_json() if isinstance(preprocessing, Preprocessing) else preprocessing
        )
        loaded = _named(str(backbone), weights, folder, given or {}, classes)
    if loaded.classes:
        check_class_count(loaded.classes, loaded.widths[LOGITS])
    return loaded


def as_recorded(recipe: RecipeRecord, weights: str | Path | None, folder: Path) -> Backbone:
    """The named backbone or the ONNX file of a stored recipe."""
    is_users_model = recipe.backbone == ONNX or recipe.classes
    preprocessing = recipe.preprocessing if is_users_model else None
    return load_backbone(recipe.backbone, weights, folder, preprocessing, recipe.classes)


def _of_module(
    module: nn.Module, weights: object, preprocessing: object, classes: Sequence[str]
) -> Backbone:
    if not isinstance(preprocessing, Preprocessing):
        raise AadcacheError("A module as the backbone needs preprocessing=Preprocessing(...).")
    if weights is not None:
        raise AadcacheError(
            "A module as the backbone runs with the weights that it has. "
            "Load the file into it yourself, and leave weights= out."
        )
    name = f"{MODULE}{type(module).__name__}"
    # Modules with the same weights can still differ, as in their activations.
    layout = " ".join(type(layer).__name__ for layer in module.modules())
    backbone = Backbone(name=name, network=module, preprocessing=preprocessing, variant=layout)
    if not classes:
        return backbone
    network = ModuleClassifier(module)
    _, layers = replace(backbone, network=network).probe
    network.gives_probabilities = sums_to_one(layers[LOGITS])
    return replace(backbone, network=network, classes=tuple(classes))


def _named(
    name: str,
    weights: str | Path | None,
    folder: Path,
    preprocessing: Mapping[str, Any],
    classes: Sequence[str],
) -> Backbone:
    """A family is imported only when it is wanted: most are optional, and slow to import."""
    family, _, variant = name.partition(":")
    if name == ONNX or name.lower().endswith(".onnx"):
        from aadcache.extraction.backbones import onnx_models

        if (name == ONNX) != (weights is not None):
            raise AadcacheError(
                "An ONNX file holds its own weights. Name it with --backbone, or, for a stored "
                "run, with --weights."
            )
        return onnx_models.load(Path(weights or name), preprocessing, classes)
    if family == "timm" and classes:
        from aadcache.extraction.backbones.timm_models import load_with_classifier

        return load_with_classifier(variant, weights, folder, preprocessing, classes)

    if family == "lightcnn29":
        from aadcache.extraction.backbones.lightcnn29 import load
    elif family == "timm":
        from aadcache.extraction.backbones.timm_models import load
    elif family == "clip":
        from aadcache.extraction.backbones.clip_models import load
    else:
        raise AadcacheError(
            f"Unknown backbone '{name}'. Choose lightcnn29, timm:MODEL, clip:NAME or FILE.onnx. "
            "A checkpoint goes in --weights, beside the name of its architecture."
        )
    if classes:
        raise AadcacheError(
            f"{name} has no classifier to keep. --classes is for timm:MODEL, FILE.onnx, or a "
            "module in Python."
        )
    if preprocessing:
        raise AadcacheError(
            f"{name} brings its own preprocessing; pass none. That is for an ONNX file, or a timm "
            "model with --classes."
        )
    return load(variant, weights, folder)
