"""Any model of open_clip (Ilharco et al., 2021): its image tower, and its text tower for words."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from aadcache.errors import AadcacheError, listing, needs_extra
from aadcache.extraction.backbones import RANDOM, Backbone
from aadcache.extraction.downloads import loading
from aadcache.images.preprocessing import Preprocessing, Resize
from aadcache.protocol.words import CLIP, TextSpace, clip_name

with needs_extra("clip"):
    import open_clip

_RESIZES: dict[str, Resize] = {"shortest": "center", "squash": "squash"}
_TEMPLATES = ("a photo of {}.", "a portrait of {}.", "a close-up photo of {}.", "{}.")


class _ImageTower(nn.Module):
    """Gives the projected embedding. Some towers also return their tokens, which are dropped."""

    def __init__(self, visual: nn.Module) -> None:
        super().__init__()
        self.visual = visual

    def forward(self, images: Tensor) -> Tensor:
        output = self.visual(images)
        return output[0] if isinstance(output, tuple) else output


def load(variant: str, weights: str | Path | None, folder: Path) -> Backbone:
    """`weights` are a file, "random", or None for the published ones, in the hub's cache."""
    return _load_both_towers(variant, weights, folder)[1]


def text_space(variant: str, weights: Path | None, folder: Path, texts: Sequence[str]) -> TextSpace:
    """Embed each text as the mean of several prompts, as in Radford et al. (2021)."""
    model, backbone = _load_both_towers(variant, weights, folder)
    with loading(CLIP, variant, folder) as cache:
        tokenize = open_clip.get_tokenizer(_name_and_tag(variant)[0], cache_dir=cache)

    means = []
    with torch.inference_mode():
        for text in texts:
            prompts = tokenize([template.format(text) for template in _TEMPLATES])
            means.append(model.encode_text(prompts, normalize=True).mean(dim=0))
    _, layers = backbone.probe
    projection = getattr(model.visual, "proj", None)
    return TextSpace(
        texts=functional.normalize(torch.stack(means)).numpy(),
        any_image=layers["embedding"][0].numpy(),
        projection=np.asarray(projection.detach()) if isinstance(projection, Tensor) else None,
        weights_digest=backbone.digest,
    )


def _load_both_towers(
    variant: str, weights: str | Path | None, folder: Path
) -> tuple[Any, Backbone]:
    path = None if weights is None or weights == RANDOM else Path(weights)
    name, tag = _name_and_tag(variant)
    options: dict[str, Any] = {"load_weights": False, "pretrained_text": False}
    if weights is None:
        options = {"require_pretrained": True}
    if tag:
        # Some tags were trained with QuickGELU. Without it, open_clip would only warn.
        options["force_quick_gelu"] = open_clip.get_pretrained_cfg(name, tag).get("quick_gelu")
    elif weights is None and ":" not in name:
        tags = open_clip.list_pretrained_tags_by_model(name)
        raise AadcacheError(
            f"Name the weights too, as in {CLIP}ViT-B-32:openai, or give --weights. "
            f"Those that open_clip has for {name}: {listing(tags)}."
        )

    with loading(CLIP, variant, folder) as cache, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        model = open_clip.create_model(name, tag, cache_dir=cache, **options).eval()
        if path:
            open_clip.load_checkpoint(model, str(path), weights_only=True)
    return model, Backbone(
        name=clip_name(variant),
        network=_ImageTower(model.visual),
        preprocessing=_preprocessing(open_clip.get_model_preprocess_cfg(model), variant),
        weights=path,
        untrained=weights == RANDOM,
    )


def _name_and_tag(variant: str) -> tuple[str, str | None]:
    """open_clip's own architectures are written with the tag of their weights: ViT-B-32:openai."""
    if variant.startswith(("hf-hub:", "local-dir:")):
        return variant, None
    name, _, tag = variant.partition(":")
    return name, tag or None


def _preprocessing(config: dict[str, Any], variant: str) -> Preprocessing:
    height, width = np.broadcast_to(config["size"], 2)
    if height != width or config["resize_mode"] not in _RESIZES:
        raise AadcacheError(f"{variant} pads its images or takes no square, which is unsupported.")
    return Preprocessing(
        size=height,
        resize=_RESIZES[config["resize_mode"]],
        interpolation="bilinear" if config["interpolation"] == "bilinear" else "bicubic",
        mean=tuple(config["mean"]),
        std=tuple(config["std"]),
    )
