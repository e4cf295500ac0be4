"""The detector's answers in the data folder's caches, which spare a later backbone the search."""

from contextlib import suppress
from pathlib import Path

from aadcache.errors import AadcacheError
from aadcache.images.loader import Detection
from aadcache.images.unusable import NO_FACE
from aadcache.store.cache import Cache, cache_names, cache_path
from aadcache.store.recipe_record import RecipeRecord


def stored_detections(data: Path, recipe: RecipeRecord) -> dict[str, Detection]:
    """By the SHA-256 of the image, from every cache whose faces were found as `recipe` would."""
    detections: dict[str, Detection] = {}
    if recipe.align != "detect":
        return detections
    for name in cache_names(data):
        # A cache that is damaged, private or of a newer format only means more faces to find.
        with suppress(AadcacheError, OSError), Cache(cache_path(data, name)) as cache:
            if _what_decides_landmarks(cache.recipe) == _what_decides_landmarks(recipe):
                detections |= _detections_in(cache)
    return detections


def _what_decides_landmarks(recipe: RecipeRecord) -> tuple[object, ...]:
    return recipe.align, recipe.detector_sha256, recipe.quick_pass, recipe.revision


def _detections_in(cache: Cache) -> dict[str, Detection]:
    detections = {}
    for sha256 in cache.skipped.loc[cache.skipped["_reason"] == NO_FACE, "sha256"]:
        detections[sha256] = Detection(sha256, ())
    for sha256, landmarks in zip(cache.labels["sha256"], cache.landmarks.tolist(), strict=True):
        detections[sha256] = Detection(sha256, tuple(landmarks))
    return detections
