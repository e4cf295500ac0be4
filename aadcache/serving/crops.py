"""Finding out which face crops a run was trained on."""

from pathlib import Path

from aadcache.datasets import DATASETS, dataset
from aadcache.datasets.definition import Crops
from aadcache.datasets.files import picture_size
from aadcache.protocol.framing import KNOWN_FRAMINGS
from aadcache.store.runs import Run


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
    size = picture_size(training_root(run) / run.predictions(["file"])["file"].iloc[0])
    if size is None:
        return editions[0]
    same_size = [crops for crops in editions if crops.framing.size == size]
    same_shape = [crops for crops in editions if crops.framing.has_shape(size)]
    matching = same_size or same_shape
    return matching[0] if matching else None


def training_root(run: Run) -> Path:
    return Path(run.cache.origin.root or "")
