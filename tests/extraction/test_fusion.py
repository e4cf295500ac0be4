"""The fused CPU layers give what PyTorch's own give, and whatever they cannot do runs as it is."""

import threading
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from aadcache.extraction.backbones import Backbone, load_backbone
from aadcache.extraction.encoder import Encoder
from aadcache.extraction.kernels import cpu_layers, fusion
from aadcache.images.preprocessing import Preprocessing


@pytest.fixture(autouse=True)
def kernels_on_any_processor(monkeypatch):
    monkeypatch.setattr(fusion, "HAS_AVX2", True)
    torch.manual_seed(0)


def trained(network):
    """Frozen, with batch norms and scales that do something, unlike those of a new network."""
    for name, tensor in network.state_dict().items():
        if name.endswith(("running_var", "weight", "gamma")) and tensor.ndim == 1:
            tensor.uniform_(0.5, 1.5)
        elif name.endswith(("running_mean", "bias")):
            tensor.normal_(std=0.2)
    return network.eval().requires_grad_(False)


def assert_same(ours, theirs):
    torch.testing.assert_close(ours, theirs, rtol=0, atol=2e-5 * float(theirs.abs().max()))


def kinds_of_layer(network):
    return Counter(type(layer).__name__ for layer in network.modules())


class Residual(nn.Module):
    def __init__(self, conv, activation):
        super().__init__()
        self.branch = nn.Sequential(conv, nn.BatchNorm2d(conv.out_channels))
        self.activation = activation

    def forward(self, x):
        return self.activation(x + self.branch(x))


@pytest.mark.parametrize("activation", [nn.Identity(), nn.ReLU(), nn.GELU(), nn.SiLU()])
@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 7, 7), (3, 5, 14), (7, 18, 9)])
@pytest.mark.parametrize(("size", "kind"), [(3, "TiledConv"), (1, "DirectConv")])
def test_a_residual_block_becomes_one_layer(size, kind, shape, activation):
    block = trained(Residual(nn.Conv2d(48, 48, size, padding=size // 2), activation))
    x = 3 * torch.randn(shape[0], 48, *shape[1:])
    fused = fusion.fused(block)
    assert [node.op for node in fused.graph.nodes] == ["placeholder", "call_module", "output"]
    assert kinds_of_layer(fused)[kind] == 1
    assert_same(fused(x), block(x))


@pytest.mark.parametrize(
    "layer",
    [
        nn.Conv2d(3, 16, 7, stride=2, padding=3),
        nn.Conv2d(3, 304, (1, 5), stride=(2, 1), padding=(0, 2), bias=False),
        nn.Conv2d(16, 16, 3, padding=2, dilation=2),
        nn.Conv2d(16, 32, 3, stride=2, padding=1),
        nn.Conv2d(16, 16, 3, padding=1, groups=16),
        nn.Conv2d(16, 24, 3, padding=1),
        nn.Conv2d(16, 16, 3, padding="same"),
        nn.Conv2d(16, 16, 3, padding=1, padding_mode="reflect"),
    ],
)
@pytest.mark.parametrize("has_avx2", [True, False])
def test_any_convolution_keeps_its_result(layer, has_avx2, monkeypatch):
    monkeypatch.setattr(fusion, "HAS_AVX2", has_avx2)
    layer.reset_parameters()
    after = [nn.BatchNorm2d(layer.out_channels), nn.GELU("tanh"), nn.MaxPool2d(3, 2, 1)]
    network = trained(nn.Sequential(layer, *after))
    x = torch.randn(2, layer.in_channels, 13, 18)
    assert_same(fusion.fused(network)(x), network(x))


@pytest.mark.parametrize(
    ("queries", "keys", "width"), [(1, 1, 16), (37, 37, 80), (70, 70, 32), (9, 9, 20), (1, 50, 64)]
)
@pytest.mark.parametrize("scale", [None, 5.0])
def test_attention_equals_pytorchs(queries, keys, width, scale):
    inputs = [torch.randn(2, count, 3, width).transpose(1, 2) for count in (queries, keys, keys)]
    expected = functional.scaled_dot_product_attention(*inputs, scale=scale)
    assert_same(cpu_layers.attention(*inputs, scale), expected)


@pytest.mark.parametrize("activation", [nn.ReLU(), nn.GELU(), nn.SiLU()])
def test_nan_is_not_lost_on_the_way(activation):
    network = trained(nn.Sequential(nn.Conv2d(3, 16, 1), activation, nn.MaxPool2d(2)))
    x = torch.randn(1, 3, 2, 2)
    x[0, 0, 0, 0] = torch.nan
    assert fusion.fused(network)(x).isnan().all()


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("test_resnet", "TiledConv"),
        ("test_efficientnet", "DirectConv"),
        ("test_convnext", "Linear"),
        ("test_vit", "Linear"),
    ],
)
def test_timm_families_are_fused_and_keep_their_features(name, kind):
    backbone = load_backbone(f"timm:{name}", "random", Path())
    trained(backbone.network)
    digest = replace(backbone).digest
    pixels = torch.randint(256, (7, 160, 160, 3), dtype=torch.uint8)
    encoder = Encoder(backbone, ["embedding"], "cpu", "fp32")
    ours = [layer for layer in encoder.model.modules() if type(layer) is getattr(cpu_layers, kind)]
    assert ours
    features = encoder.forward(pixels)["embedding"]
    assert_same(features, backbone.from_pixels()(pixels.permute(0, 3, 1, 2))["embedding"])
    assert_same(encoder.forward(pixels[3:4])["embedding"], features[3:4])
    assert backbone.digest == digest


class Odd(nn.Module):
    def __init__(self, steps):
        super().__init__()
        self.conv = nn.Conv2d(3, 16, 1)
        self.register_buffer("table", torch.randn(1, 3, 4, 4))
        self.steps = steps

    def forward(self, x):
        return self.steps(self, x)


def branches_on_its_input(module, x):
    return module.conv(x) if x.mean() > 0 else -module.conv(x)


def looks_different_to_a_tracer(module, x):
    return module.conv(x) * (2 if isinstance(x, torch.Tensor) else 1)


def adds_one_table_to_every_image(module, x):
    return module.conv(module.table) + x[:, :1]


@pytest.mark.parametrize(
    "steps", [branches_on_its_input, looks_different_to_a_tracer, adds_one_table_to_every_image]
)
def test_a_network_that_cannot_be_fused_runs_as_it_is(steps):
    backbone = Backbone(name="timm:odd", network=Odd(steps), preprocessing=Preprocessing(size=4))
    pixels = torch.randint(256, (3, 4, 4, 3), dtype=torch.uint8)
    encoder = Encoder(backbone, ["embedding"], "cpu", "fp32")
    assert isinstance(encoder.model.network, Odd)
    expected = backbone.from_pixels()(pixels.permute(0, 3, 1, 2))
    assert_same(encoder.forward(pixels)["embedding"], expected["embedding"])


@pytest.mark.parametrize("name", ["swin_tiny_patch4_window7_224", "lambda_resnet26t"])
def test_a_network_with_tensors_of_five_axes_gives_timms_features(name):
    backbone = load_backbone(f"timm:{name}", "random", Path())
    image, expected = backbone.probe
    pixels = image.permute(0, 2, 3, 1).to(torch.uint8)
    features = Encoder(backbone, ["embedding"], "cpu", "fp32").forward(pixels)
    assert_same(features["embedding"], expected["embedding"])


def test_tracing_leaves_the_modules_of_other_threads_alone():
    other, results = nn.Linear(2, 2), []

    def run_the_other_meanwhile(module, x):
        thread = threading.Thread(target=lambda: results.append(other(torch.ones(2))))
        thread.start()
        thread.join()
        return module.conv(x)

    fusion.fused(trained(Odd(run_the_other_meanwhile)))
    assert torch.equal(results[0], other(torch.ones(2)))


def test_memory_is_recycled_only_when_nothing_refers_to_it():
    array = cpu_layers.recycled(30, 40)
    address, view = array.ctypes.data, torch.from_numpy(array[1:])[2:]
    del array
    other = cpu_layers.recycled(30, 40)
    assert not np.shares_memory(other, view.numpy())
    del view
    assert cpu_layers.recycled(30, 40).ctypes.data == address
