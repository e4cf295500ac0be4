"""CUDA extraction, from JPEG files to a finished file, against a plain DataLoader loop.

Imports and CUDA's start-up are set aside for both: each runs on a few images first, in the same
process. aadcache's time still includes reading the labels and loading the weights.
For a timm model, give `--backbone timm:resnet50`; the loop then uses timm's own transform.
"""

import argparse
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

import h5py
import joblib
import numpy as np
import torch
from common import hardware, photos, seconds
from PIL import Image

import aadcache
from aadcache.extraction.backbones import load_backbone

Transform = Callable[[Image.Image], torch.Tensor]


class Faces(torch.utils.data.Dataset):
    def __init__(self, paths: list[Path], transform: Transform) -> None:
        self.paths = paths
        self.transform = transform

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> torch.Tensor:
        return self.transform(Image.open(self.paths[index]))


def lightcnn_transform(image: Image.Image) -> torch.Tensor:
    grey = image.convert("L").resize((128, 128), Image.BILINEAR)
    return torch.from_numpy(np.asarray(grey, np.float32) / 255)[None]


def timm_transform(network: torch.nn.Module) -> Transform:
    import timm

    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    return lambda image: transform(image.convert("RGB"))


def plain_loop(network: torch.nn.Module, faces: Faces, output: Path) -> None:
    """With PyTorch's defaults, under which cuDNN uses TF32."""
    loader = torch.utils.data.DataLoader(
        faces, 256, num_workers=joblib.cpu_count(), pin_memory=True
    )
    with h5py.File(output, "w") as file, torch.inference_mode():
        for index, batch in enumerate(loader):
            layers = network(batch.cuda(non_blocking=True))
            layers = layers if isinstance(layers, dict) else {"embedding": layers}
            for name, values in layers.items():
                stored = file.require_dataset(name, (len(faces), values.shape[1]), "f4")
                stored[index * 256 : index * 256 + len(batch)] = values.cpu().numpy()
    with output.open("rb") as written:  # a cache is finished only once it is on the disk
        os.fsync(written.fileno())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backbone", default="lightcnn29")
    parser.add_argument("--images", type=int, default=55_000)
    parser.add_argument("--source", type=Path, help="a folder of JPEG files to use")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        few = photos(folder / "few", 2048 + options.images % 512, options.source)
        paths = photos(folder / "all", options.images, options.source)
        backbone = load_backbone(options.backbone, "random", folder)
        network = backbone.network.eval()
        is_lightcnn = options.backbone == "lightcnn29"
        transform = lightcnn_transform if is_lightcnn else timm_transform(network)
        weights = folder / "weights.pth"
        torch.save(network.state_dict(), weights)
        network.cuda()

        def ours(root: str, precision: str | None) -> None:
            aadcache.extract(
                "table",
                root=folder / root,
                backbone=options.backbone,
                name="table",
                weights=weights,
                precision=precision,
                data=folder,
            )

        def rate(work, output: Path, repeats: int = options.repeats) -> float:
            times = []
            for _ in range(repeats):
                output.unlink(missing_ok=True)
                os.sync()
                times.append(seconds(work))
            return options.images / float(np.median(times))

        plain = folder / "plain.h5"
        plain_loop(network, Faces(few, transform), plain)
        peer = rate(lambda: plain_loop(network, Faces(paths, transform), plain), plain)
        print(
            f"{hardware('cuda')}; {options.images:,} images; "
            f"peer and {backbone.cuda_precision}: median of {options.repeats}"
        )
        print(f"plain DataLoader loop  {peer:8,.0f} images/s")
        cache = folder / "cache" / "table.h5"
        exact = {}
        for precision in ("fp32", "tf32", "bf16", "fp16"):
            cache.unlink(missing_ok=True)
            ours("few", precision)
            with h5py.File(cache) as file:
                found = {layer: values[:] for layer, values in file["features"].items()}
            if precision == "fp32":
                exact = found
            error = max(
                np.abs(found[layer] - values).max() / np.abs(values).max()
                for layer, values in exact.items()
            )
            repeats = options.repeats if precision == backbone.cuda_precision else 1
            speed = rate(lambda precision=precision: ours("all", precision), cache, repeats)
            print(
                f"aadcache {precision}          {speed:8,.0f} images/s"
                f"  {speed / peer:.2f}x  error {error:.1e}"
            )


if __name__ == "__main__":
    main()
