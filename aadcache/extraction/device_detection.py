"""The detector's quick pass in batches on a device. The CPU only makes the thumbnails."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from aadcache.devices import cuda_arithmetic, torch_threads
from aadcache.extraction.encoder import decoded_batches
from aadcache.extraction.yunet import YuNet
from aadcache.images.decode import decode
from aadcache.images.detect import eyes_and_mouth
from aadcache.images.loader import NO_LANDMARKS, Batch, Detection, Item, Loader
from aadcache.images.preprocessing import Preprocessing
from aadcache.images.quick_pass import THUMBNAIL_SIDE, VIEW_SIDE, quick_landmarks, thumbnail
from aadcache.progress import progress
from aadcache.workers import chunks

_GPU_BATCH = 256
_CPU_BATCH = 16


class _ThumbnailLoader(Loader):
    """Thumbnails padded to squares. A row of landmarks starts with its picture's size."""

    def framed(self, item: Item, content: bytes) -> tuple[Image.Image, np.ndarray]:
        image = decode(content, "RGB")
        landmarks = NO_LANDMARKS.copy()
        landmarks[:2] = image.size
        return thumbnail(image).crop((0, 0, THUMBNAIL_SIDE, THUMBNAIL_SIDE)), landmarks


def detect_on_device(
    items: Sequence[Item], detector: Path, device_name: str, cores: int
) -> list[Detection | None]:
    """An answer for each item, or None where the loader must search on the CPU."""
    device = torch.device(device_name)
    network = YuNet(detector, device)
    batches = chunks(items, _CPU_BATCH if device.type == "cpu" else _GPU_BATCH)
    loader = _ThumbnailLoader(Preprocessing(size=THUMBNAIL_SIDE), "none")
    detections = []
    with (
        torch_threads(1),
        torch.inference_mode(),
        cuda_arithmetic("fp32"),
        progress(len(items), "faces") as advance,
    ):
        for batch in decoded_batches(batches, loader, cores, device):
            detections += _detect_in(batch, network, device)
            advance(len(batch.keys))
    return detections


def _detect_in(batch: Batch, network: YuNet, device: torch.device) -> list[Detection | None]:
    thumbnails = batch.pixels.to(device, non_blocking=True).permute(0, 3, 1, 2)
    readable = np.flatnonzero(np.array(batch.reasons) == "")

    def look(rows: np.ndarray, matrices: np.ndarray) -> np.ndarray:
        views = _warp(thumbnails[readable[rows]], matrices)
        bgr = views.flip(1)
        return eyes_and_mouth(network.only_faces(bgr).cpu().numpy())

    sizes = batch.landmarks[readable, :2].astype(int)
    detections: list[Detection | None] = [None] * len(batch.keys)
    for row, points in zip(readable, quick_landmarks(sizes, look), strict=True):
        if np.isfinite(points).all():
            detections[row] = Detection(batch.keys[row], tuple(points.ravel().tolist()))
    return detections


def _warp(thumbnails: Tensor, matrices: np.ndarray) -> Tensor:
    """As `aadcache.images.warp` does. PyTorch measures both pictures from -1 to 1."""
    scaled = matrices * VIEW_SIDE / THUMBNAIL_SIDE
    centres = matrices @ (VIEW_SIDE / 2, VIEW_SIDE / 2, 1)
    scaled[:, :, 2] = 2 * centres / THUMBNAIL_SIDE - 1
    theta = torch.tensor(scaled, dtype=torch.float32, device=thumbnails.device)
    shape = [len(thumbnails), 3, VIEW_SIDE, VIEW_SIDE]
    grid = functional.affine_grid(theta, shape, align_corners=False)
    return functional.grid_sample(thumbnails.float(), grid, align_corners=False).round()
