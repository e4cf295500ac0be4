"""Finding out which face crops a run was trained on."""

from pathlib import Path

from PIL import Image

from aadcache.datasets import dataset
from aadcache.datasets.crops import Crops
from aadcache.store.runs import Run


def training_crops(run: Run) -> Crops | None:
    """The crops that a run was trained on, unaligned; None if it was trained on anything else.

    A run does not record its images' size. If they are still in place, one of them tells which
    edition it was. If not, it is taken to be the data set's usual one.
    """
    cache = run.cache
    if cache.recipe.is_imported or cache.recipe.align != "none":
        return None
    editions = dataset(cache.dataset).editions
    if not editions:
        return None
    size = picture_size(training_root(run) / run.predictions(["file"])["file"].iloc[0])
    if size is None:
        return editions[0]
    same_size = [crops for crops in editions if crops.framing.size == size]
    same_shape = [crops for crops in editions if crops.has_shape(size)]
    matching = same_size or same_shape
    return matching[0] if matching else None


def training_root(run: Run) -> Path:
    return Path(run.cache.origin.root or "")


def picture_size(path: Path) -> tuple[int, int] | None:
    """Width and height from a file's header, or None if it is not a picture."""
    if not path.is_file():
        return None
    try:
        with Image.open(path) as image:
            return image.size
    except (OSError, ValueError, Image.DecompressionBombError):
        return None
