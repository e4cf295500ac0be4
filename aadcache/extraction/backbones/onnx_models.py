"""An ONNX file from any framework, run by ONNX Runtime.

Its first output is the layer `embedding`, or with classes the layer `logits`. In that case the
embedding is what the last matrix product reads, if the graph ends in one.
"""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import fields
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from aadcache.errors import AadcacheError, listing, needs_extra
from aadcache.extraction.backbones import Backbone
from aadcache.extraction.backbones.classifiers import ONLY_RESHAPE, as_logits, sums_to_one
from aadcache.extraction.downloads import reason_of
from aadcache.images.decode import describe_placeholder
from aadcache.images.preprocessing import Preprocessing
from aadcache.store.files import digest, file_sha256
from aadcache.store.records import DECISIONS, LOGITS, ONNX

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # or it may report on the user's model
with needs_extra("onnx"):
    import onnx
    import onnx.version_converter
    import onnxruntime

_OUR_DOMAIN = "aadcache"
_CUDA = "CUDAExecutionProvider"
_DTYPES = {
    onnx.TensorProto.FLOAT: torch.float32,
    onnx.TensorProto.FLOAT16: torch.float16,
    onnx.TensorProto.DOUBLE: torch.float64,
    onnx.TensorProto.UINT8: torch.uint8,
}
_AFTER_THE_LAST_PRODUCT = {*ONLY_RESHAPE, "softmax", "logsoftmax", "sigmoid", "add"}


class OnnxNetwork(nn.Module):
    """Takes normalised (image, channel, row, column), and feeds them as the file wants them."""

    def __init__(self, path: Path, model: onnx.ModelProto, *, has_classes: bool) -> None:
        super().__init__()
        self.path, self.device, self.has_classes = path.absolute(), "cpu", has_classes
        self.digest = digest([file_sha256(file) for file in (path, *_external_files(path, model))])
        self.input_name, self.dtype, shape = _input_of(path, model.graph)
        self.batch_size, *sides = shape
        """Here and in `sides`, 0 means that the file leaves it free."""
        self.channels_last = sides[0] not in (1, 3)
        self.channels = sides.pop(-1 if self.channels_last else 0)
        self.sides = sides
        self.mean: Sequence[float] = ()
        self.std: Sequence[float] = ()
        """These two undo the normalisation, for a file that takes bytes."""

        self.outputs = {LOGITS if has_classes else "embedding": model.graph.output[0].name}
        self.last_step = ""
        if has_classes:
            self.last_step, embedding = _ending(model.graph)
            self.outputs = {"embedding": embedding} | self.outputs if embedding else self.outputs
        self.examples: list[Tensor] = []
        """Each output for one batch, which tells an export their shapes and types."""

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        if self.dtype == torch.uint8:
            mean, std = (images.new_tensor(one).view(-1, 1, 1) for one in (self.mean, self.std))
            images = (255 * (images * std + mean)).round()
        if self.channels_last:
            images = images.permute(0, 2, 3, 1)
        run = self._placeholder if torch.onnx.is_in_onnx_export() else self.run
        layers = dict(zip(self.outputs, run(images.to(self.dtype)), strict=True))

        if self.has_classes:
            layers[LOGITS] = as_logits(layers[LOGITS], self.last_step)
        if DECISIONS in layers:  # the predicted class is raised just above the most probable one
            logits = layers[LOGITS]
            highest = logits.amax(dim=1, keepdim=True) + 1e-3
            layers[DECISIONS] = logits.scatter(1, layers[DECISIONS].view(-1, 1), highest)
        return {name: values.reshape(values.shape[0], -1) for name, values in layers.items()}

    def session(self) -> Any:
        """It is kept outside the module, which must be fit to copy and to send to workers."""
        return _session(self.path, self.digest, tuple(self.outputs.values()), self.device)

    def run(self, inputs: Tensor) -> list[Tensor]:
        """The file's own outputs. Where it fixes the batch size, the last batch is filled up."""
        names, session = list(self.outputs.values()), self.session()
        by_batch = []
        for batch in inputs.cpu().split(self.batch_size or len(inputs)):
            count = len(batch)
            if count < self.batch_size:
                batch = batch[torch.arange(self.batch_size) % count]
            try:
                results = session.run(names, {self.input_name: batch.contiguous().numpy()})
                by_batch.append([_rows_of(result, len(batch))[:count] for result in results])
            except Exception as error:  # ONNX Runtime's own kinds share no other base
                raise AadcacheError(
                    f"{self.path} fails on images of shape {tuple(batch.shape)}\n"
                    f"({reason_of(error)})"
                ) from error
        return [torch.cat(parts) for parts in zip(*by_batch, strict=True)]

    def _placeholder(self, inputs: Tensor) -> Sequence[Tensor]:
        """A node that stands for the file's graph, while PyTorch exports the steps around it."""
        return torch.onnx.ops.symbolic_multi_out(
            f"{_OUR_DOMAIN}::Backbone",
            [inputs],
            dtypes=[one.dtype for one in self.examples],
            shapes=[(inputs.shape[0], *one.shape[1:]) for one in self.examples],
            version=1,
        )

    def put_into(self, outer: onnx.ModelProto) -> onnx.ModelProto:
        """An export, with the file's graph in the place of its placeholder."""
        inner = read_model(self.path)
        version = max(_opsets(inner)[""], _opsets(outer)[""])
        try:
            inner, outer = (_at_opset(model, version) for model in (inner, outer))
        except RuntimeError as error:
            raise AadcacheError(
                f"{self.path} cannot be brought to ONNX's opset {version}\n({reason_of(error)})\n"
                "Save it with that opset, or give --head-only."
            ) from error
        onnx.load_external_data_for_model(inner, str(self.path.parent))
        prefix, graph = "backbone/", outer.graph
        onnx.compose.add_prefix(inner, prefix, inplace=True)

        nodes = list(graph.node)
        (place,) = (place for place, node in enumerate(nodes) if node.domain == _OUR_DOMAIN)
        link = partial(onnx.helper.make_node, "Identity")
        results = zip(self.outputs.values(), nodes[place].output, strict=True)
        nodes[place : place + 1] = [
            link(nodes[place].input, [prefix + self.input_name]),
            *inner.graph.node,
            *(link([prefix + name], [result]) for name, result in results if result),
        ]
        del graph.node[:]
        graph.node.extend(nodes)
        graph.initializer.extend(inner.graph.initializer)
        outer.functions.extend(inner.functions)
        opsets = _opsets(outer) | _opsets(inner)
        del opsets[_OUR_DOMAIN], outer.opset_import[:]
        outer.opset_import.extend(onnx.helper.make_opsetid(*pair) for pair in opsets.items())
        outer.ir_version = max(outer.ir_version, inner.ir_version)
        return outer


def load(path: Path, given: Mapping[str, Any], classes: Sequence[str]) -> Backbone:
    """`given` are the fields of `Preprocessing` that the user has named."""
    model = read_model(path)
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    is_our_export = {"run", "recipe", "classes", "preprocessing"} <= metadata.keys()
    if is_our_export:
        own_classes = json.loads(metadata["classes"])
        if classes and list(classes) != own_classes:
            raise AadcacheError(
                f"{path} says that its classes are {listing(own_classes)}. Leave out --classes."
            )
        classes = own_classes
    network = OnnxNetwork(path, model, has_classes=bool(classes))

    align = None
    if is_our_export:
        described = json.loads(metadata["preprocessing"])
        preprocessing, align = _own_preprocessing(path, described, given), described["align"]
        # Its prediction follows an operating point, and need not be the most probable class.
        network.outputs = {LOGITS: "probabilities", DECISIONS: "prediction"}
    else:
        preprocessing = _foreign_preprocessing(network, given)
    network.mean, network.std = preprocessing.mean, preprocessing.std

    shape = [preprocessing.size] * 2
    shape.insert(2 if network.channels_last else 0, network.channels)
    noise = torch.rand(2, *shape, generator=torch.Generator().manual_seed(0))
    network.examples = network.run(noise.to(network.dtype))
    first = network.examples[list(network.outputs).index(LOGITS if classes else "embedding")]
    if not first.is_floating_point():
        outputs = listing(output.name for output in model.graph.output)
        raise AadcacheError(
            f"The first output of {path} holds whole numbers, and not scores or features. It has "
            f"{outputs}. Save it with the scores first."
        )
    if classes and sums_to_one(first):
        network.last_step = "softmax"
    return Backbone(
        name=ONNX,
        network=network,
        preprocessing=preprocessing,
        weights=path,
        variant=metadata["run"] if is_our_export else "",  # an audit leaves out that run's rows
        classes=tuple(classes),
        accelerate=_move,
        cuda_precision="fp32",
        runs_on=("cuda",) if _CUDA in onnxruntime.get_available_providers() else (),
        known_digest=network.digest,
        align=align,
    )


def _move(network: Any, device: torch.device) -> None:
    """Start ONNX Runtime on the device now, before several threads ask for it at once."""
    network.device = str(device)
    network.session()


def read_model(path: Path) -> onnx.ModelProto:
    """The graph, without any weights that lie in files beside it."""
    if not path.is_file():
        raise AadcacheError(f"There is no file {path}.")
    content = path.read_bytes()
    if placeholder := describe_placeholder(content):
        raise AadcacheError(f"{path} is {placeholder}, not an ONNX model. Download it again.")
    try:
        model = onnx.load_model_from_string(content)
        model.graph.output[0]
    except Exception as error:  # protobuf's own kind, or there is no output
        raise AadcacheError(f"{path} is truncated, or not an ONNX model.") from error
    return model


def _opsets(model: onnx.ModelProto) -> dict[str, int]:
    return {one.domain: one.version for one in model.opset_import}


def _at_opset(model: onnx.ModelProto, version: int) -> onnx.ModelProto:
    if _opsets(model)[""] == version:
        return model
    return onnx.version_converter.convert_version(model, version)


def _external_files(path: Path, model: onnx.ModelProto) -> list[Path]:
    entries = (entry for tensor in model.graph.initializer for entry in tensor.external_data)
    files = sorted({path.parent / entry.value for entry in entries if entry.key == "location"})
    if missing := [file for file in files if not file.is_file()]:
        raise AadcacheError(f"{path} keeps its weights in {missing[0]}, which is not there.")
    return files


def _input_of(path: Path, graph: onnx.GraphProto) -> tuple[str, torch.dtype, list[int]]:
    """The one input's name, type and shape."""
    weights = {tensor.name for tensor in graph.initializer}  # old files list these as inputs too
    inputs = [value for value in graph.input if value.name not in weights]
    if len(inputs) == 1:
        tensor = inputs[0].type.tensor_type
        shape = [max(axis.dim_value, 0) for axis in tensor.shape.dim]
        has_channels = len(shape) == 4 and {shape[1], shape[3]} & {1, 3}
        if has_channels and tensor.elem_type in _DTYPES:
            return inputs[0].name, _DTYPES[tensor.elem_type], shape
    found = "; ".join(onnx.helper.printable_value_info(value) for value in inputs)
    raise AadcacheError(
        f"{path} takes {found or 'no input'}. A backbone takes one batch of images, as floats or "
        "bytes, with one or three channels either first or last."
    )


def _ending(graph: onnx.GraphProto) -> tuple[str, str | None]:
    """The last step that changes the first output's values, and the last matrix product's input."""
    weights = {tensor.name for tensor in graph.initializer}
    makers = {name: node for node in graph.node for name in node.output}
    weights |= {name for name, node in makers.items() if node.op_type == "Constant"}
    steps, node = [], makers.get(graph.output[0].name)
    while node:
        steps.append(node.op_type.lower())
        computed = [name for name in node.input if name not in weights]
        is_sum_of_branches = steps[-1] == "add" and len(computed) > 1
        if steps[-1] not in _AFTER_THE_LAST_PRODUCT or is_sum_of_branches or not computed:
            break
        node = makers.get(computed[0])
    last_step = next((step for step in steps if step not in ONLY_RESHAPE), "")
    is_product = node and steps[-1] in ("gemm", "matmul") and node.input[0] in makers
    return last_step, node.input[0] if node and is_product else None


def _own_preprocessing(
    path: Path, described: Mapping[str, Any], given: Mapping[str, Any]
) -> Preprocessing:
    own = Preprocessing(**{field.name: described[field.name] for field in fields(Preprocessing)})
    if given and given != own.to_json():
        raise AadcacheError(
            f"{path} is aadcache's own export, and says how it wants its pixels. "
            "Leave out --mean, --std and --size."
        )
    return own


def _foreign_preprocessing(network: OnnxNetwork, given: Mapping[str, Any]) -> Preprocessing:
    path, takes_bytes = network.path, network.dtype == torch.uint8
    if takes_bytes and (given.get("mean"), given.get("std")) != ([0], [1]):
        raise AadcacheError(f"{path} takes bytes, which are not normalised. Give --mean 0 --std 1.")
    if not {"mean", "std"} <= given.keys():
        raise AadcacheError(
            f"{path} does not say how its pixels are normalised. Give --mean and --std, so that "
            "it gets (pixels / 255 - mean) / std, in the order R, G, B:\n"
            "for ImageNet's,    --mean 0.485,0.456,0.406 --std 0.229,0.224,0.225\n"
            "for -1 to 1,       --mean 0.5 --std 0.5\n"
            "for 0 to 1,        --mean 0 --std 1\n"
            "for 0 to 255,      --mean 0 --std 0.00392157"
        )
    sizes = {*network.sides, given.get("size", 0)} - {0}
    if not sizes:
        raise AadcacheError(f"{path} takes images of any size. Say which with --size.")
    if len(sizes) > 1:
        height, width = (side or "any" for side in network.sides)
        raise AadcacheError(
            f"{path} takes {height}×{width} pixels. Only squares are supported, and --size must "
            "agree with the file."
        )
    mode = "L" if network.channels == 1 else "RGB"
    if given.get("mode", mode) != mode:
        raise AadcacheError(f"{path} takes images of mode {mode}, not {given['mode']}.")
    return Preprocessing(**{"resize": "squash", **given, "size": sizes.pop(), "mode": mode})


def _rows_of(output: Any, images: int) -> Tensor:
    values = torch.atleast_1d(torch.from_numpy(output))
    if len(values) != images and images > 1:
        raise ValueError(f"an output has the shape {output.shape}, and so no row for each image")
    return values if len(values) == images else values[None]


@lru_cache(maxsize=1)
def _session(path: Path, _digest: str, outputs: tuple[str, ...], device: str) -> Any:
    """It has one thread, since each core runs a batch of its own."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4  # its errors are raised as well
    folder_key = "session.model_external_initializers_file_folder_path"
    options.add_session_config_entry(folder_key, str(path.parent))
    providers: list[Any] = ["CPUExecutionProvider"]
    if device.startswith("cuda"):
        providers.insert(0, (_CUDA, {"device_id": torch.device(device).index or 0, "use_tf32": 0}))
    model = read_model(path)
    inner = set(outputs) - {output.name for output in model.graph.output}
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in inner)
    try:
        session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers)
    except Exception as error:
        raise AadcacheError(
            f"ONNX Runtime cannot run {path}\n({reason_of(error)})\n"
            "A model that needs operators or code of its own is never run."
        ) from error
    if device.startswith("cuda") and _CUDA not in session.get_providers():
        raise AadcacheError(f"ONNX Runtime could not start on {device}. Give --device cpu.")
    return session
