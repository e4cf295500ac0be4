"""What an exported ONNX file says about itself."""

import json
from typing import Any

import PIL

from aadcache.datasets.definition import Crops
from aadcache.images.align import standard_framing
from aadcache.images.preprocessing import Preprocessing
from aadcache.protocol.framing import KNOWN_FRAMINGS, Framing
from aadcache.serving import pixel_steps
from aadcache.serving.crops import training_crops
from aadcache.store.recipe_record import RecipeRecord
from aadcache.store.runs import Run, column_prefix

_CROPS_OR_PHOTOS = (
    "The model was trained on face crops. `steps` is for pictures that are framed as those were. "
    "For any other photo, follow `steps_for_photos`, which cuts such a crop out of it."
)
_KNOWN_LANDMARKS = (
    "The face lies in one place in every such crop. Multiply `points` by image.width / width to "
    "get x and y of the left eye, the right eye and the mouth."
)


def onnx_metadata(run: Run, *, from_pixels: bool) -> dict[str, str]:
    """What a user of the file needs to know: the classes, and how to prepare the input."""
    targets = run.task.targets
    metadata = {
        "run": run.id,
        "targets": json.dumps(targets),
        "recipe": json.dumps(run.cache.recipe.to_json()),
        "operating_point": run.settings.operating_point,
        "positive": run.settings.positive,
    }
    for target in targets:
        key = f"{column_prefix(targets, target)}classes"
        metadata[key] = json.dumps(run.record.categories[target])
    metadata["preprocessing"] = json.dumps(_of_pixels(run) if from_pixels else _of_features(run))
    return metadata


def _of_features(run: Run) -> dict[str, Any]:
    described: dict[str, Any] = {
        "input": "float32 (batch, feature); standardised inside the model",
        "layer": run.task.layer,
    }
    if run.cache.origin.feature_columns:
        described["columns"] = run.cache.origin.feature_columns
    return described


def _of_pixels(run: Run) -> dict[str, Any]:
    recipe, crops = run.cache.recipe, training_crops(run)
    preprocessing = Preprocessing.from_json(recipe.preprocessing)
    described = {
        "input": "uint8 (batch, channel, row, column); normalised inside the model",
        **preprocessing.to_json(),
        "align": recipe.align,
        **_face_position(crops if recipe.align == "none" else None),
        "library": f"Pillow {PIL.__version__}",
        "steps": _steps_of_training(recipe, preprocessing),
    }
    if crops:
        described["note"] = _CROPS_OR_PHOTOS
        described["steps_for_photos"] = _steps_for_photos(recipe, preprocessing, crops)
    return described


def _steps_for_photos(
    recipe: RecipeRecord, preprocessing: Preprocessing, crops: Crops
) -> list[pixel_steps.Step]:
    if recipe.align == "none":
        return pixel_steps.steps_to_cut_a_crop(preprocessing, crops.framing)
    framing = standard_framing(preprocessing.side)
    return pixel_steps.steps_with_detector(preprocessing, framing, recipe)


def _steps_of_training(
    recipe: RecipeRecord, preprocessing: Preprocessing
) -> list[pixel_steps.Step]:
    framing = standard_framing(preprocessing.side)
    if recipe.align == "detect":
        return pixel_steps.steps_with_detector(preprocessing, framing, recipe)
    if recipe.align == "landmarks":
        return pixel_steps.steps_with_given_landmarks(preprocessing, framing)
    if known := KNOWN_FRAMINGS.get(recipe.align):
        steps = pixel_steps.steps_with_given_landmarks(preprocessing, framing)
        return [_known_landmarks(known) if step["step"] == "landmarks" else step for step in steps]
    return pixel_steps.unaligned_steps(preprocessing)


def _known_landmarks(known: Framing) -> pixel_steps.Step:
    return {
        "step": "known_landmarks",
        "points": known.landmarks,
        "width": known.size[0],
        "rule": _KNOWN_LANDMARKS,
    }


def _face_position(crops: Crops | None) -> dict[str, Any]:
    """Where the face lay in the training images, in shares of their width and height."""
    framing = crops.framing if crops else standard_framing(1)
    width, height = framing.size
    return {
        "eyes": (framing.eyes[0] / width, framing.eyes[1] / height),
        "eyes_to_mouth": framing.eyes_to_mouth / height,
        "aspect": width / height,
    }
