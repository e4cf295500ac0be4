"""Any model of timm (Wightman, 2019), without its classifier and with its own preprocessing."""

import inspect
from pathlib import Path
from typing import Any

import torch

from aadcache.errors import AadcacheError, listing, needs_extra
from aadcache.extraction.backbones import RANDOM, Backbone
from aadcache.extraction.checkpoints import read_state
from aadcache.extraction.downloads import from_hub
from aadcache.images.preprocessing import Preprocessing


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
    variant = f"{config.architecture}.{config.tag}" if config.tag else str(config.architecture)

    if weights == RANDOM:
        path = None
    elif weights is not None:
        path = Path(weights)
    elif config.hf_hub_id:
        names = ["model.safetensors", "open_clip_model.safetensors"]
        path = from_hub(config.hf_hub_id, names, folder / "timm" / f"{variant}.safetensors")
    else:
        raise AadcacheError(f"timm:{variant} has no weights on the hub. Give --weights.")
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        network = timm.create_model(variant, num_classes=0)
    if path:
        _load_weights(network, config, path)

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


def _load_weights(network: torch.nn.Module, config: Any, path: Path) -> None:
    """timm's own loader only warns of missing weights, and would leave those layers untrained."""
    from timm.models import model_entrypoint

    # Some of timm's families have a function that converts other libraries' weight names.
    family = inspect.getmodule(model_entrypoint(config.architecture))
    rename = getattr(family, "checkpoint_filter_fn", lambda state, _: state)
    state = read_state(path)
    problem = f"{path} holds another architecture than {config.architecture}"
    try:
        missing, extra = network.load_state_dict(rename(state, network), strict=False)
    except (RuntimeError, KeyError, AttributeError) as error:
        raise AadcacheError(f"{problem}.") from error
    # The file may hold the classifier, which was left out of the network.
    classifiers = [config.classifier] if isinstance(config.classifier, str) else config.classifier
    dropped = tuple(name.split(".")[0] + "." for name in classifiers or ())
    if wrong := [*missing, *(name for name in extra if not name.startswith(dropped))]:
        raise AadcacheError(f"{problem}: it differs in {listing(wrong, 3)}.")
