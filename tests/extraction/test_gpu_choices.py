"""What is chosen for each kind of GPU, with the GPU itself simulated."""

import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from helpers import noise_image

from aadcache import Preprocessing
from aadcache.extraction.backbones import lightcnn29, load_backbone
from aadcache.extraction.encoder import Encoder, decoded_batches
from aadcache.images.loader import Item, Loader

KERNELS = "aadcache.extraction.kernels.cuda_layers"


class Fused(torch.nn.Module):
    def __init__(self, conv, pool):
        super().__init__()


def kernels(failure=None):
    def launch_once(device):
        if failure:
            raise failure

    return SimpleNamespace(CudaMfmConv=Fused, launch_once=launch_once)


@pytest.mark.parametrize(
    ("capability", "module", "layer"),
    [
        ((8, 0), kernels(), Fused),
        ((7, 5), kernels(), lightcnn29.MfmConv),
        ((9, 0), kernels(subprocess.CalledProcessError(1, "gcc")), lightcnn29.MfmConv),
        ((9, 0), kernels(PermissionError("/.triton")), lightcnn29.MfmConv),
        ((9, 0), None, lightcnn29.MfmConv),
    ],
    ids=["all is well", "an old GPU", "no Python.h", "no home folder", "no Triton"],
)
def test_the_plain_layers_run_where_triton_cannot(capability, module, layer, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    monkeypatch.setitem(sys.modules, KERNELS, module)
    network = lightcnn29.Residual(16)
    lightcnn29._accelerate(network, torch.device("cuda:0"))
    assert type(network.conv1) is layer and type(network.conv2) is layer


@pytest.mark.parametrize("backbone", ["lightcnn29", "timm:test_resnet.r160_in1k"])
def test_nothing_is_channels_last_on_mps(backbone, monkeypatch):
    move = torch.Tensor.to

    def stay_on_the_cpu(tensor, *arguments, **options):
        if arguments and arguments[0] == torch.device("mps"):
            arguments = ("cpu", *arguments[1:])
        return move(tensor, *arguments, **options)

    monkeypatch.setattr(torch.Tensor, "to", stay_on_the_cpu)
    loaded = load_backbone(backbone, "random", Path())
    encoder = Encoder(loaded, ["embedding"], "mps", "fp32")
    usual_layout = []
    for layer in encoder.model.modules():
        if isinstance(layer, torch.nn.Conv2d):
            layer.register_forward_hook(lambda _, __, out: usual_layout.append(out.is_contiguous()))
    size, channels = loaded.preprocessing.size, loaded.preprocessing.channels
    encoder.forward(torch.zeros(1, size, size, channels, dtype=torch.uint8))
    assert usual_layout and all(usual_layout)


@pytest.mark.parametrize("cores", [1, 2], ids=["threads", "processes"])
def test_batches_are_decoded_ahead_in_order(cores):
    batches = [[Item(str(noise_image(Path(f"{n}.png"), n))), Item("missing")] for n in range(5)]
    loader = Loader(Preprocessing(size=8), "none")
    decoded = decoded_batches(batches, loader, cores, torch.device("cpu"))
    for batch, expected in zip(decoded, map(loader, batches), strict=True):
        assert torch.equal(batch.pixels, torch.from_numpy(expected.pixels))
        assert (batch.keys, batch.reasons) == (expected.keys, expected.reasons)


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere, threads decode")
@pytest.mark.parametrize(("detector", "processes"), [(None, 3), (Path("yunet.onnx"), 4)])
def test_every_core_decodes_where_faces_must_be_found(detector, processes, monkeypatch):
    monkeypatch.setattr(Item, "read", lambda item: str(os.getpid()).encode())
    loader = Loader(Preprocessing(size=8), "detect" if detector else "none", detector)
    decoded = decoded_batches([[Item("any")]] * 8, loader, 4, torch.device("cpu"))
    assert len({batch.keys[0] for batch in decoded}) == processes
