"""What an exported ONNX file says about itself."""

import json
from typing import Any

from aadcache.images.align import standard_framing
from aadcache.serving.crops import training_crops
from aadcache.store.runs import Run, column_prefix


def _face_position(run: Run) -> dict[str, Any]:
    """Where the face lay in the training images, in shares of their width and height."""
    crops = training_crops(run)
    framing = crops.framing if crops else standard_framing(1)
    width, height = framing.size
    return {
        "eyes": (framing.eyes[0] / width, framing.eyes[1] / height),
        "eyes_to_mouth": framing.eyes_to_mouth / height,
        "aspect": width / height,
    }


def onnx_metadata(run: Run, *, from_pixels: bool) -> dict[str, str]:
    """What a user of the file needs to know: the classes, and how to prepare the input."""
    targets, recipe = run.task.targets, run.cache.recipe
    metadata = {
        "run": run.id,
        "targets": json.dumps(targets),
        "recipe": json.dumps(recipe.to_json()),
    }
    for target in targets:
        key = f"{column_prefix(targets, target)}classes"
        metadata[key] = json.dumps(run.record.categories[target])
    if from_pixels:
        preprocessing = {
            "input": "uint8 (batch, channel, row, column); normalised inside the model",
            **recipe.preprocessing,
            "align": recipe.align,
            **_face_position(run),
        }
    else:
        preprocessing = {
            "input": "float32 (batch, feature); standardised inside the model",
            "layer": run.task.layer,
        }
    metadata["preprocessing"] = json.dumps(preprocessing)
    return metadata
