"""timm models on the CPU, from JPEG files to a finished cache, against OpenVINO's forward pass.

OpenVINO runs at fp32, and is credited with its best batch size and number of streams. The two take
turns, and each gets its median. Loading the model is set aside for both: aadcache's speed is that
of the images beyond the first few. Start-up is timed apart, as whole processes on one image.
"""

import argparse
import os
import tempfile
import warnings
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import h5py
import joblib
import numpy as np
import timm
import torch
from common import hardware, photos, python, seconds
from PIL import Image

import aadcache

os.environ["CI"] = "true"  # OpenVINO's converter then sends no telemetry
CORES = joblib.cpu_count()
MODELS = ("resnet18", "resnet50", "vit_small_patch16_224")
FEW = 24 * CORES
SECONDS_PER_TURN = 3


class Peer(NamedTuple):
    speed: float
    batch: int
    streams: int
    compiled: Any


def seeded_model(name: str) -> torch.nn.Module:
    """A new ResNet's blocks end in a batch norm of zeros, which would hide their errors."""
    torch.manual_seed(0)
    model = timm.create_model(name, num_classes=0).eval().requires_grad_(False)
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.weight.uniform_(0.5, 1.5)
            layer.running_mean.normal_(std=0.1)
    return model


def openvino_speed(compiled: Any, images: float) -> float:
    """Images a second, over about this many images, with every stream kept busy."""
    import openvino

    queue = openvino.AsyncInferQueue(compiled)
    x = np.random.default_rng(0).random(tuple(compiled.input().shape), np.float32)

    def run(calls: int) -> None:
        for _ in range(calls):
            queue.start_async([x])
        queue.wait_all()

    run(len(queue))
    calls = len(queue) * max(1, round(images / len(x) / len(queue)))
    return calls * len(x) / seconds(lambda: run(calls))


def best_openvino(model: torch.nn.Module) -> Peer:
    import openvino

    shape = timm.data.resolve_model_data_config(model)["input_size"]
    with warnings.catch_warnings(action="ignore"):
        converted = openvino.convert_model(model, example_input=torch.zeros(1, *shape))
    peers = []
    for batch in (1, 4, 16):
        converted.reshape([batch, *shape])
        for streams in {1, CORES}:
            settings = {"INFERENCE_PRECISION_HINT": "f32", "NUM_STREAMS": streams}
            compiled = openvino.Core().compile_model(converted, "CPU", settings)
            peers.append(Peer(openvino_speed(compiled, 16 * CORES), batch, streams, compiled))
    return max(peers, key=lambda peer: peer.speed)


def error_against_timm(model: torch.nn.Module, paths: list[Path], cache: Path) -> float:
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    exact = model(torch.stack([transform(Image.open(path).convert("RGB")) for path in paths]))
    with h5py.File(cache) as file:
        found = file["features"]["embedding"][: len(paths)]
    return float(np.abs(found - exact.numpy()).max() / exact.abs().max())


def compare(name: str, folder: Path, source: Path | None, turns: int) -> None:
    model = seeded_model(name)
    weights = folder / "weights.pth"
    torch.save(model.state_dict(), weights)
    peer = best_openvino(model)
    extra = FEW * max(1, round(2 * SECONDS_PER_TURN * peer.speed / FEW))
    few = photos(folder / "few", FEW, source)
    photos(folder / "many", FEW + extra, source)
    photos(folder / "one", 1, source)

    def extract(root: str) -> Path:
        (folder / "cache" / "table.h5").unlink(missing_ok=True)
        options = {"backbone": f"timm:{name}", "weights": weights, "device": "cpu", "data": folder}
        return aadcache.extract("table", root=folder / root, name="table", **options).path

    error = error_against_timm(model, few[:8], extract("few"))
    theirs, short, long = [], [], []
    for _ in range(turns):
        theirs.append(openvino_speed(peer.compiled, SECONDS_PER_TURN * peer.speed))
        short.append(seconds(lambda: extract("few")))
        long.append(seconds(lambda: extract("many")))
    ours = extra / (median(long) - median(short))

    command = ["-m", "aadcache", "--data", folder, "extract", "--dataset", "table"]
    command += ["--backbone", f"timm:{name}", "--weights", weights]
    command += ["--device", "cpu", "--root", folder / "one", "--name", "one"]
    first = seconds(lambda: python(*command))
    unchanged = seconds(lambda: python(*command))
    print(
        f"{name}\n"
        f"  OpenVINO {median(theirs):6.1f} images/s  (batch {peer.batch}, {peer.streams} streams)\n"
        f"  aadcache {ours:6.1f} images/s  {ours / median(theirs):.2f}x  error {error:.1e}\n"
        f"  a process with one image {first:.1f} s, with nothing to do {unchanged:.1f} s",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--source", type=Path, help="a folder of JPEG files to use")
    parser.add_argument("--turns", type=int, default=3)
    options = parser.parse_args()
    print(hardware())
    for name in options.models:
        with tempfile.TemporaryDirectory() as folder:
            compare(name, Path(folder), options.source, options.turns)


if __name__ == "__main__":
    main()
