"""Rewriting a timm network for the CPU, whatever its family.

torch.fx records the network as a graph of calls. Each convolution or linear layer then takes in
the steps that follow it: batch norm or a scale, a residual sum, and an activation. Max pooling
and attention get kernels of their own. Every other call stays PyTorch's.
"""

import operator
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from timm.layers import BatchNormAct2d, get_notrace_functions, get_notrace_modules
from torch import Tensor, fx, nn
from torch.nn import functional
from torch.nn.utils.fusion import fuse_conv_bn_weights

from aadcache.extraction.kernels import cpu_layers, matmul
from aadcache.extraction.kernels.cpu_layers import Pair, Window
from aadcache.extraction.kernels.simd import HAS_AVX2, LANES
from aadcache.progress import log

# These are recorded as the functions that they call, so that each step has one form in the graph.
_TRACED_THROUGH = (
    *(nn.Conv2d, nn.Linear, nn.MaxPool2d, BatchNormAct2d),
    *(nn.ReLU, nn.GELU, nn.SiLU, nn.Identity),
)
_ACTIVATIONS: dict[Any, int] = {
    functional.relu: matmul.RELU,
    functional.gelu: matmul.GELU,
    functional.silu: matmul.SILU,
}
_CONV_ARGUMENTS = ("input", "weight", "bias", "stride", "padding", "dilation", "groups")
_TOLERANCE = 3e-5
"""As a share of the largest feature. It is a third of 1e-4, since other images may err more."""
_one_trace_at_a_time = threading.Lock()


def fuse_if_faithful(model: nn.Module, pixels: Tensor, features: dict[str, Tensor]) -> None:
    """Fuse `model.network`, if the model then still gives `features` for one image's `pixels`."""
    plain = model.get_submodule("network")
    try:
        model.network = fused(plain)
        # Two images show mistakes in broadcasting that one would hide.
        layers = model(pixels.repeat(2, 1, 1, 1))
        for name, expected in features.items():
            tolerance = _TOLERANCE * float(expected.abs().max())
            if not torch.allclose(layers[name], expected, rtol=0, atol=tolerance):
                raise ValueError(f"fusing them changes the layer '{name}'")
    except Exception as error:  # tracing runs the network's own code, which may raise anything
        log.debug("The backbone runs on PyTorch's own layers: %s", error)
        model.network = plain


def fused(network: nn.Module) -> nn.Module:
    """A faster network that shares its other layers with this frozen one.

    Raises whatever torch.fx does if the network's steps depend on its input.
    """
    with _one_trace_at_a_time:
        module = fx.GraphModule(network, _Tracer().trace(network))
    graph = module.graph
    for node in list(graph.nodes):
        if node.target in (torch.conv2d, functional.linear):
            _fuse_layer(module, node)
        elif node.target is functional.max_pool2d:
            _replace_max_pool(node)
        elif node.target is functional.scaled_dot_product_attention:
            _replace_attention(node)
    _overwrite_spent_skips(module)
    _keep_only_the_class_token(module)
    for node in graph.find_nodes(op="get_attr"):
        if not node.users:
            graph.erase_node(node)
    return fx.GraphModule(module, graph).eval()  # a new one leaves the replaced weights behind


class _Tracer(fx.Tracer):
    """torch.fx patches every module in the process while it traces. This spares other threads."""

    def __init__(self) -> None:
        # timm lists those of its functions and modules that cannot be traced.
        super().__init__(autowrap_functions=tuple(get_notrace_functions()))
        self.untraceable = tuple(get_notrace_modules())
        self.thread = threading.current_thread()

    def create_args_for_root(self, root_fn: Any, is_module: bool, concrete_args: Any = None) -> Any:
        """Only the images are an input. Any other argument of `forward` keeps its default."""
        return root_fn, [self.root, self.create_proxy("placeholder", "images", (), {})]

    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        if type(m) in _TRACED_THROUGH:
            return False
        return isinstance(m, self.untraceable) or super().is_leaf_module(m, module_qualified_name)

    def getattr(self, attr: str, attr_val: Any, parameter_proxy_cache: dict[str, Any]) -> Any:
        if threading.current_thread() is not self.thread:
            return attr_val
        return super().getattr(attr, attr_val, parameter_proxy_cache)

    def call_module(self, m: nn.Module, forward: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        if threading.current_thread() is not self.thread:
            return forward(*args, **kwargs)
        if type(m) is nn.Dropout:
            return args[0]
        if type(m) is nn.BatchNorm2d and m.track_running_stats:
            statistics = (m.running_mean, m.running_var)
            return functional.batch_norm(args[0], *statistics, m.weight, m.bias, eps=m.eps)
        return super().call_module(m, forward, args, kwargs)


@dataclass
class _Layer:
    """A convolution or a linear layer, with the steps that it has taken in so far."""

    nodes: list[fx.Node]
    weight: Tensor
    bias: Tensor
    skip: fx.Node | None = None
    activation: int = matmul.IDENTITY

    def next_step(self) -> fx.Node | None:
        """The call that takes the layer's result, unless others need that result too."""
        users = list(self.nodes[-1].users)
        return users[0] if len(users) == 1 else None

    def other_operand(self, step: fx.Node) -> Any:
        first, second = step.args
        return second if first is self.nodes[-1] else first


def _fuse_layer(module: fx.GraphModule, node: fx.Node) -> None:
    arguments: dict[str, Any] = dict(zip(_CONV_ARGUMENTS, node.args, strict=False))
    weight, bias = (_constant(module, arguments.get(name)) for name in ("weight", "bias"))
    if weight is None or node.kwargs or (bias is None and arguments.get("bias") is not None):
        return  # the network computes these weights as it runs
    layer = _Layer([node], weight, torch.zeros(len(weight)) if bias is None else bias)
    if node.target is functional.linear:
        replacement = _fused_linear(module, layer)
    else:
        replacement = _fused_conv(module, layer, arguments)
    if replacement is None:
        return

    name = f"fused_{node.name}"
    module.add_submodule(name, replacement)
    inputs = (arguments["input"], layer.skip) if layer.skip else (arguments["input"],)
    with module.graph.inserting_after(layer.nodes[-1]):
        layer.nodes[-1].replace_all_uses_with(module.graph.call_module(name, inputs))
    for replaced in reversed(layer.nodes):
        module.graph.erase_node(replaced)


def _suits_the_kernels(layer: _Layer) -> bool:
    """The kernels are tuned for x86. Elsewhere, as on Apple's matrix units, PyTorch may win."""
    return HAS_AVX2 and len(layer.weight) % LANES == 0


def _fused_linear(module: fx.GraphModule, layer: _Layer) -> nn.Module | None:
    if not _suits_the_kernels(layer):
        return None
    _take_scale(module, layer)
    _take_sum(layer)
    _take_activation(layer)
    return cpu_layers.Linear(layer.weight, layer.bias, layer.activation)


def _fused_conv(
    module: fx.GraphModule, layer: _Layer, arguments: dict[str, Any]
) -> nn.Module | None:
    window = Window(
        size=(layer.weight.shape[2], layer.weight.shape[3]),
        stride=_pair(arguments.get("stride", 1)),
        padding=_pair(arguments.get("padding", 0)),
        dilation=_pair(arguments.get("dilation", 1)),
    )
    groups = arguments.get("groups", 1)
    if not all(isinstance(number, int) for pair in window for number in (*pair, groups)):
        return None  # as with padding="same"
    _take_batch_norm(module, layer)
    if groups > 1 or not _suits_the_kernels(layer):
        return _plain_conv(layer, window, groups)
    _take_sum(layer)
    _take_activation(layer)
    if window == cpu_layers.WINOGRAD_WINDOW and layer.weight.shape[1] % LANES == 0:
        return cpu_layers.TiledConv(layer.weight, layer.bias, layer.activation)
    return cpu_layers.DirectConv(layer.weight, layer.bias, layer.activation, window)


def _plain_conv(layer: _Layer, window: Window, groups: int) -> nn.Conv2d:
    outputs, inputs = layer.weight.shape[:2]
    conv = nn.Conv2d(inputs * groups, outputs, *window, groups=groups, device="meta")
    weight = layer.weight.contiguous(memory_format=torch.channels_last)
    conv.load_state_dict({"weight": weight, "bias": layer.bias}, assign=True)
    return conv.requires_grad_(False)


def _take_batch_norm(module: fx.GraphModule, layer: _Layer) -> None:
    step = layer.next_step()
    if step is None or step.target is not functional.batch_norm or step.kwargs["training"]:
        return
    given = (*step.args[1:], step.kwargs["weight"], step.kwargs["bias"])
    mean, variance, scale, shift = (_constant(module, value) for value in given)
    if mean is None or variance is None or scale is None or shift is None:
        return
    eps: Any = step.kwargs["eps"]
    layer.weight, layer.bias = fuse_conv_bn_weights(
        layer.weight, layer.bias, mean, variance, eps, scale, shift
    )
    layer.nodes.append(step)


def _take_scale(module: fx.GraphModule, layer: _Layer) -> None:
    """A constant factor for each output, which transformers call LayerScale."""
    step = layer.next_step()
    if step is None or step.target is not operator.mul:
        return
    scale = _constant(module, layer.other_operand(step))
    if scale is not None and scale.shape == layer.bias.shape:
        layer.weight = layer.weight * scale[:, None]
        layer.bias = layer.bias * scale
        layer.nodes.append(step)


def _take_sum(layer: _Layer) -> None:
    step = layer.next_step()
    if step is None or step.target is not operator.add:
        return
    skip = layer.other_operand(step)
    if isinstance(skip, fx.Node) and skip is not layer.nodes[-1]:
        layer.skip = skip
        layer.nodes.append(step)


def _take_activation(layer: _Layer) -> None:
    step = layer.next_step()
    if step is None or step.target not in _ACTIVATIONS:
        return
    if step.kwargs.get("approximate", "none") == "none":
        layer.activation = _ACTIVATIONS[step.target]
        layer.nodes.append(step)


def _replace_max_pool(node: fx.Node) -> None:
    options = node.kwargs
    window = (node.args[1], options["stride"], options["padding"])
    is_square = all(isinstance(number, int) for number in window)
    if HAS_AVX2 and is_square and options["dilation"] == 1 and not options["ceil_mode"]:
        node.target = cpu_layers.max_pool
        node.args = (node.args[0], *window)
        node.kwargs = {}


def _replace_attention(node: fx.Node) -> None:
    options = dict(node.kwargs)
    scale = options.pop("scale", None)
    if HAS_AVX2 and len(node.args) == 3 and not any(options.values()):  # no mask, no dropout
        node.target = cpu_layers.attention
        node.kwargs = {"scale": scale}


def _overwrite_spent_skips(module: fx.GraphModule) -> None:
    """Let a convolution write over its residual input if it is the last to read that."""
    convolutions = (cpu_layers.DirectConv, cpu_layers.TiledConv)  # these make and keep no views
    for node in module.graph.nodes:
        if not _calls(module, node, cpu_layers.DirectConv) or len(node.args) == 1:
            continue
        x, skip = node.args
        is_private = all(_calls(module, other, convolutions) for other in (skip, *skip.users))
        if is_private and skip is not x and max(skip.users) is node:
            layer: Any = module.get_submodule(node.target)
            layer.overwrites_skip = True


def _keep_only_the_class_token(module: fx.GraphModule) -> None:
    """Where a transformer ends with `x[:, 0]`, spare the other tokens its last layers."""
    graph = module.graph
    for pick in graph.find_nodes(op="call_function", target=operator.getitem):
        if pick.args[1] != (slice(None), 0):
            continue
        narrowed = {pick}
        for node in reversed(graph.nodes):
            if _acts_on_each_token(module, node) and node.users and narrowed.issuperset(node.users):
                narrowed.add(node)
        for node in narrowed - {pick}:
            for source in node.all_input_nodes:
                if source not in narrowed and source.op != "get_attr":
                    with graph.inserting_before(node):
                        first = graph.call_function(torch.narrow, (source, 1, 0, 1))
                    node.replace_input_with(source, first)


def _acts_on_each_token(module: fx.GraphModule, node: fx.Node) -> bool:
    is_norm = node.target is functional.layer_norm or _calls(module, node, nn.LayerNorm)
    return is_norm or _calls(module, node, cpu_layers.Linear)


def _calls(module: fx.GraphModule, node: fx.Node, kinds: type | tuple[type, ...]) -> bool:
    return node.op == "call_module" and isinstance(module.get_submodule(str(node.target)), kinds)


def _constant(module: fx.GraphModule, value: Any) -> Tensor | None:
    """The tensor behind a node that merely reads a weight or a buffer."""
    if isinstance(value, fx.Node) and value.op == "get_attr":
        return operator.attrgetter(str(value.target))(module)
    return None


def _pair(value: Any) -> Pair:
    return (value[0], value[1]) if isinstance(value, tuple | list) else (value, value)
