"""A run as an ONNX model."""

import json
import logging
import warnings
from typing import Any

import torch
from torch import Tensor, nn

from aadcache.errors import needs_extra
from aadcache.extraction.backbones import Backbone
from aadcache.images.align import standard_framing
from aadcache.serving.crops import training_crops
from aadcache.store.runs import Run, column_prefix
from aadcache.training.model import TrainedModel


class _Deployed(nn.Module):
    def __init__(self, run: Run, model: TrainedModel, backbone: Backbone | None) -> None:
        super().__init__()
        self.model = model
        self.layer = run.task.layer
        self.backbone = backbone.from_pixels() if backbone else None

    def forward(self, inputs: Tensor) -> list[Tensor]:
        if self.backbone:
            inputs = self.backbone(inputs.float())[self.layer]
        return self.model(inputs)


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


def _metadata(run: Run, *, from_pixels: bool) -> dict[str, str]:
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


def to_onnx(run: Run, model: TrainedModel, backbone: Backbone | None) -> bytes:
    """With a backbone, the input is uint8 pixels; without, raw features."""
    with needs_extra("onnx"):
        import onnx
        import onnxscript  # noqa: F401 - PyTorch's exporter runs on it

    targets = run.task.targets
    if backbone:
        size, channels = backbone.preprocessing.size, backbone.preprocessing.channels
        name = "pixels"
        example = torch.zeros(2, channels, size, size, dtype=torch.uint8)
    else:
        name = "features"
        example = torch.zeros(2, run.cache.width)

    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            _Deployed(run, model, backbone).eval(),
            (example,),
            input_names=[name],
            output_names=[f"{column_prefix(targets, target)}probabilities" for target in targets],
            dynamic_shapes=({0: torch.export.Dim("batch")},),
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    exported = program.model_proto
    for node in exported.graph.node:  # stack traces, which would show the exporting machine's paths
        del node.metadata_props[:]
    onnx.helper.set_model_props(exported, _metadata(run, from_pixels=backbone is not None))
    return exported.SerializeToString()
