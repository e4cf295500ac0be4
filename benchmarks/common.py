"""What the benchmarks share: timing, test images, and a line about the hardware."""

import io
import platform
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
from PIL import Image


def hardware(device: str = "cpu") -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    name = next((line.split(": ")[1] for line in lines if "model name" in line), platform.machine())
    text = f"{name}, {joblib.cpu_count()} cores"
    if device == "cuda":
        import torch

        text += f", {torch.cuda.get_device_name()}"
    return text


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def python(*arguments: object, folder: Path | None = None) -> None:
    """Run a whole Python process, and fail loudly."""
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stderr)


def photos(root: Path, count: int, source: Path | None = None) -> list[Path]:
    """`count` different 200×200 JPEG files with a label table.

    They are copies of the JPEG files in `source`, or else noise that is as costly to decode as
    UTKFace's crops. A number is appended to each file, so that no two have the same bytes.
    """
    root.mkdir(parents=True)
    rng = np.random.default_rng(0)
    originals = []
    if source:
        originals = [path.read_bytes() for path in sorted(source.glob("*.jpg"))[:count]]
    if not originals:
        originals = [_noise_jpeg(rng) for _ in range(200)]
    paths = [root / f"{index}.jpg" for index in range(count)]
    for index, path in enumerate(paths):
        path.write_bytes(originals[index % len(originals)] + str(index).encode())
    labels(count).assign(file=[path.name for path in paths]).to_csv(
        root / "labels.csv", index=False
    )
    return paths


def _noise_jpeg(rng: np.random.Generator) -> bytes:
    coarse = Image.fromarray(rng.integers(60, 200, (16, 16, 3), np.uint8))
    file = io.BytesIO()
    coarse.resize((200, 200), Image.Resampling.BICUBIC).save(file, "JPEG")
    return file.getvalue()


def labels(count: int, groups: Sequence[str] = ("White", "Asian")) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "gender": rng.choice(["male", "female"], count),
            "ethnicity": rng.choice(groups, count),
            "age": rng.integers(1, 51, count),
        }
    )


def features(table: pd.DataFrame, width: int) -> np.ndarray:
    """Noise with a weak trace of gender and a stronger one of ethnicity."""
    values = np.random.default_rng(table.index[0]).standard_normal((len(table), width), np.float32)
    values[:, :16] += 0.7 * (table["gender"] == "male").to_numpy()[:, None]
    values[:, 16:48] += 0.8 * (table["ethnicity"] == "White").to_numpy()[:, None]
    return values
