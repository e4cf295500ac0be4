"""What training gives back, whatever the method. This needs no PyTorch."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, Self

import numpy as np


class Predicted(NamedTuple):
    """One target's predictions for some rows."""

    classes: np.ndarray
    """Each row's class number, or -1 if its probabilities are NaN."""
    probabilities: np.ndarray | None
    """(row, class), or None from an estimator that gives none."""

    @classmethod
    def most_probable(cls, probabilities: np.ndarray) -> Self:
        undefined = np.isnan(probabilities).any(axis=1)
        return cls(np.where(undefined, -1, probabilities.argmax(axis=1)), probabilities)

    @classmethod
    def concatenate(cls, parts: "list[Predicted]") -> Self:
        classes = np.concatenate([part.classes for part in parts])
        probabilities = [part.probabilities for part in parts if part.probabilities is not None]
        return cls(classes, np.concatenate(probabilities) if probabilities else None)


class Predictor(Protocol):
    def predict(self, features: np.ndarray, groups: np.ndarray | None = None) -> list[Predicted]:
        """For each target, from raw (row, feature) features.

        `groups` are the rows' true group numbers. Only a user's estimator may ask for them.
        """

    def tensors(self) -> dict[str, np.ndarray]:
        """What is stored of it."""


@dataclass(frozen=True)
class Fitted:
    predictor: Predictor
    curves: dict[str, list[float]] = field(default_factory=dict)
    """Each loss's mean, by epoch."""
    choice: str = ""
    """What the method chose by itself, in sentences."""
    converged: bool = True

    def is_finite(self) -> bool:
        numbers: list[Any] = [*self.predictor.tensors().values(), *self.curves.values()]
        return all(np.isfinite(values).all() for values in numbers)
