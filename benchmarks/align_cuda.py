"""`extract --dataset morph`, alignment included, against a DataLoader that detects in its workers.

The portraits are cut from your photos and laid out as MORPH is. Each contender runs on a few of
them first, in the same process, so that imports and CUDA's start-up are set aside.
"""

import argparse
import functools
import os
import tempfile
from pathlib import Path

import h5py
import joblib
import pandas as pd
import torch
from common import hardware, seconds
from portraits import (
    SIZES,
    add_arguments,
    detector_file,
    plain_alignment,
    plain_detector,
    portraits,
)

import aadcache
from aadcache.extraction.backbones import load_backbone

DIFFERENT_PORTRAITS = 500


class AlignedFaces(torch.utils.data.Dataset):
    def __init__(self, paths: list[Path], detector: Path, size: tuple[int, int]) -> None:
        self.paths, self.detector, self.size = paths, detector, size

    @functools.cached_property
    def yunet(self):
        """Each worker loads its own."""
        return plain_detector(self.detector, self.size)

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> torch.Tensor:
        return torch.from_numpy(plain_alignment(self.paths[index], self.yunet))[None] / 255


def script(network: torch.nn.Module, faces: AlignedFaces, device: str, output: Path) -> None:
    """With PyTorch's defaults, under which cuDNN uses TF32."""
    on_gpu = device == "cuda"
    batches = torch.utils.data.DataLoader(
        faces, 256 if on_gpu else 8, num_workers=joblib.cpu_count(), pin_memory=on_gpu
    )
    done = 0
    with h5py.File(output, "w") as file, torch.inference_mode():
        for pixels in batches:
            for layer, values in network(pixels.to(device, non_blocking=True)).items():
                stored = file.require_dataset(layer, (len(faces), values.shape[1]), "f4")
                stored[done : done + len(pixels)] = values.cpu().numpy()
            done += len(pixels)
    with output.open("rb") as written:
        os.fsync(written.fileno())


def lay_out_as_morph(root: Path, files: list[bytes], count: int) -> None:
    """A number is appended to each file, so that no two have the same bytes."""
    (root / "Album2").mkdir(parents=True)
    rows = []
    for number in range(count):
        subject, picture = divmod(number, 4)
        gender, race = "MF"[subject % 2], "WB"[subject // 2 % 2]
        photo = f"Album2/{subject:06}_{picture}{gender}30.JPG"
        (root / photo).write_bytes(files[number % len(files)] + str(number).encode())
        rows.append((subject, picture, race, gender, 30, photo))
    table = pd.DataFrame(rows, columns=["id_num", "picture_num", "race", "gender", "age", "photo"])
    table.to_csv(root / "morph_2008_nonCommercial.csv", index=False)


def measure(folder: Path, options: argparse.Namespace) -> None:
    detector, size = detector_file(options), SIZES[1] if options.large else SIZES[0]
    files = portraits(options.source, detector, size, min(options.images, DIFFERENT_PORTRAITS))
    lay_out_as_morph(folder / "all", files, options.images)
    # The last, shorter batch has the same length in both, so that its kernels are ready too.
    lay_out_as_morph(folder / "few", files, min(options.images, 2048 + options.images % 512))
    network = load_backbone("lightcnn29", "random", folder).network
    weights = folder / "weights.pth"
    torch.save(network.state_dict(), weights)
    network.to(options.device)

    def peer(root: Path) -> None:
        faces = AlignedFaces(sorted(root.rglob("*.JPG")), detector, size)
        script(network, faces, options.device, folder / "script.h5")

    def ours(root: Path, **flags: object) -> None:
        device = "cuda:0" if options.device == "cuda" else "cpu"
        flags |= {"weights": weights, "detector": detector, "device": device}
        aadcache.extract("morph", root=root, data=root / "data", **flags)

    def rate(work) -> float:
        work(folder / "few")
        os.sync()
        return options.images / seconds(lambda: work(folder / "all"))

    def report(label: str, **flags: object) -> None:
        speed = rate(functools.partial(ours, **flags))
        print(f"{label:42}{speed:8,.0f} images/s  {speed / script_speed:.2f}x")

    print(f"{hardware(options.device)}; {options.images:,} portraits of {size[0]}×{size[1]}")
    script_speed = rate(peer)
    print(f"{'a DataLoader that detects in its workers':42}{script_speed:8,.0f} images/s")
    report("aadcache")
    report("aadcache, a second cache of them", name="second")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_arguments(parser)
    parser.add_argument("--images", type=int, default=55_000)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--large", action="store_true", help="400×480, and not 200×240")
    with tempfile.TemporaryDirectory() as folder:
        measure(Path(folder), parser.parse_args())


if __name__ == "__main__":
    main()
