"""Aligning portraits of MORPH's two sizes, against one plain OpenCV detection at that size.

The one-core figures are CPU time, and the contenders take turns. The last line is wall time.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import cv2
import joblib
import numpy as np
from common import hardware, seconds
from portraits import SIZES, plain_alignment, plain_detector, portraits

from aadcache.extraction.downloads import find_detector
from aadcache.images.align import align, standard_framing
from aadcache.images.decode import Unusable, decode
from aadcache.images.detect import find_landmarks
from aadcache.images.loader import Item, Loader
from aadcache.images.preprocessing import Preprocessing
from aadcache.store.files import data_folder
from aadcache.workers import chunks, prefetch

GREY = Preprocessing(size=128, mode="L", resize="squash")


def milliseconds(work: dict[str, Callable[[], object]], count: int, repeats: int) -> dict:
    """The median CPU time of each piece of work, for one of its `count` pictures."""
    times = {name: [] for name in work}
    for _ in range(repeats):
        for name, call in work.items():
            start = time.process_time()
            call()
            times[name].append(time.process_time() - start)
    return {name: 1000 * np.median(taken) / count for name, taken in times.items()}


def compare(paths: list[Path], size: tuple[int, int], detector: Path, repeats: int) -> None:
    yunet = plain_detector(detector, size)
    arrays = [cv2.imread(str(path)) for path in paths]
    images = [decode(path.read_bytes(), "RGB") for path in paths]
    loader = Loader(GREY, "detect", detector)
    items = [Item(str(path)) for path in paths]
    found = loader(items)
    known_faces = dict(zip(found.keys, found.landmarks.tolist(), strict=True))
    knowing = Loader(GREY, "detect", detector, known_faces=known_faces)

    def detect_and_warp() -> None:
        for image in images:
            with suppress(Unusable):
                landmarks = find_landmarks(image, detector)
                align(image.convert("L"), landmarks, standard_framing(128), loader.warp_library)

    work = {
        "OpenCV: one detection": lambda: [yunet.detect(array) for array in arrays],
        "aadcache: detection and warp": detect_and_warp,
        "OpenCV: from file to aligned pixels": lambda: [plain_alignment(p, yunet) for p in paths],
        "aadcache: from file to aligned pixels": lambda: loader(items),
        "aadcache: the same, with stored landmarks": lambda: knowing(items),
    }
    print(f"\n{size[0]}×{size[1]}")
    for name, taken in milliseconds(work, len(paths), repeats).items():
        if name.startswith("OpenCV"):
            peer = taken
        print(f"  {name:44}{taken:6.2f} ms  {peer / taken:5.2f}x")


def compare_threads(paths: list[Path], detector: Path) -> None:
    loader = Loader(GREY, "detect", detector)
    cores = joblib.cpu_count()
    batches = chunks([Item(str(path)) for path in paths] * 4, 24)

    def rate(threads: int) -> float:
        taken = seconds(lambda: list(prefetch(loader, batches * threads, threads)))
        return 4 * len(paths) * threads / taken

    one, every = rate(1), rate(cores)
    print(f"  {one:,.0f} images/s on one thread, and {every:,.0f} on {cores}: {every / one:.2f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--source", type=Path, required=True, help="a folder of JPEG face photos")
    parser.add_argument("--detector", help="YuNet's file; by default from the data folder")
    parser.add_argument("--images", type=int, default=100)
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    detector = find_detector(options.detector, data_folder(None) / "weights")
    print(f"{hardware()}; OpenCV {cv2.__version__}; median of {options.repeats}")
    with tempfile.TemporaryDirectory() as folder:
        for size in SIZES:
            files = portraits(options.source, detector, size, options.images)
            paths = [Path(folder, f"{number}.jpg") for number in range(len(files))]
            for path, content in zip(paths, files, strict=True):
                path.write_bytes(content)
            compare(paths, size, detector, options.repeats)
            compare_threads(paths, detector)


if __name__ == "__main__":
    main()
