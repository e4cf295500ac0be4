"""Choosing where to compute, and at what precision."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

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
    """Allow TF32 only when it is asked for: cuDNN would otherwise use it for fp32 too.

    PyTorch has an old and a new set of switches for this. Reading an old one raises if the sets
    disagree, and a user's module may read one. So both sets are written, and both are put back.
    """
    backends: Any = torch.backends  # its type annotations lack the new switches
    cudnn = backends.cudnn
    # A new switch that is set to "none" follows its parent. Here `cudnn` is the parent, and first.
    new_switches = (cudnn, cudnn.conv, cudnn.rnn, backends.cuda.matmul, backends.mkldnn.matmul)
    new_before = [switch.fp32_precision for switch in new_switches]

    # With the new switches at "ieee", the old matmul switch can always be read.
    for switch in new_switches:
        switch.fp32_precision = "ieee"
    old_matmul_before = torch.get_float32_matmul_precision()
    try:
        old_cudnn_before = cudnn.allow_tf32
    except RuntimeError:  # it disagrees with "ieee", so it is on
        old_cudnn_before = True

    # Writing an old switch also writes the new ones that it stands for.
    cudnn.allow_tf32 = precision == "tf32"
    torch.set_float32_matmul_precision("high" if precision == "tf32" else "highest")
    try:
        yield
    finally:
        cudnn.allow_tf32 = old_cudnn_before
        torch.set_float32_matmul_precision(old_matmul_before)
        for switch, value in zip(new_switches, new_before, strict=True):
            # PyTorch does not tell whether a value was inherited, so that is tried first.
            switch.fp32_precision = "none"
            if switch.fp32_precision != value:
                switch.fp32_precision = value
