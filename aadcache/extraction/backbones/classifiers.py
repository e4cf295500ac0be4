"""Keeping a network's own classifier, as the layer `logits`, for `extract --classes`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from aadcache.errors import AadcacheError, listing
from aadcache.store.records import LOGITS

ONLY_RESHAPE = {
    *("identity", "reshape", "view", "flatten", "squeeze", "unsqueeze", "contiguous", "clone"),
    *("cast", "to", "float", "detach", "dropout", "quantizelinear", "dequantizelinear"),
    *("__getitem__", "gather", "slice"),
}
"""Steps of PyTorch and of ONNX, in lower case, that leave a probability a probability."""


def check_class_count(classes: Sequence[str], outputs: int) -> None:
    if len(classes) != max(outputs, 2):
        wanted = "two: that output is the logit of the second" if outputs == 1 else "one for each"
        raise AadcacheError(
            f"--classes has {len(classes):,} names ({listing(classes)}), but the classifier has "
            f"{outputs:,} output{'s' * (outputs > 1)}. Give {wanted}."
        )


def as_logits(outputs: Tensor, last_step: str) -> Tensor:
    """Undo the softmax or the sigmoid that a network may end with."""
    outputs = outputs.reshape(outputs.shape[0], -1).float()
    limits = torch.finfo(outputs.dtype)
    if last_step == "softmax" and outputs.shape[1] > 1:
        return outputs.clamp(min=limits.tiny).log()
    if last_step in ("softmax", "sigmoid"):
        return outputs.clamp(limits.tiny, 1 - limits.eps).logit()
    return outputs


def sums_to_one(outputs: Tensor) -> bool:
    """Probabilities need not come straight from a softmax: an ensemble takes their mean."""
    rows = outputs.reshape(len(outputs), -1).float()
    return rows.shape[1] > 1 and bool((rows >= 0).all() and (rows.sum(1) - 1).abs().max() < 1e-3)


class TimmClassifier(nn.Module):
    """A timm model that gives both what its classifier reads and what that says."""

    def __init__(self, model: Any, example: Tensor) -> None:
        super().__init__()
        self.model = model.eval()
        # Most heads end in one linear layer, and then only that need be run after the embedding.
        self.reads_embedding = False
        with torch.no_grad():
            layers, classifier = self(example), model.get_classifier()
            width = layers["embedding"].shape[-1]
            if isinstance(classifier, nn.Linear) and classifier.in_features == width:
                self.reads_embedding = torch.equal(classifier(layers["embedding"]), layers[LOGITS])

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        features = self.model.forward_features(images)
        embedding = self.model.forward_head(features, pre_logits=True)
        if self.reads_embedding:
            return {"embedding": embedding, LOGITS: self.model.get_classifier()(embedding)}
        return {"embedding": embedding, LOGITS: self.model.forward_head(features)}


class ModuleClassifier(nn.Module):
    """A user's module that returns logits or probabilities, or a dict of layers with `logits`.

    Unless it returns an `embedding` itself, that is what its last linear layer reads.
    """

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module
        self.gives_probabilities = False

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        with _Steps() as steps:
            returned = self.module(images)
        layers = dict(returned) if isinstance(returned, Mapping) else {LOGITS: returned}
        if not isinstance(layers.get(LOGITS), Tensor):
            raise AadcacheError(
                "With classes=, the module must return its logits, or a dict that has `logits`."
            )
        last_step = "softmax" if self.gives_probabilities else steps.name_of(layers[LOGITS])
        logits = as_logits(layers.pop(LOGITS), last_step)
        if steps.linear_input is not None and steps.linear_outputs == logits.shape[1]:
            layers.setdefault("embedding", steps.linear_input)
        return layers | {LOGITS: logits}


class _Steps(TorchFunctionMode):
    """Watches one forward pass. Unlike hooks, this leaves the module and other threads alone."""

    def __init__(self) -> None:
        super().__init__()
        self.linear_input: Tensor | None = None
        self.linear_outputs = 0
        self._probabilities: list[tuple[Tensor, str]] = []

    def name_of(self, tensor: object) -> str:
        """The step that made it, if that was the latest softmax or sigmoid. Else it is empty."""
        return next((name for one, name in self._probabilities if one is tensor), "")

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        name = getattr(func, "__name__", "").removeprefix("special_").replace("expit", "sigmoid")
        if func is functional.linear and args:
            self.linear_input, self.linear_outputs = args[0], result.shape[-1]
        elif name.rstrip("_") in ("softmax", "sigmoid"):
            self._probabilities = [(result, name.rstrip("_"))]
        elif name in ONLY_RESHAPE and args and (source := self.name_of(args[0])):
            self._probabilities.append((result, source))
        return result
