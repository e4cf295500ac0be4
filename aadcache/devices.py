"""Choosing where to compute, and at what precision."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from aadcache.errors import AadcacheError

TORCH_VERSION = torch.__version__.partition("+")[0]  # without the build, such as +cpu


def resolve_devices(name: str = "auto", *, mps: bool = True) -> list[str]:
    """The devices that a `--device` means: every GPU for `auto` and `cuda`, or a comma list.

    With `mps=False`, `auto` never chooses Apple's GPU.
    """
    if "," in name:
        return [device for one in name.split(",") for device in resolve_devices(one.strip())]
    _check_known(name)
    if name == "cpu":
        return ["cpu"]

    count = torch.cuda.device_count()
    cuda_gpus = [f"cuda:{index}" for index in range(count) if torch.cuda.is_available()]
    has_mps = torch.backends.mps.is_available()
    if name in ("auto", "cuda") and cuda_gpus:
        return cuda_gpus
    if name == "auto":
        return ["mps"] if mps and has_mps else ["cpu"]
    if name in cuda_gpus or (name == "mps" and has_mps):
        return [name]
    raise AadcacheError(f"--device {name}: PyTorch sees no such GPU here. Use --device cpu.")


def check_for_cluster(device: str, jobs: int | None) -> None:
    """Refuse the flags that a Dask cluster's workers could not obey."""
    if jobs is not None:
        raise AadcacheError(
            "--jobs cannot be used with --scheduler: each Dask worker takes one core. "
            "Start as many workers as you want cores."
        )
    if "," in device:
        raise AadcacheError(
            "With --scheduler, --device names the one device that every worker uses. "
            "Pass --device cuda, and give each worker its GPU through CUDA_VISIBLE_DEVICES."
        )
    _check_known(device)


def _check_known(name: str) -> None:
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", name):
        raise AadcacheError(f"Unknown device '{name}'. Choose from: auto, cpu, cuda, cuda:N, mps.")


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def cuda_arithmetic(precision: str) -> Iterator[None]:
    """Allow TF32 only when it is asked for: cuDNN would otherwise use it for fp32 too."""
    switches = (torch.backends.cudnn.conv, torch.backends.cuda.matmul)  # type: ignore[attr-defined]
    before = [switch.fp32_precision for switch in switches]
    for switch in switches:
        switch.fp32_precision = "tf32" if precision == "tf32" else "ieee"
    try:
        yield
    finally:
        for switch, value in zip(switches, before, strict=True):
            switch.fp32_precision = value
