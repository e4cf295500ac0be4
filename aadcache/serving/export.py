"""A run as an ONNX model, whose metadata says how to prepare its input."""

import io
import json
import logging
import warnings
from typing import Any

import PIL
import torch
from torch import Tensor, nn

from aadcache.errors import AadcacheError, needs_extra
from aadcache.extraction.backbones import Backbone
from aadcache.images import detect
from aadcache.images.align import MAX_OVERSAMPLING, standard_framing
from aadcache.images.preprocessing import Preprocessing
from aadcache.protocol.framing import KNOWN_FRAMINGS, Alignment, Framing
from aadcache.serving.framing import training_crops
from aadcache.store.records import ONNX, RecipeRecord
from aadcache.store.runs import Run, column_prefix
from aadcache.training.model import TrainedModel

Step = dict[str, Any]
"""One step from an image file to the model's pixels: its name in `step`, and its numbers."""

_MOST_BYTES_INLINE = 1024
_MOST_BYTES_IN_ONE_FILE = 1_900_000_000


class _Deployed(nn.Module):
    def __init__(self, run: Run, model: TrainedModel, backbone: Backbone | None) -> None:
        super().__init__()
        self.model = model
        self.layer = run.task.layer
        self.backbone = backbone.from_pixels() if backbone else None

    def forward(self, inputs: Tensor) -> list[Tensor]:
        if self.backbone:
            inputs = self.backbone(inputs.float())[self.layer]
        by_target = self.model(inputs)
        probabilities = [probabilities for probabilities, _ in by_target]
        return probabilities + [classes for _, classes in by_target]


def to_onnx(
    run: Run, model: TrainedModel, backbone: Backbone | None, data_name: str
) -> tuple[bytes, bytes]:
    """With a backbone, the input is uint8 pixels; without, raw features.

    Returns the model's file, and the file `data_name`, which is empty unless it must hold weights.
    """
    with needs_extra("onnx"):
        import onnx
        import onnxscript  # noqa: F401 - PyTorch's exporter runs on it

    targets = run.task.targets
    inner: Any = backbone.network if backbone and backbone.name == ONNX else None
    fixed_batch = inner.batch_size if inner else 0
    if backbone:
        size, channels = backbone.preprocessing.size, backbone.preprocessing.channels
        name = "pixels"
        example = torch.zeros(fixed_batch or 2, channels, size, size, dtype=torch.uint8)
    else:
        name = "features"
        example = torch.zeros(2, run.cache.width)
    outputs = [
        column_prefix(targets, target) + output
        for output in ("probabilities", "prediction")
        for target in targets
    ]

    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                _Deployed(run, model, backbone).eval(),
                (example,),
                input_names=[name],
                output_names=outputs,
                dynamic_shapes=None if fixed_batch else ({0: torch.export.Dim("batch")},),
                dynamo=True,
                optimize=False,  # some versions break a layer that is used twice
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = error.__cause__ or error
        first_line = str(cause).strip().partition("\n")[0]
        raise AadcacheError(
            f"PyTorch cannot export this model ({type(cause).__name__}: {first_line:.300}). "
            "A module of your own must pass `torch.export`, so it cannot branch on its input's "
            "values or use NumPy. If it is the backbone, --head-only leaves it out. "
            "`predict` works either way."
        ) from error
    assert program is not None
    exported = program.model_proto
    for node in exported.graph.node:  # stack traces, which would show the exporting machine's paths
        del node.metadata_props[:]
    if inner:
        exported = inner.put_into(exported)
    onnx.helper.set_model_props(exported, onnx_metadata(run, from_pixels=backbone is not None))
    data = _take_out_weights(exported, data_name)
    return exported.SerializeToString(), data


def _take_out_weights(exported: Any, data_name: str) -> bytes:
    """An ONNX file cannot pass 2 GB. So large weights become *external data*, which is returned."""
    from onnx.external_data_helper import set_external_data

    large = [one for one in exported.graph.initializer if len(one.raw_data) > _MOST_BYTES_INLINE]
    if sum(len(tensor.raw_data) for tensor in large) < _MOST_BYTES_IN_ONE_FILE:
        return b""
    data = io.BytesIO()
    for tensor in large:
        set_external_data(tensor, data_name, offset=data.tell(), length=len(tensor.raw_data))
        data.write(tensor.raw_data)
        tensor.ClearField("raw_data")
    return data.getvalue()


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
    metadata["preprocessing"] = json.dumps(
        _describe_pixels(run) if from_pixels else _describe_features(run)
    )
    return metadata


def _describe_features(run: Run) -> dict[str, Any]:
    described: dict[str, Any] = {
        "input": "float32 (batch, feature); standardised inside the model",
        "layer": run.task.layer,
    }
    if run.cache.origin.feature_columns:
        described["columns"] = run.cache.origin.feature_columns
    return described


def _describe_pixels(run: Run) -> dict[str, Any]:
    recipe, crops = run.cache.recipe, training_crops(run)
    preprocessing = Preprocessing.from_json(recipe.preprocessing)
    framing = crops.framing if crops and recipe.align == "none" else standard_framing(1)
    width, height = framing.size  # only shares of these are given, so any side will do
    resizing = _resizing_steps(preprocessing)
    described = {
        "input": "uint8 (batch, channel, row, column); normalised inside the model",
        **preprocessing.to_json(),
        "align": recipe.align,
        # Where the face lay in the training images, in shares of their width and height.
        "eyes": (framing.eyes[0] / width, framing.eyes[1] / height),
        "eyes_to_mouth": framing.eyes_to_mouth / height,
        "aspect": width / height,
        "library": f"Pillow {PIL.__version__}",
        "steps": _framing_steps(recipe.align, recipe, preprocessing) + resizing,
    }
    # A run that was trained on a data set's face crops also says how to cut a whole photo alike.
    if crops and recipe.align == "none":
        # Such a crop is cut out in colour, whereas aligned faces are made grey before the warp.
        decode, search, convert, _ = _framing_steps("detect", recipe, preprocessing)
        cut = _align_step(crops.framing) | {"landmark_type": "float64"}
        described["steps_for_photos"] = [decode, search, cut, convert, *resizing]
    elif crops:
        described["steps_for_photos"] = _framing_steps("detect", recipe, preprocessing) + resizing
    return described


def _framing_steps(
    alignment: Alignment, recipe: RecipeRecord, preprocessing: Preprocessing
) -> list[Step]:
    """What `Loader.framed` does."""
    decode = {"step": "decode", "mode": preprocessing.mode}
    align = _align_step(standard_framing(preprocessing.side))
    if alignment == "none":
        return [decode]
    if alignment == "landmarks":
        return [decode, {"step": "landmarks"}, align]
    if known := KNOWN_FRAMINGS.get(alignment):
        landmarks = {"step": "known_landmarks", "points": known.landmarks, "width": known.size[0]}
        return [decode, landmarks, align]
    if recipe.quick_pass:
        align["library"] = "OpenCV"
    convert = {"step": "convert", "mode": preprocessing.mode}
    return [{"step": "decode", "mode": "RGB"}, _detect_step(recipe), convert, align]


def _detect_step(recipe: RecipeRecord) -> Step:
    quick = {
        "thumbnail_side": detect.THUMBNAIL_SIDE,
        "view_side": detect.VIEW_SIDE,
        "rival_score": detect.RIVAL_SCORE,
        "clear_score": detect.CLEAR_SCORE,
        "smallest_face": detect.SMALLEST_FACE,
        "max_reach": detect.MAX_REACH,
        "plain_face": detect.PLAIN_FACE,
        "mirrored_face": detect.MIRRORED_FACE,
        "nearly_close_up": detect.NEARLY_CLOSE_UP,
        "max_disagreement": detect.MAX_DISAGREEMENT,
    }
    return {
        "step": "detect",
        "model": "YuNet",
        "sha256": recipe.detector_sha256,
        "quick_pass": quick if recipe.quick_pass else None,
        "score_threshold": detect.MIN_SCORE,
        "longer_sides": detect.LONGER_SIDES,
        "min_side": detect.MIN_SIDE,
        "close_up_side": detect.CLOSE_UP,
    }


def _align_step(framing: Framing) -> Step:
    width, height = framing.size
    return {
        "step": "align",
        "landmark_type": "float32",
        "width": width,
        "height": height,
        "eyes": framing.eyes,
        "eyes_to_mouth": framing.eyes_to_mouth,
        "max_oversampling": MAX_OVERSAMPLING,
        "filter": "bilinear",
        "library": "Pillow",
    }


def _resizing_steps(preprocessing: Preprocessing) -> list[Step]:
    """What `Preprocessing.apply` does."""
    resize: Step = {
        "step": "resize",
        "fit": preprocessing.resize,
        "side": preprocessing.side,
        "filter": preprocessing.interpolation,
    }
    if preprocessing.resize == "border":
        resize["fill"] = preprocessing.fill
    crop = {"step": "crop", "size": preprocessing.size}
    channels = ["R", "G", "B"] if preprocessing.mode == "RGB" else ["grey"]
    return [resize, crop, {"step": "array", "channels": channels}]
