"""A run as an ONNX model."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from aadcache.errors import AadcacheError, needs_extra
from aadcache.extraction.backbones import Backbone
from aadcache.serving.metadata import onnx_metadata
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
        by_target = self.model(inputs)
        probabilities = [probabilities for probabilities, _ in by_target]
        return probabilities + [classes for _, classes in by_target]


@contextmanager
def _refusing_untraceable() -> Iterator[None]:
    try:
        yield
    except torch.onnx.OnnxExporterError as error:
        cause = error.__cause__ or error
        first_line = str(cause).strip().partition("\n")[0]
        raise AadcacheError(
            f"PyTorch cannot export this model ({type(cause).__name__}: {first_line:.300}). "
            "A module of your own must pass `torch.export`, so it cannot branch on its input's "
            "values or use NumPy. If it is the backbone, --head-only leaves it out. "
            "`predict` works either way."
        ) from error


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
    with warnings.catch_warnings(action="ignore"), _refusing_untraceable():
        program = torch.onnx.export(
            _Deployed(run, model, backbone).eval(),
            (example,),
            input_names=[name],
            output_names=[
                column_prefix(targets, target) + output
                for output in ("probabilities", "prediction")
                for target in targets
            ],
            dynamic_shapes=({0: torch.export.Dim("batch")},),
            dynamo=True,
            optimize=False,  # some versions break a layer that is used twice
            verbose=False,
        )
    assert program is not None
    exported = program.model_proto
    for node in exported.graph.node:  # stack traces, which would show the exporting machine's paths
        del node.metadata_props[:]
    onnx.helper.set_model_props(exported, onnx_metadata(run, from_pixels=backbone is not None))
    return exported.SerializeToString()
