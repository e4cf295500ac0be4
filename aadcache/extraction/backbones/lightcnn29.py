"""LightCNN-29, v1 and v2: Wu, He, Sun and Tan, *A Light CNN for Deep Face Representation with
Noisy Labels*, 2018. Modules are named as in the published checkpoints."""

from pathlib import Path
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from aadcache.errors import AadcacheError, listing
from aadcache.extraction.backbones import RANDOM, Backbone
from aadcache.extraction.checkpoints import read_state, without_prefix
from aadcache.extraction.downloads import from_link, reason_of
from aadcache.images.preprocessing import Preprocessing
from aadcache.progress import log

URL = "https://drive.google.com/uc?id=1Jn6aXtQ84WY-7J3Tpr2_j6sX0ch9yucS"
FILE = "LightCNN_29Layers_V2_checkpoint.pth.tar"
# The authors publish no checksum; this is the one that a third party reports.
SHA256 = "d0750746622270548137b092700811b00dc64d67ca8df042c6cf48cb3b1b9964"
V1_COPY = (
    "https://www.idiap.ch/software/bob/data/bob/bob.learn.pytorch/master/"
    "LightCNN_29Layers_checkpoint.pth.tar"
)
PREPROCESSING = Preprocessing(size=128, mode="L", resize="squash")
_OLDEST_GPU_FOR_TRITON = (8, 0)  # its compute capability

Version = Literal["v1", "v2"]
Pooling = Literal["max", "max+mean"]


def max_feature_map(x: Tensor) -> Tensor:
    """LightCNN's activation: the greater of the two halves of the channels."""
    first, second = x.chunk(2, dim=1)
    return torch.maximum(first, second)


class MfmConv(nn.Module):
    """A convolution and max-feature-map, then the residual sum or the pooling that follows.

    These belong together so that a faster layer can take its place and fuse them.
    """

    def __init__(self, inputs: int, outputs: int, size: int, pool: Pooling | None = None) -> None:
        super().__init__()
        self.filter = nn.Conv2d(inputs, 2 * outputs, size, padding=size // 2)
        self.pool = pool

    def forward(self, x: Tensor, skip: Tensor | None = None) -> Tensor:
        x = max_feature_map(self.filter(x))
        if self.pool:
            peak = functional.max_pool2d(x, 2)
            return peak + functional.avg_pool2d(x, 2) if self.pool == "max+mean" else peak
        return x if skip is None else x + skip


class MfmLinear(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.filter = nn.Linear(inputs, 2 * outputs)

    def forward(self, x: Tensor) -> Tensor:
        return max_feature_map(self.filter(x))


class Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv1 = MfmConv(width, width, 3)
        self.conv2 = MfmConv(width, width, 3)

    def forward(self, x: Tensor) -> Tensor:
        return self.conv2(self.conv1(x), skip=x)


class Group(nn.Module):
    def __init__(self, inputs: int, outputs: int, pool: Pooling | None) -> None:
        super().__init__()
        self.conv_a = MfmConv(inputs, inputs, 1)
        self.conv = MfmConv(inputs, outputs, 3, pool)

    def forward(self, x: Tensor) -> Tensor:
        return self.conv(self.conv_a(x))


class LightCNN29(nn.Module):
    def __init__(self, version: Version) -> None:
        super().__init__()
        pool: Pooling = "max" if version == "v1" else "max+mean"
        self.conv1 = MfmConv(1, 48, 5, pool)
        # Each stage has input channels, output channels and its pooling.
        stages = [(48, 96, pool), (96, 192, pool), (192, 128, None), (128, 128, pool)]
        for depth, (inputs, outputs, pooling) in enumerate(stages, 1):
            self.add_module(
                f"block{depth}", nn.Sequential(*(Residual(inputs) for _ in range(depth)))
            )
            self.add_module(f"group{depth}", Group(inputs, outputs, pooling))
        self.fc = MfmLinear(8192, 256) if version == "v1" else nn.Linear(8192, 256)

    def forward(self, x: Tensor) -> dict[str, Tensor]:
        *stages, fc = self.children()
        for stage in stages:
            x = stage(x)
        conv = x.flatten(1)
        return {"conv": conv, "embedding": fc(conv)}


def random_state(version: Version) -> dict[str, Tensor]:
    """Seeded weights, scaled so that activations neither fade nor blow up through the layers."""
    with torch.device("meta"):
        shapes = LightCNN29(version).state_dict()
    state = {}
    for seed, (name, tensor) in enumerate(shapes.items()):
        # A bias is small. A weight follows He's rule, with a smaller gain that suits MFM.
        scale = 0.05 if tensor.ndim == 1 else np.sqrt(0.6 / np.prod(tensor.shape[1:]))
        values = np.random.RandomState(seed).standard_normal(tensor.shape) * scale
        state[name] = torch.from_numpy(values.astype(np.float32))
    return state


def load(variant: str, weights: str | Path | None, folder: Path) -> Backbone:
    if variant:
        raise AadcacheError("Use --backbone lightcnn29: the weights tell v1 from v2.")
    path = None if weights == RANDOM else Path(weights or _find(folder))
    state = read_state(path) if path else random_state("v2")
    if path:
        state, _ = without_prefix(state, ["conv1.filter.weight"], path)
    version: Version = "v1" if "fc.filter.weight" in state else "v2"
    with torch.device("meta"):
        network = LightCNN29(version)
    # `fc2` classifies the identities of the training set, and is of no use here.
    state = {name: tensor.float() for name, tensor in state.items() if not name.startswith("fc2.")}
    given = {(name, tensor.shape) for name, tensor in state.items()}
    expected = {(name, tensor.shape) for name, tensor in network.state_dict().items()}
    if wrong := sorted({name for name, _ in given ^ expected}):
        raise AadcacheError(
            f"{path} holds another architecture than LightCNN-29: "
            f"it differs in {listing(wrong, 3)}."
        )
    network.load_state_dict(state, assign=True)
    return Backbone(
        name="lightcnn29",
        variant=version,
        network=network,
        preprocessing=PREPROCESSING,
        weights=path,
        untrained=path is None,
        accelerate=_accelerate,
        cuda_precision="fp16",
        known_widths={"conv": 8192, "embedding": 256},
    )


def _find(folder: Path) -> Path:
    """The published checkpoint in `folder`, else the only other one there, else a download."""
    if (folder / FILE).exists():
        return folder / FILE
    suffixes = (".tar", ".pth", ".pt", ".safetensors")
    found = sorted(path for path in folder.glob("[!.]*") if path.suffix in suffixes)
    found = [path for path in found if "lightcnn" in path.name.lower()] or found
    if len(found) > 1:
        raise AadcacheError(
            f"{folder} has {listing(path.name for path in found)}. Choose with --weights."
        )
    if found:
        return found[0]
    try:
        return from_link(URL, folder / FILE, SHA256)
    except AadcacheError as error:
        raise AadcacheError(
            f"{error}\nOr put v1, the earlier model, in {folder}. "
            f"Idiap lists a copy, with no checksum, at {V1_COPY}"
        ) from error


def _accelerate(network: nn.Module, device: torch.device) -> None:
    """Replace each `MfmConv` by this device's fused layer, if it has one."""
    fused: type[nn.Module]
    if device.type == "cpu":
        from aadcache.extraction.kernels.cpu_layers import CpuMfmConv as fused
        from aadcache.extraction.kernels.cpu_layers import RowByRow

        # So that an image's features do not depend on the batch that it is in.
        network.fc = RowByRow(network.get_submodule("fc"))
    elif device.type == "cuda" and _triton_works(device):
        from aadcache.extraction.kernels.cuda_layers import CudaMfmConv as fused
    else:
        return
    for parent in list(network.modules()):
        for name, layer in parent.named_children():
            if isinstance(layer, MfmConv):
                setattr(parent, name, fused(layer.filter, layer.pool))


def _triton_works(device: torch.device) -> bool:
    """Find out by trying: Triton needs Linux, a C compiler, `Python.h` and a writable cache."""
    if torch.cuda.get_device_capability(device) < _OLDEST_GPU_FOR_TRITON:
        return False
    try:
        from aadcache.extraction.kernels.cuda_layers import launch_once

        launch_once(device)
    except Exception as error:  # each missing piece raises another kind
        log.info("Using PyTorch's slower layers, since Triton cannot run (%s).", reason_of(error))
        return False
    return True
