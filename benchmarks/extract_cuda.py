"""CUDA extraction, from JPEG files to a finished file, against a plain DataLoader loop.

Imports and CUDA's start-up are set aside for both: each runs on a few images first, in the same
process. aadcache's time still includes reading the labels and loading the weights.
"""

import argparse
import os
import tempfile
from pathlib import Path

import h5py
import joblib
import numpy as np
import torch
from common import hardware, photos, seconds
from PIL import Image

import aadcache
from aadcache.extraction.backbones import load_backbone


class Faces(torch.utils.data.Dataset):
    def __init__(self, paths: list[Path]) -> None:
        self.paths = paths

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> torch.Tensor:
        image = Image.open(self.paths[index]).convert("L").resize((128, 128), Image.BILINEAR)
        return torch.from_numpy(np.asarray(image, np.float32) / 255)[None]


def plain_loop(network: torch.nn.Module, paths: list[Path], output: Path) -> None:
    """With PyTorch's defaults, under which cuDNN uses TF32."""
    loader = torch.utils.data.DataLoader(
        Faces(paths), 256, num_workers=joblib.cpu_count(), pin_memory=True
    )
    with h5py.File(output, "w") as file, torch.inference_mode():
        for index, batch in enumerate(loader):
            for name, values in network(batch.cuda(non_blocking=True)).items():
                stored = file.require_dataset(name, (len(paths), values.shape[1]), "f4")
                stored[index * 256 : index * 256 + len(batch)] = values.cpu().numpy()
    with output.open("rb") as written:  # a cache is finished only once it is on the disk
        os.fsync(written.fileno())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=55_000)
    parser.add_argument("--source", type=Path, help="a folder of JPEG files to use")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        few = photos(folder / "few", 2048 + options.images % 512, options.source)
        paths = photos(folder / "all", options.images, options.source)
        network = load_backbone("lightcnn29", "random", folder).network
        weights = folder / "weights.pth"
        torch.save(network.state_dict(), weights)
        network.cuda()

        def ours(root: str, precision: str | None) -> None:
            aadcache.extract(
                "table", root=folder / root, weights=weights, precision=precision, data=folder
            )

        def rate(work, output: Path, repeats: int = options.repeats) -> float:
            times = []
            for _ in range(repeats):
                output.unlink(missing_ok=True)
                os.sync()
                times.append(seconds(work))
            return options.images / float(np.median(times))

        plain_loop(network, few, folder / "plain.h5")
        peer = rate(lambda: plain_loop(network, paths, folder / "plain.h5"), folder / "plain.h5")
        print(
            f"{hardware('cuda')}; {options.images:,} images; "
            f"peer and fp16: median of {options.repeats}"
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
            repeats = options.repeats if precision == "fp16" else 1
            speed = rate(lambda precision=precision: ours("all", precision), cache, repeats)
            print(
                f"aadcache {precision}          {speed:8,.0f} images/s"
                f"  {speed / peer:.2f}x  error {error:.1e}"
            )


if __name__ == "__main__":
    main()
