"""The peer of `extract`: a plain DataLoader loop, from JPEG files to a synced HDF5 file."""

import functools
import os
from collections.abc import Callable
from pathlib import Path

import cv2
import h5py
import numpy as np
import torch
from PIL import Image
from portraits import plain_alignment, plain_detector

from aadcache.workers import usable_cores

Reader = Callable[[Path], torch.Tensor]
"""From a file to a network's input."""


def read_grey_crop(path: Path) -> torch.Tensor:
    grey = Image.open(path).convert("L").resize((128, 128), Image.BILINEAR)
    return torch.from_numpy(np.asarray(grey, np.float32) / 255)[None]


def timm_reader(network: torch.nn.Module) -> Reader:
    import timm

    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    return lambda path: transform(Image.open(path).convert("RGB"))


def aligning_reader(detector: Path, size: tuple[int, int]) -> Reader:
    @functools.cache
    def yunet() -> cv2.FaceDetectorYN:
        """Each worker loads its own."""
        return plain_detector(detector, size)

    return lambda path: torch.from_numpy(plain_alignment(path, yunet()))[None] / 255


class Faces(torch.utils.data.Dataset):
    def __init__(self, paths: list[Path], read: Reader) -> None:
        self.paths = paths
        self.read = read

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> torch.Tensor:
        return self.read(self.paths[index])


def plain_extract(network: torch.nn.Module, faces: Faces, device: str, output: Path) -> None:
    """With PyTorch's defaults, under which cuDNN uses TF32."""
    on_gpu = device != "cpu"
    batches = torch.utils.data.DataLoader(
        faces,
        batch_size=256 if on_gpu else 8,
        num_workers=usable_cores(),  # as many as aadcache may use
        pin_memory=on_gpu,
        multiprocessing_context="fork",
    )
    done = 0
    with h5py.File(output, "w") as file, torch.inference_mode():
        for pixels in batches:
            layers = network(pixels.to(device, non_blocking=True))
            layers = layers if isinstance(layers, dict) else {"embedding": layers}
            for name, values in layers.items():
                stored = file.require_dataset(name, (len(faces), values.shape[1]), "f4")
                stored[done : done + len(pixels)] = values.cpu().numpy()
            done += len(pixels)
    with output.open("rb") as written:  # a cache is finished only once it is on the disk
        os.fsync(written.fileno())
