"""Any model of timm (Wightman, 2019), with its own preprocessing, and its classifier if wanted."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from aadcache.errors import AadcacheError, listing, needs_extra
from aadcache.extraction.backbones import RANDOM, Backbone
from aadcache.extraction.backbones.classifiers import TimmClassifier
from aadcache.extraction.checkpoints import read_state, without_prefix
from aadcache.extraction.downloads import HUB, fetching, loading, using_hub
from aadcache.images.preprocessing import Preprocessing
from aadcache.progress import log

with needs_extra("timm"):
    import timm


def load(variant: str, weights: str | Path | None, folder: Path) -> Backbone:
    """`weights` are a file, "random", or None for the published ones, which `folder` keeps."""
    path = None if weights is None or weights == RANDOM else Path(weights)
    initialisation = nullcontext() if weights == RANDOM else _ZeroInitialisation()

    if ":" in variant:
        # hf-hub:OWNER/REPOSITORY or local-dir:FOLDER. timm finds their published weights itself.
        name = _with_absolute_folder(variant)
        with loading("timm:", name, folder) as cache:
            with initialisation:
                network = _create(name, cache_dir=cache, num_classes=0)
            if weights is None:
                _load_pretrained(network, name, cache)
    else:
        # One of timm's own names. Its published weights are read from a copy in `folder`, which
        # serves workers and machines that have no network.
        name = _full_name(variant)
        with initialisation:
            network = _create(name, num_classes=0)
        if weights is None:
            path = _published_copy(network, name, folder)

    if path:
        _load_file(network, path)
    return Backbone(
        name=f"timm:{name}",
        network=network,
        preprocessing=_preprocessing(network, name),
        weights=path,
        untrained=weights == RANDOM,
    )


def load_with_classifier(
    variant: str,
    weights: str | Path | None,
    folder: Path,
    given: Mapping[str, Any],
    classes: Sequence[str],
) -> Backbone:
    """`given` are the fields of `Preprocessing` that take the place of timm's."""
    path = None if weights is None or weights == RANDOM else Path(weights)
    name = _with_absolute_folder(variant) if ":" in variant else _full_name(variant)
    needs_hub = ":" in name or weights is None
    with loading("timm:", name, folder) if needs_hub else nullcontext() as cache:
        options: dict[str, Any] = {"cache_dir": cache}
        with _ZeroInitialisation():
            network: Any = _create(name, **options)
        if "size" in given and network.pretrained_cfg.get("fixed_input_size"):
            options["img_size"] = given["size"]
        if weights is None:
            network = _create(name, pretrained=True, **options)
    if weights == RANDOM:
        network = _create(name, num_classes=len(classes), **options)
    elif path:
        state, outputs = _state_with_classifier(network, path)
        with _ZeroInitialisation():
            network = _create(name, num_classes=outputs, **options)
        _load_exactly(network, state, path)

    plain_resize = {"resize": "squash", "crop": 1, "interpolation": "bilinear"}
    changes = {**plain_resize, **given} if "size" in given else given
    preprocessing = replace(_preprocessing(network, name), **changes)
    shape = (1, preprocessing.channels, preprocessing.size, preprocessing.size)
    example = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    try:
        classifier = TimmClassifier(network, example)
    except (RuntimeError, AssertionError) as error:
        raise AadcacheError(f"{name} fails on images of shape {shape}: {error}") from error
    return Backbone(
        name=f"timm:{name}",
        network=classifier,
        preprocessing=preprocessing,
        weights=path,
        untrained=weights == RANDOM,
        classes=tuple(classes),
    )


def check_published_weights(variant: str) -> None:
    """timm runs some of OpenAI's models with another activation than they were trained with."""
    name = variant.removeprefix("hf-hub:timm/")
    if ":" in name:
        return
    name = _full_name(name)
    notes = " ".join(getattr(timm.get_pretrained_cfg(name), "notes", None) or ())
    if "quickgelu" in notes and "quickgelu" not in name:
        raise AadcacheError(
            f"The published weights of {name} were trained with QuickGELU, and this model would "
            "run them with GELU, which changes the features by about a third. "
            f"Use --backbone timm:{name.replace('_clip_', '_clip_quickgelu_')}"
        )


def _with_absolute_folder(variant: str) -> str:
    """A `local-dir:` must mean the same folder to `predict`, wherever that is run."""
    source, _, place = variant.partition(":")
    return f"{source}:{Path(place).absolute()}" if source == "local-dir" else variant


def _full_name(name: str) -> str:
    """Today's name with its tag, so that every name of one model gives the same cache."""
    current = timm.models.get_deprecated_models().get(name) or name
    try:
        config = timm.get_pretrained_cfg(current, allow_unregistered=False)
    except RuntimeError:
        raise AadcacheError(
            f"timm has no model '{name}'. Name one in full, as in timm:resnet18.a1_in1k "
            "or timm:hf-hub:OWNER/REPOSITORY."
        ) from None
    assert config is not None
    return f"{config.architecture}.{config.tag}" if config.tag else str(config.architecture)


def _create(name: str, **options: Any) -> nn.Module:
    """Seeded, and without touching the caller's random numbers."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        return timm.create_model(name, **options)


class _ZeroInitialisation(TorchFunctionMode):
    """Leaves zeros in new parameters. Drawing random ones takes longer than loading the real ones.

    PyTorch's meta device would also lose the buffers that are in no checkpoint.
    """

    DRAWS = (Tensor.uniform_, Tensor.normal_, nn.init.kaiming_uniform_, nn.init.normal_)

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func in self.DRAWS:
            target = args[0] if args else kwargs["tensor"]
            if isinstance(target, nn.Parameter):
                target.detach().zero_()
                return target
        return func(*args, **kwargs)


def _published_copy(network: Any, name: str, folder: Path) -> Path:
    """The file of the published weights, which are downloaded the first time."""
    copy = folder / "timm" / f"{name}.safetensors"
    if copy.is_file():
        return copy
    config = network.pretrained_cfg
    link = f"{HUB}/{config['hf_hub_id']}" if config.get("hf_hub_id") else config.get("url")
    if not link:
        raise AadcacheError(f"timm:{name} has no published weights. Give --weights.")
    with fetching(link, copy) as temporary, using_hub(folder) as cache:
        _load_pretrained(network, name, cache)
        # safetensors refuses tensors that share memory or have gaps, so each is copied.
        state = {key: value.contiguous().clone() for key, value in network.state_dict().items()}
        temporary.write_bytes(save(state))
    return copy


def _load_pretrained(network: nn.Module, name: str, cache: Path | None) -> None:
    """Copy the published weights into `network`, from a second model that keeps its classifier."""
    # When timm loads a model without the classifier, it does not complain of missing weights.
    whole = _create(name, pretrained=True, cache_dir=cache).state_dict()
    network.load_state_dict({key: whole[key] for key in network.state_dict()})


def _load_file(network: Any, path: Path) -> None:
    """timm's own loader only warns of missing weights, and would leave those layers untrained."""
    config = network.pretrained_cfg
    state, _ = without_prefix(read_state(path), network.state_dict(), path)
    problem = f"{path} holds another architecture than {config['architecture']}"
    try:
        missing, extra = network.load_state_dict(_in_timms_names(state, network), strict=False)
    except (RuntimeError, KeyError, AttributeError) as error:
        raise AadcacheError(f"{problem}.") from error
    # The file may hold the classifier, which was left out of the network.
    heads = [name.split(".")[0] for name in _classifier_names(network)]
    dropped = tuple(head + ending for head in heads for ending in (".", "_dist."))  # distilled too
    if wrong := [*missing, *(name for name in extra if not name.startswith(dropped))]:
        raise AadcacheError(f"{problem}: it differs in {listing(wrong, 3)}.")
    if extra:
        log.info(f"The classifier in {path} is left out. To audit it, extract with --classes.")


def _classifier_names(network: Any) -> Sequence[str]:
    names = network.pretrained_cfg.get("classifier") or ()
    return [names] if isinstance(names, str) else names


def _state_with_classifier(network: Any, path: Path) -> tuple[dict[str, Tensor], int]:
    """The file's weights, and how many outputs their classifier has."""
    state, outside = without_prefix(read_state(path), network.state_dict(), path)
    wanted = [f"{name}.weight" for name in _classifier_names(network)]
    found = [state[name] for name in wanted if name in state]
    further_layers = [name for name, tensor in outside.items() if tensor.ndim > 1]
    if not found or further_layers:
        cause = (
            f"it also has {listing(further_layers, 3)}" if found else f"it lacks {listing(wanted)}"
        )
        raise AadcacheError(
            f"{path} does not end in the classifier of {network.pretrained_cfg['architecture']}: "
            f"{cause}. Check the architecture. If the head is your own, export the whole model as "
            "ONNX, or give it to `aadcache.extract` as a module."
        )
    return state, len(found[0])


def _load_exactly(network: Any, state: Mapping[str, Tensor], path: Path) -> None:
    """No weight is converted or resampled, since the logits must be those of the user's model."""
    ours, theirs = _shapes(network.state_dict()), _shapes(state)
    names = (name for name in ours | theirs if not name.endswith("num_batches_tracked"))
    if wrong := [name for name in names if ours.get(name) != theirs.get(name)]:
        raise AadcacheError(
            f"{path} holds another architecture than {network.pretrained_cfg['architecture']}: it "
            f"differs in {listing(wrong, 3)}. If it was built for other images, give --size."
        )
    network.load_state_dict(state, strict=False)


def _in_timms_names(state: dict[str, Tensor], network: Any) -> Mapping[str, Tensor]:
    """Some of timm's families have a function that converts other libraries' checkpoints."""
    if _shapes(state) == _shapes(network.state_dict()):
        return state
    family = inspect.getmodule(timm.models.model_entrypoint(network.pretrained_cfg["architecture"]))
    if family is None or not hasattr(family, "checkpoint_filter_fn"):
        return state
    return family.checkpoint_filter_fn(state, network)


def _shapes(state: Mapping[str, Tensor]) -> dict[str, torch.Size]:
    return {name: tensor.shape for name, tensor in state.items()}


def _preprocessing(network: nn.Module, name: str) -> Preprocessing:
    data = timm.data.resolve_model_data_config(network)
    channels, height, width = data["input_size"]
    if height != width:
        raise AadcacheError(f"{name} takes {height}×{width} pixels; only squares are supported.")
    return Preprocessing(
        size=height,
        mode="L" if channels == 1 else "RGB",
        resize=data["crop_mode"],
        crop=data["crop_pct"],
        interpolation=data["interpolation"],
        mean=tuple(data["mean"]),
        std=tuple(data["std"]),
    )
