import argparse
import functools
import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import DEVICES, FIXTURES, needs_cuda, noise_image
from PIL import Image
from safetensors.torch import save_file

from aadcache import AadcacheError
from aadcache.devices import cuda_arithmetic
from aadcache.extraction.backbones import load_backbone
from aadcache.extraction.checkpoints import read_state
from aadcache.extraction.encoder import Encoder
from aadcache.images.loader import Item, Loader

EXPECTED = dict(np.load(FIXTURES / "lightcnn29-expected.npz"))
PIXELS = torch.from_numpy(EXPECTED["images"])[..., None]
EXAMPLES = {"lightcnn29": "lightcnn29", "timm": "timm:test_resnet.r160_in1k"}


@functools.cache
def published_layout(version):
    """The reference weights, under the names and shapes of the authors' checkpoints."""
    shapes = json.loads((FIXTURES / "lightcnn29-tensors.json").read_text())[version]
    state = {}
    for seed, (name, shape) in enumerate(shapes.items()):
        shape = [3, *shape[1:]] if name.startswith("fc2") else shape
        scale = 0.05 if name.endswith("bias") else np.sqrt(0.6 / np.prod(shape[1:]))
        state[name] = torch.tensor(
            np.random.RandomState(seed).standard_normal(shape) * scale
        ).float()
    return state


def load(version):
    save_file(published_layout(version), "w.safetensors")
    return load_backbone("lightcnn29", "w.safetensors", Path())


def error(outputs, version):
    pairs = [(outputs[k].cpu().numpy(), EXPECTED[f"{version}_{k}"]) for k in ("conv", "embedding")]
    return max(np.abs(ours - theirs).max() / np.abs(theirs).max() for ours, theirs in pairs)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("version", ["v1", "v2"])
def test_plain_and_fused_networks_give_the_authors_outputs(version, device):
    backbone = load(version)
    assert backbone.variant == version
    assert error(backbone.from_pixels()(PIXELS.permute(0, 3, 1, 2)), version) < 1e-4
    with cuda_arithmetic("fp32"):
        assert (
            error(Encoder(backbone, ["conv", "embedding"], device, "fp32").forward(PIXELS), version)
            < 1e-4
        )


@needs_cuda
@pytest.mark.parametrize("version", ["v1", "v2"])
def test_the_default_cuda_precision_stays_within_a_hundredth(version):
    backbone = load(version)
    encoder = Encoder(backbone, ["conv", "embedding"], "cuda:0", backbone.cuda_precision)
    assert error(encoder.forward(PIXELS), version) < 1e-2


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_an_images_features_do_not_depend_on_its_batch(version):
    encoder = Encoder(load(version), ["conv", "embedding"], "cpu", "fp32")
    many, alone = encoder.forward(PIXELS[[0, 1, 1, 0, 1, 0, 1]]), encoder.forward(PIXELS[1:])
    for layer, features in alone.items():
        assert torch.equal(many[layer][[1, 4, 6]], features.expand(3, -1))


def test_running_out_of_memory_halves_the_batch():
    encoder = Encoder(load("v2"), ["conv", "embedding"], "cpu", "fp32")

    def refuse_two(_, inputs):
        if len(inputs[0]) > 1:
            raise torch.OutOfMemoryError

    encoder.model.register_forward_pre_hook(refuse_two)
    assert error(encoder.forward(PIXELS), "v2") < 1e-4 and encoder.batch_size == 1


@pytest.mark.parametrize("family", EXAMPLES)
def test_random_weights_are_seeded_and_marked(family):
    first, second = (load_backbone(EXAMPLES[family], "random", Path()) for _ in range(2))
    assert first.untrained and first.digest == second.digest and first.widths["embedding"] > 1


def test_a_legacy_cuda_checkpoint_in_the_weights_folder_is_found(monkeypatch):
    wrapped = {f"module.{name}": tensor for name, tensor in published_layout("v1").items()}
    with monkeypatch.context() as patch:
        patch.setattr(torch.serialization, "location_tag", lambda _: "cuda:0")
        torch.save(
            {"epoch": 80, "state_dict": wrapped},
            "any.pth.tar",
            _use_new_zipfile_serialization=False,
        )
    found = load_backbone("lightcnn29", None, Path())
    assert not found.untrained and found.digest == load("v1").digest


@pytest.mark.parametrize("prefix", ["", "module.", "_orig_mod.", "_orig_mod.module."])
@pytest.mark.parametrize("key", ["state_dict", "model", "model_state_dict"])
def test_a_training_scripts_checkpoint_is_unwrapped(key, prefix):
    state = {f"{prefix}fc.module.bias": torch.ones(2)}
    torch.save({key: state, "epoch": 3, "args": argparse.Namespace(lr=0.1)}, "w.pth")
    assert list(read_state(Path("w.pth"))) == ["fc.module.bias"]


class Payload:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (lambda path: None, "no file"),
        (lambda path: path.write_text("<html>Quota exceeded"), "HTML page"),
        (lambda path: path.write_text("version https://git-lfs.github.com/spec/v1"), "LFS pointer"),
        (lambda path: torch.save(torch.nn.Linear(2, 2).state_dict(), path), "another architecture"),
        (
            lambda path: (
                torch.save({"a": torch.ones(999)}, path),
                path.write_bytes(path.read_bytes()[:2000]),
            ),
            "truncated",
        ),
        (lambda path: path.write_bytes(pickle.dumps(Payload(), 2)), "never loaded"),
    ],
)
@pytest.mark.parametrize("family", EXAMPLES)
def test_bad_weights_are_refused_by_name(family, write, cause):
    write(Path("w.pth"))
    with pytest.raises(AadcacheError, match=cause):
        load_backbone(EXAMPLES[family], "w.pth", Path())
    assert not Path("unpickled").exists()


@pytest.mark.parametrize("size", [(200, 240), (333, 171)])
@pytest.mark.parametrize("name", ["test_resnet.r160_in1k", "test_vit.r160_in1k"])
def test_timm_features_equal_timms_own(name, size):
    import timm

    model = timm.create_model(name).eval()
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.1)
    torch.save(model.state_dict(), "w.pt")
    model.reset_classifier(0)
    path = noise_image(Path("a.png"), 0, size)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    backbone = load_backbone(f"timm:{name}", "w.pt", Path())
    pixels = Loader(backbone.preprocessing, "none")([Item(str(path))]).pixels
    ours = Encoder(backbone, ["embedding"], "cpu", "fp32").forward(torch.from_numpy(pixels))
    assert torch.allclose(ours["embedding"], model(transform(Image.open(path))[None]), atol=1e-5)


@pytest.mark.parametrize("name", ["test_resnet", "test_vit"])
def test_random_weights_are_drawn_only_when_no_file_replaces_them(name, monkeypatch):
    import timm

    from aadcache.extraction.backbones import timm_models

    torch.manual_seed(0)
    torch.save(timm.create_model(name, num_classes=0).state_dict(), "w.pt")
    loaded = load_backbone(f"timm:{name}", "w.pt", Path())
    assert loaded.digest == load_backbone(f"timm:{name}", "random", Path()).digest

    monkeypatch.setattr(timm_models, "_load_file", lambda network, path: None)
    blank = load_backbone(f"timm:{name}", "w.pt", Path()).network
    assert max(weights.abs().max() for weights in blank.parameters() if weights.ndim > 1) < 1e-4
