"""Timing `extract` and its peer on the same images and weights, for gpu.py.

Each side runs on a few images first, in the same process, so that imports and CUDA's start-up are
set aside. aadcache's time still includes reading the labels and loading the weights.
"""

import os
from argparse import Namespace
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path
from statistics import median

import h5py
import numpy as np
import torch
from common import seconds
from plain_extract import Faces, Reader, plain_extract

import aadcache
from aadcache.extraction.backbones import load_backbone
from aadcache.store.cache import cache_path


class Contest:
    """`options.folder` must hold the data set twice: `few` to warm up with, and `all` to time."""

    def __init__(self, backbone: str, dataset: str, options: Namespace) -> None:
        self.backbone = backbone
        self.dataset = dataset
        self.folder: Path = options.folder
        self.repeats: int = options.repeats
        self.device = "cuda:0" if options.device == "cuda" else "cpu"  # the peer uses one GPU
        self.paths = {
            images: sorted((self.folder / images).rglob("*.[jJ][pP][gG]"))
            for images in ("few", "all")
        }
        self.network = load_backbone(backbone, "random", self.folder).network.eval()
        self.weights = self.folder / "weights.pth"
        torch.save(self.network.state_dict(), self.weights)
        self.network.to(self.device)

    def script_speed(self, read: Reader) -> float:
        output = self.folder / "script.h5"

        def extract(images: str) -> None:
            plain_extract(self.network, Faces(self.paths[images], read), self.device, output)

        return self._speed(extract, lambda images: output)

    def our_speed(self, name: str = "first", **flags: object) -> float:
        """The cache stays, so one of another `name` finds its faces known."""
        extract = partial(self._extract, name=name, **flags)
        return self._speed(extract, partial(self._cache, name=name))

    def error(self) -> float:
        """Of the first cache of `few`: its largest difference from fp32, over the largest value."""
        found = self._features("first")
        return max(
            float(np.abs(found[layer] - exact).max() / np.abs(exact).max())
            for layer, exact in self._exact_features.items()
        )

    @cached_property
    def _exact_features(self) -> dict[str, np.ndarray]:
        self._extract("few", "exact", precision="fp32")
        return self._features("exact")

    def _features(self, name: str) -> dict[str, np.ndarray]:
        with h5py.File(self._cache("few", name)) as file:
            return {layer: values[:] for layer, values in file["features"].items()}

    def _extract(self, images: str, name: str, **flags: object) -> None:
        cache = aadcache.extract(
            self.dataset,
            root=self.folder / images,
            backbone=self.backbone,
            weights=self.weights,
            device=self.device,
            name=name,
            data=self._data(images),
            **flags,
        )
        if skipped := len(cache.skipped):
            print(f"{skipped:,} of {len(self.paths[images]):,} images were skipped.", flush=True)

    def _data(self, images: str) -> Path:
        """`few` and `all` have a data folder each, or the warm-up would find faces for the run."""
        return self.folder / f"data-{images}"

    def _cache(self, images: str, name: str) -> Path:
        return cache_path(self._data(images), name)

    def _speed(self, extract: Callable[[str], None], output_of: Callable[[str], Path]) -> float:
        """In images a second."""

        def from_scratch(images: str) -> float:
            output_of(images).unlink(missing_ok=True)
            os.sync()  # so that no side waits for what the other has written
            return seconds(partial(extract, images))

        from_scratch("few")
        return len(self.paths["all"]) / median(from_scratch("all") for _ in range(self.repeats))
