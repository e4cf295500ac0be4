"""YuNet in PyTorch, built from its ONNX file, to detect in a batch of views on any device."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from aadcache.errors import AadcacheError, needs_extra
from aadcache.images.detect import CLEAR_SCORE, MAX_OVERLAP, RIVAL_SCORE

_STRIDES = (8, 16, 32)
"""Each output has a row for every cell of a grid with one of these spacings, in pixels."""


class _Node(NamedTuple):
    operation: Callable[[list[Tensor]], Tensor]
    inputs: list[str]
    output: str


class _Candidates(NamedTuple):
    """A face for every cell of the grids. The first two axes are the view and the cell."""

    scores: Tensor
    centres: Tensor
    sizes: Tensor
    points: Tensor


class YuNet:
    def __init__(self, path: Path, device: torch.device) -> None:
        with needs_extra("onnx"):
            from onnx import helper, load, numpy_helper

        graph = load(path, format="protobuf", load_external_data=False).graph
        arrays = {stored.name: numpy_helper.to_array(stored) for stored in graph.initializer}
        self._weights = {name: torch.tensor(array, device=device) for name, array in arrays.items()}
        self._input = graph.input[0].name
        self._nodes = []
        for node in graph.node:
            if node.op_type not in _OPERATIONS:
                raise AadcacheError(
                    f"--detect-on-device cannot run {path}, which has a layer of type "
                    f"{node.op_type}. Leave the flag out, or use the default detector."
                )
            options = {entry.name: helper.get_attribute_value(entry) for entry in node.attribute}
            if node.op_type == "Reshape":
                options["shape"] = arrays[node.input[1]].tolist()
            operation = functools.partial(_OPERATIONS[node.op_type], options)
            self._nodes.append(_Node(operation, list(node.input), node.output[0]))

    def only_faces(self, views: Tensor) -> Tensor:
        """(view, point, x or y): the five points of each view's one clear face, or else NaN.

        `views` is (view, BGR, row, column), from 0 to 255, in squares with a multiple of 32 pixels.
        """
        candidates = _candidates(self._outputs(views), side=views.shape[-1])
        best_scores, cells = candidates.scores.max(dim=1)
        rows = torch.arange(len(views), device=views.device)
        best = _Candidates(*(values[rows, cells, None] for values in candidates))
        # OpenCV's non-maximum suppression leaves one face if the best box overlaps all others.
        is_rival = (candidates.scores >= RIVAL_SCORE) & (_overlap(best, candidates) <= MAX_OVERLAP)
        is_clear = (best_scores >= CLEAR_SCORE) & ~is_rival.any(dim=1)
        return torch.where(is_clear[:, None, None], best.points[:, 0], torch.nan)

    def _outputs(self, views: Tensor) -> dict[str, Tensor]:
        values = {**self._weights, self._input: views.contiguous(memory_format=torch.channels_last)}
        for node in self._nodes:
            values[node.output] = node.operation([values[name] for name in node.inputs if name])
        return values


def _candidates(outputs: dict[str, Tensor], side: int) -> _Candidates:
    """Decode the outputs as OpenCV's FaceDetectorYN does."""
    by_stride = []
    for stride in _STRIDES:
        boxes, points = outputs[f"bbox_{stride}"], outputs[f"kps_{stride}"]
        steps = torch.arange(side // stride, device=boxes.device)
        cells = torch.cartesian_prod(steps, steps).flip(1)  # x and y, row by row
        by_stride.append(
            _Candidates(
                scores=(outputs[f"cls_{stride}"] * outputs[f"obj_{stride}"]).sqrt()[..., 0],
                centres=(cells + boxes[..., :2]) * stride,
                sizes=boxes[..., 2:].exp() * stride,
                points=(cells[:, None] + points.unflatten(2, (5, 2))) * stride,
            )
        )
    return _Candidates(*(torch.cat(parts, dim=1) for parts in zip(*by_stride, strict=True)))


def _overlap(first: _Candidates, second: _Candidates) -> Tensor:
    """The intersection over union of their boxes."""
    start = torch.maximum(first.centres - first.sizes / 2, second.centres - second.sizes / 2)
    end = torch.minimum(first.centres + first.sizes / 2, second.centres + second.sizes / 2)
    shared = (end - start).clamp(min=0).prod(dim=2)
    return shared / (first.sizes.prod(dim=2) + second.sizes.prod(dim=2) - shared)


def _convolve(options: dict[str, Any], inputs: list[Tensor]) -> Tensor:
    features, weight, *bias = inputs
    return functional.conv2d(
        features,
        weight,
        bias[0] if bias else None,
        stride=options.get("strides", 1),
        padding=options.get("pads", [0, 0])[:2],
        groups=options.get("group", 1),
    )


def _max_pool(options: dict[str, Any], inputs: list[Tensor]) -> Tensor:
    return functional.max_pool2d(inputs[0], options["kernel_shape"], options["strides"])


def _reshape(options: dict[str, Any], inputs: list[Tensor]) -> Tensor:
    """The file's shapes are for one picture, so the batch's length takes the place of their 1."""
    return inputs[0].reshape(len(inputs[0]), *options["shape"][1:])


_OPERATIONS: dict[str, Callable[[dict[str, Any], list[Tensor]], Tensor]] = {
    "Add": lambda _, inputs: inputs[0] + inputs[1],
    "Conv": _convolve,
    "MaxPool": _max_pool,
    "Relu": lambda _, inputs: inputs[0].relu(),
    "Reshape": _reshape,
    # YuNet resizes only to go from one grid to the next finer one.
    "Resize": lambda _, inputs: functional.interpolate(inputs[0], scale_factor=2),
    "Sigmoid": lambda _, inputs: inputs[0].sigmoid(),
    "Transpose": lambda options, inputs: inputs[0].permute(options["perm"]),
}
