"""Any model of timm (Wightman, 2019), without its classifier and with its own preprocessing."""

from pathlib import Path

import torch

from aadcache.errors import AadcacheError, needs_extra
from aadcache.extraction.backbones import RANDOM, Backbone
from aadcache.extraction.checkpoints import read_state
from aadcache.extraction.downloads import from_hub
from aadcache.extraction.preprocessing import Preprocessing


def load(variant: str, weights: str | Path | None, folder: Path) -> Backbone:
    with needs_extra("timm"):
        import timm
    try:
        config = timm.get_pretrained_cfg(variant, allow_unregistered=False)
    except RuntimeError:
        raise AadcacheError(
            f"timm has no model '{variant}'. Name one in full, as in timm:resnet18.a1_in1k."
        ) from None
    assert config is not None
    variant = ".".join(filter(None, [config.architecture, config.tag]))

    path = None if weights in (None, RANDOM) else Path(weights or "")
    if weights is None:
        if not config.hf_hub_id:
            raise AadcacheError(f"timm:{variant} has no weights on the hub. Give --weights.")
        names = ["model.safetensors", "open_clip_model.safetensors"]
        path = from_hub(config.hf_hub_id, names, folder / "timm" / f"{variant}.safetensors")
    overlay = {"state_dict": read_state(path), "custom_load": False} if path else None
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        try:
            network = timm.create_model(
                variant, pretrained=bool(path), pretrained_cfg_overlay=overlay, num_classes=0
            )
        except (RuntimeError, KeyError) as error:
            raise AadcacheError(f"{path} holds another architecture than {variant}.") from error

    data = timm.data.resolve_model_data_config(network)
    channels, height, width = data["input_size"]
    if height != width:
        raise AadcacheError(f"{variant} takes {height}×{width} pixels; only squares are supported.")
    preprocessing = Preprocessing(
        size=height,
        mode="L" if channels == 1 else "RGB",
        resize=data["crop_mode"],
        crop=data["crop_pct"],
        interpolation=data["interpolation"],
        mean=tuple(data["mean"]),
        std=tuple(data["std"]),
    )
    return Backbone(
        name=f"timm:{variant}",
        network=network,
        preprocessing=preprocessing,
        weights=path,
        untrained=path is None,
    )
