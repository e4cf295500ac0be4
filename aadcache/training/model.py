"""What every method returns: a module from raw features to probabilities."""

from collections.abc import Iterator, Mapping
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from aadcache.training.data import Shape, TrainingData


class Model(nn.Module):
    """Subclasses define `heads`, and `encode` if their heads do not read the features as they are.

    Both work on standardised (run, row, feature) tensors. A stored model is a stack of one run.
    """

    mean: Tensor
    scale: Tensor

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape = shape
        self.register_buffer("mean", torch.zeros(shape.width))
        self.register_buffer("scale", torch.ones(shape.width))

    def encode(self, v: Tensor) -> Tensor:
        """What the main heads read."""
        return v

    def heads(self, z: Tensor) -> list[Tensor]:
        """Logits for each target."""
        raise NotImplementedError

    def represent(self, features: Tensor) -> Tensor:
        return self.encode(((features - self.mean) / self.scale)[None])[0]

    def predict_proba(self, features: Tensor) -> list[Tensor]:
        """(row, class) probabilities for each target, from raw (row, feature) features."""
        return [logits[0].softmax(-1) for logits in self.heads(self.represent(features)[None])]

    def tensors(self) -> dict[str, np.ndarray]:
        return {name: value.cpu().contiguous().numpy() for name, value in self.state_dict().items()}

    @classmethod
    def from_tensors(cls, shape: Shape, tensors: Mapping[str, np.ndarray | Tensor]) -> Self:
        """Build the model around these tensors, whatever their sizes."""
        model = cls(shape)
        for name, values in tensors.items():
            owner, _, leaf = name.rpartition(".")
            tensor = values if torch.is_tensor(values) else torch.tensor(values)
            model.get_submodule(owner).register_buffer(leaf, tensor.float().contiguous())
        return model

    @classmethod
    def fitted(cls, data: TrainingData, tensors: Mapping[str, np.ndarray | Tensor]) -> Self:
        mean, scale = data.moments
        return cls.from_tensors(data.shape, {**tensors, "mean": mean, "scale": scale})


Fitted = tuple[Model, dict[str, Any]]
"""A model, and what to store with it: `curves` (mean losses by epoch) or `choice` (a sentence)."""


def probabilities(model: Model, features: np.ndarray) -> list[np.ndarray]:
    """`predict_proba` for an array of any length."""
    lots = [model.predict_proba(lot) for lot in _lots(model, features)]
    return [torch.cat(target).cpu().numpy() for target in zip(*lots, strict=True)]


def representation(model: Model, features: np.ndarray) -> np.ndarray:
    return torch.cat([model.represent(lot) for lot in _lots(model, features)]).cpu().numpy()


def _lots(model: Model, features: np.ndarray) -> Iterator[Tensor]:
    for start in range(0, max(len(features), 1), 1024):
        yield torch.from_numpy(np.array(features[start : start + 1024], "f4")).to(model.mean.device)
