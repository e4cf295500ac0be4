"""An ONNX file with YuNet's layers and outputs, which OpenCV runs. A face is a white patch."""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from PIL import Image, ImageDraw

# In cells of the coarsest grid: the eyes, the nose and the corners of the mouth.
POINTS = np.array([[0.15, 0.15], [0.85, 0.15], [0.5, 0.5], [0.25, 0.85], [0.75, 0.85]])


def portrait(path, seed, size=(200, 240), patches=((0.5, 0.5, 0.22),)):
    """Dark noise with white squares. Each has x, y and half its side, as shares of the picture."""
    coarse = np.random.default_rng(seed).integers(0, 90, (9, 9, 3), np.uint8)
    image = Image.fromarray(coarse).resize(size, Image.Resampling.BICUBIC)
    for x, y, half in patches:
        centre, radius = np.multiply((x, y), size), half * max(size)
        ImageDraw.Draw(image).rectangle([*(centre - radius), *(centre + radius)], (255, 250, 245))
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    image.save(path)
    return Path(path)


class _Graph:
    def __init__(self):
        self.nodes, self.constants = [], []

    def constant(self, values, dtype=np.float32):
        name = f"constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.array(values, dtype), name))
        return name

    def add(self, kind, *inputs, name=None, **options):
        name = name or f"value{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [name], **options))
        return name

    def convolve(self, source, weight, bias, **options):
        weights = self.constant(weight), self.constant(bias)
        return self.add("Conv", source, *weights, kernel_shape=np.shape(weight)[2:], **options)

    def head(self, name, source, weight, bias):
        values = self.convolve(source, np.reshape(weight, (-1, 3, 1, 1)), bias)
        values = self.add("Transpose", values, perm=[0, 2, 3, 1])
        shape = self.constant([1, -1, len(bias)], np.int64)
        if len(bias) > 1:
            return self.add("Reshape", values, shape, name=name)
        return self.add("Sigmoid", self.add("Reshape", values, shape), name=name)


def save_yunet(path="yunet.onnx", seed=0):
    """Its points move with the colours around a face, so that any difference in pixels shows."""
    rng = np.random.default_rng(seed)
    graph = _Graph()
    average = np.eye(3)[:, :, None, None] * np.ones((8, 8)) / (64 * 255)
    fine = graph.add("Relu", graph.convolve("input", average, np.zeros(3), strides=[8, 8]))
    coarse = graph.convolve(fine, np.ones((3, 1, 4, 4)) / 16, np.zeros(3), strides=[4, 4], group=3)
    scales = graph.constant([]), graph.constant([1, 1, 2, 2])
    nearest = {"mode": "nearest", "nearest_mode": "floor"}
    doubled = graph.add(
        "Resize", coarse, *scales, coordinate_transformation_mode="asymmetric", **nearest
    )
    pooled = graph.add("MaxPool", fine, kernel_shape=[2, 2], strides=[2, 2])
    grids = {8: fine, 16: graph.add("Add", doubled, pooled), 32: coarse}

    outputs = []
    for stride, grid in grids.items():
        threshold = -21 if stride == 32 else -99  # only the coarsest grid finds faces
        for name in ("cls", "obj"):
            outputs.append(graph.head(f"{name}_{stride}", grid, [10, 10, 10], [threshold]))
        outputs.append(graph.head(f"bbox_{stride}", grid, np.zeros(12), [0.5, 0.5, 0, 0]))
        around = graph.convolve(
            grid, rng.normal(0, 0.3, (3, 1, 3, 3)), np.zeros(3), pads=[1] * 4, group=3
        )
        outputs.append(graph.head(f"kps_{stride}", around, rng.normal(0, 0.02, 30), POINTS.ravel()))

    pixels = helper.make_tensor_value_info("input", TensorProto.FLOAT, [1, 3, 640, 640])
    results = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs]
    whole = helper.make_graph(graph.nodes, "yunet", [pixels], results, graph.constants)
    model = helper.make_model(whole, opset_imports=[helper.make_opsetid("", 11)], ir_version=6)
    onnx.save(onnx.shape_inference.infer_shapes(model), path)
    return Path(path).absolute()
