"""The user's own model on the CPU, from JPEG files to a finished cache.

An ONNX file is timed against ONNX Runtime's bare forward pass, at its best batch size and use of
the cores. A checkpoint is timed with its classifier against without. The two sides take turns, and
each gets its median. Loading is set aside: a speed is that of the images beyond the first few.
"""

import argparse
import os
import tempfile
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import product
from pathlib import Path
from statistics import median

import joblib
import numpy as np
import timm
import torch
from common import hardware, photos, seconds

import aadcache

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
CORES = joblib.cpu_count()
FEW = 24 * CORES
MODELS = ("resnet18", "resnet50", "vit_small_patch16_224")
SECONDS_PER_TURN = 4


def bare_speed(path: Path, batch: int, streams: int, images: int) -> float:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = CORES // streams
    session = onnxruntime.InferenceSession(path, options)
    x = {"x": np.random.default_rng(0).random((batch, 3, 224, 224), np.float32)}
    calls = -(-images // (batch * streams)) * streams
    with ThreadPoolExecutor(streams) as pool:
        list(pool.map(lambda _: session.run(None, x), range(streams)))
        elapsed = seconds(lambda: list(pool.map(lambda _: session.run(None, x), range(calls))))
    return calls * batch / elapsed


def our_speed(folder: Path, images: int, **source: object) -> float:
    def elapsed(root: str) -> float:
        with tempfile.TemporaryDirectory() as data:
            places = {"root": folder / root, "data": data, "device": "cpu"}
            return seconds(partial(aadcache.extract, "table", **source, **places))

    elapsed("few")
    return images / (elapsed("many") - elapsed("few"))


def compare(name: str, folder: Path, turns: int) -> None:
    model = timm.create_model(name, num_classes=2).eval()
    checkpoint, file = folder / "mine.pt", folder / "mine.onnx"
    torch.save(model.state_dict(), checkpoint)
    example, axes = (torch.zeros(2, 3, 224, 224),), ({0: torch.export.Dim("batch")},)
    torch.onnx.export(model, example, file, input_names=["x"], dynamic_shapes=axes, verbose=False)

    ways = product((1, 2, 4, 8, 24), {1, CORES})
    speed, best = max((bare_speed(file, *way, images=FEW), way) for way in ways)
    images = FEW * round(SECONDS_PER_TURN * speed / FEW + 1)
    photos(folder / "few", FEW)
    photos(folder / "many", FEW + images)
    ours = partial(our_speed, folder, images)
    sides = {
        "bare": partial(bare_speed, file, *best, images),
        "onnx": partial(ours, backbone=file, classes="a,b", mean=0.5, std=0.5),
        "without": partial(ours, backbone=f"timm:{name}", weights=checkpoint),
        "with": partial(ours, backbone=f"timm:{name}", weights=checkpoint, classes="a,b"),
    }
    by_turn = [[side() for side in sides.values()] for _ in range(turns)]
    bare, onnx, without, with_classes = map(median, zip(*by_turn, strict=True))
    print(
        f"{name}: ONNX {onnx:.1f} images/s against {bare:.1f} bare ({onnx / bare:.2f}x); "
        f"with --classes {with_classes:.1f} against {without:.1f} ({with_classes / without:.2f}x)"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--turns", type=int, default=5)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    print(hardware())
    for name in options.models:
        with tempfile.TemporaryDirectory() as folder:
            compare(name, Path(folder), options.turns)


if __name__ == "__main__":
    main()
