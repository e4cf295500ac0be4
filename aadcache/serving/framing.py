"""Framing new photos as a run's training images were framed.

Some data sets are published as *crops*: small pictures with the face in a set place. Each such set
is an *edition*. A run that was trained on crops takes a crop as in training, and cuts any other
picture to look like one. For other runs, or with `--align`, every picture is aligned in one way.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from aadcache.datasets import DATASETS, dataset
from aadcache.datasets.definition import Crops
from aadcache.datasets.files import picture_size
from aadcache.errors import AadcacheError
from aadcache.extraction.downloads import find_detector
from aadcache.images.align import align, standard_framing
from aadcache.images.decode import decode
from aadcache.images.loader import Item, Loader
from aadcache.images.preprocessing import Preprocessing
from aadcache.progress import log
from aadcache.protocol.framing import KNOWN_FRAMINGS, Alignment
from aadcache.serving.backbone import recorded_file
from aadcache.store.files import file_sha256
from aadcache.store.runs import Run


@dataclass(frozen=True, kw_only=True)
class CropOrPhotoLoader(Loader):
    """Treats crops as in training, and puts the face of any other picture in the same place."""

    crops: Crops
    uncertain: frozenset[str]
    """The paths of the pictures that only the detector can tell from crops."""

    def framed(self, item: Item, content: bytes) -> tuple[Image.Image, np.ndarray]:
        if self.detector and item.path in self.uncertain:
            from aadcache.images.detect import find_landmarks

            image = decode(content, "RGB")
            landmarks = find_landmarks(image, self.detector, self.quick_pass)
            if not self.crops.has_framing(image.size, landmarks):
                return self._aligned(image, landmarks), landmarks
        # Decoded as in extraction: a JPEG's own grey differs a little from the grey of its colours.
        return Loader(self.preprocessing, self.alignment).framed(item, content)

    def _aligned(self, image: Image.Image, landmarks: np.ndarray) -> Image.Image:
        if self.alignment == "none":
            return align(image, landmarks, self.crops.framing, self.warp_library)
        framing = standard_framing(self.preprocessing.side)
        image = image.convert(self.preprocessing.mode)
        return align(image, landmarks.astype(np.float32), framing, self.warp_library)


def loader_of(
    run: Run,
    items: Sequence[Item],
    preprocessing: Preprocessing,
    *,
    alignment: Alignment | None,
    detector: str | Path | None,
    folder: Path,
) -> Loader:
    """`alignment` and `detector` are the user's, if given. `folder` holds downloaded files."""
    recipe, crops = run.cache.recipe, training_crops(run)
    if crops and alignment is None:
        uncertain = [item.path for item in items if _may_be_photo(Path(item.path), crops, run)]
        detector_file = None
        if detector:
            detector_file = find_detector(detector, folder)
        elif uncertain:  # the detector is fetched only if some picture needs it
            detector_file = _detector_for_crops(run, uncertain[0], folder)
        return CropOrPhotoLoader(
            preprocessing,
            recipe.align,
            detector_file,
            quick_pass=recipe.quick_pass,
            crops=crops,
            uncertain=frozenset(uncertain),
        )

    if alignment is None and recipe.align == "none":
        log.info(
            "The images are used whole, as in training. If the run was trained on face crops and "
            "these are whole photos, give --align detect."
        )
    alignment = alignment or recipe.align
    if detector and alignment != "detect":
        raise AadcacheError(
            f"--detector would not be used, since the alignment is '{alignment}'. "
            "Add --align detect, or leave --detector out."
        )
    detector_file = _detector_of(run, detector, folder) if alignment == "detect" else None
    framing = crops.framing if crops and recipe.align == "none" else None
    return Loader(preprocessing, alignment, detector_file, framing, recipe.quick_pass)


def training_crops(run: Run) -> Crops | None:
    """The crops that a run was trained on, whole or cut by their known framing; else None.

    A run does not record its images' size. If they are still in place, one of them tells which
    edition it was. If not, it is taken to be the data set's usual one.
    """
    cache = run.cache
    if known := KNOWN_FRAMINGS.get(cache.recipe.align):
        every_edition = [crops for name in DATASETS for crops in dataset(name).editions]
        return next(crops for crops in every_edition if crops.framing == known)
    if cache.recipe.is_imported or cache.recipe.align != "none":
        return None
    editions = dataset(cache.dataset).editions
    if not editions:
        return None
    size = picture_size(Path(cache.origin.root or "", run.predictions(["file"])["file"].iloc[0]))
    if size is None:
        return editions[0]
    same_size = [crops for crops in editions if crops.framing.size == size]
    same_shape = [crops for crops in editions if crops.framing.has_shape(size)]
    matching = same_size or same_shape
    return matching[0] if matching else None


def _may_be_photo(path: Path, crops: Crops, run: Run) -> bool:
    """A picture may be a whole photo, unless its name and its size or folder mark it a crop."""
    size = picture_size(path)
    if size is None:
        return False  # the loader will give the reason
    path = Path(os.path.normpath(path))
    in_training_folder = path.is_relative_to(os.path.normpath(run.cache.origin.root or ""))
    return not (crops.has_name(path) and (size == crops.framing.size or in_training_folder))


def _detector_for_crops(run: Run, example: str, folder: Path) -> Path:
    try:
        return find_detector(None, folder)
    except AadcacheError as error:
        raise AadcacheError(
            f"Run {run.id} was trained on {run.cache.dataset}'s face crops, and needs "
            f"the face detector to frame pictures such as {example} alike. Name it with "
            f"--detector, or give --align {run.cache.recipe.align} if they are all such crops "
            f"already.\n{error}"
        ) from error


def _detector_of(run: Run, given: str | Path | None, folder: Path) -> Path:
    """If the training images were aligned by a detector, only that one will do."""
    detector_file = find_detector(given or recorded_file(run.cache.origin.detector, folder), folder)
    trained_with = run.cache.recipe.detector_sha256
    if trained_with and file_sha256(detector_file) != trained_with:
        raise AadcacheError(
            f"{detector_file} is not the detector that run {run.id} was made with "
            f"(SHA-256 {trained_with}). Name that one with --detector."
        )
    return detector_file
