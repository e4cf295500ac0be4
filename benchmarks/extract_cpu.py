"""CPU extraction, from JPEG files to a finished cache, against the peers' forward pass alone.

Each peer runs LightCNN-29 v2 at fp32 and is credited with its best batch size and threading.
Start-up is set aside: everything runs once before it is timed.
"""

import argparse
import os
import tempfile
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import h5py
import joblib
import numpy as np
import torch
from common import hardware, photos, seconds

import aadcache
from aadcache.extraction.backbones import load_backbone
from aadcache.images.loader import Item, Loader

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
CORES = joblib.cpu_count()
Forward = Callable[[np.ndarray], object]


def peers(
    network: torch.nn.Module, folder: Path, batch: int, streams: int
) -> Iterator[tuple[str, Forward]]:
    import onnxruntime
    import openvino

    path, threads = folder / f"{batch}.onnx", CORES // streams
    if not path.exists():
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(
                network, (torch.zeros(batch, 1, 128, 128),), path, input_names=["x"], verbose=False
            )

    torch.set_num_threads(threads)
    yield (
        "PyTorch",
        lambda x: network(torch.from_numpy(x).contiguous(memory_format=torch.channels_last)),
    )
    torch.set_num_threads(CORES)

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(path, settings, providers=["CPUExecutionProvider"])
    yield "ONNX Runtime", lambda x: session.run(None, {"x": x})

    compiled = openvino.Core().compile_model(
        path, "CPU", {"INFERENCE_PRECISION_HINT": "f32", "NUM_STREAMS": streams}
    )
    yield "OpenVINO", lambda x: compiled.create_infer_request().infer([x])


def rate(forward: Forward, batch: int, streams: int) -> float:
    """Images a second."""
    x = np.random.default_rng(0).random((batch, 1, 128, 128), np.float32)
    calls = 32 * CORES // batch
    with ThreadPoolExecutor(streams) as pool:
        list(pool.map(forward, [x] * streams))
        return calls * batch / seconds(lambda: list(pool.map(forward, [x] * calls)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=1500)
    parser.add_argument("--source", type=Path, help="a folder of JPEG files to use")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        backbone = load_backbone("lightcnn29", "random", folder)
        weights = folder / "weights.pth"
        torch.save(backbone.network.state_dict(), weights)
        network = backbone.from_pixels().network.to(memory_format=torch.channels_last)
        best: dict[str, tuple[float, int, int]] = {}
        for batch in (1, 4, 16):
            for streams in {1, CORES}:
                for peer, forward in peers(network, folder, batch, streams):
                    result = (rate(forward, batch, streams), batch, streams)
                    best[peer] = max(result, best.get(peer, result))

        def extract(root: str) -> aadcache.CacheInfo:
            return aadcache.extract(
                "table", root=folder / root, name=root, weights=weights, device="cpu", data=folder
            )

        few = photos(folder / "few", 24, options.source)
        photos(folder / "all", options.images, options.source)
        pixels = Loader(backbone.preprocessing, "none")([Item(str(path)) for path in few]).pixels
        exact = backbone.from_pixels()(torch.from_numpy(pixels).permute(0, 3, 1, 2))
        with h5py.File(extract("few").path) as file:
            error = max(
                np.abs(file["features"][layer][:] - values.numpy()).max() / values.abs().max()
                for layer, values in exact.items()
            )
        ours = options.images / seconds(lambda: extract("all"))

    print(hardware())
    for peer, (speed, batch, streams) in best.items():
        print(f"{peer:13} {speed:6.1f} images/s  (batch {batch}, {streams} at a time)")
    print(
        f"{'aadcache':13} {ours:6.1f} images/s  {ours / max(best.values())[0]:.2f}x"
        f"  error {error:.1e}"
    )


if __name__ == "__main__":
    main()
