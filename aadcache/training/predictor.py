"""What training gives back, whatever the method. This needs no PyTorch.

A model may also estimate each row's group from its features. These probabilities are its *guesses*.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from aadcache.store.runs import column_prefix

Curves = dict[str, list[float]]
"""Each loss's mean, by epoch."""


class Scores(NamedTuple):
    """A model's own output for one target, before calibration and the operating point."""

    classes: np.ndarray
    """Each row's class number by the method's own rule."""
    logits: np.ndarray | None
    """(row, class), or None from an estimator that gives no probabilities."""
    guesses: np.ndarray
    """(row, group) probabilities. They have no columns unless the model guesses the group."""

    @classmethod
    def of_logits(cls, logits: np.ndarray, guesses: np.ndarray | None = None) -> Self:
        if guesses is None:
            guesses = np.zeros((len(logits), 0), np.float32)
        return cls(logits.argmax(axis=1), logits, guesses)

    @classmethod
    def concatenate(cls, parts: "Sequence[Scores]") -> Self:
        return cls(*_end_to_end(parts))


class HeldOut(NamedTuple):
    """One target's scores on training-side rows that the model did not learn from."""

    logits: np.ndarray
    guesses: np.ndarray
    labels: np.ndarray
    groups: np.ndarray
    """-1 where unknown."""
    weights: np.ndarray
    """They give each class its share of the training rows before any `--skew`. Their mean is 1."""
    units: np.ndarray
    """Rows with one number show one subject."""


class Predicted(NamedTuple):
    """One target's predictions for some rows."""

    classes: np.ndarray
    """Each row's class number, or -1 if its probabilities are NaN."""
    probabilities: np.ndarray | None
    """(row, class), or None from an estimator that gives none."""

    @classmethod
    def concatenate(cls, parts: "Sequence[Predicted]") -> Self:
        return cls(*_end_to_end(parts))


def _end_to_end(parts: Sequence[tuple]) -> list[Any]:
    """Each field's arrays joined, or None for a field that holds none."""
    by_field = zip(*parts, strict=True)
    return [None if arrays[0] is None else np.concatenate(arrays) for arrays in by_field]


class Predictor(Protocol):
    def scores(self, features: np.ndarray, groups: np.ndarray | None = None) -> list[Scores]:
        """For each target, from raw (row, feature) features.

        `groups` are the rows' true group numbers. Only a user's estimator may ask for them.
        """

    def tensors(self) -> dict[str, np.ndarray]:
        """What is stored of it."""


@dataclass(frozen=True)
class Fitted:
    predictor: Predictor
    curves: Curves = field(default_factory=dict)
    choice: str = ""
    """What the method chose by itself, in sentences."""
    converged: bool = True
    held_out: Sequence[HeldOut] = ()
    """For each target, if the method has them anyway. They spare calibration a second fit."""
    guesses_group: bool = False
    """Whether it learned to guess the group, so that a threshold may follow its guesses."""
    told_the_group: bool = False
    """Whether it is given each row's true group when it predicts, as a user's estimator may be."""
    is_given: bool = False
    """Whether it is the user's own classifier, whose probabilities must stay as they are."""

    def is_finite(self) -> bool:
        numbers: list[Any] = [*self.predictor.tensors().values(), *self.curves.values()]
        return all(np.isfinite(values).all() for values in numbers)


def prediction_columns(
    targets: Sequence[str], classes: Sequence[Sequence[str]], predicted: Sequence[Predicted]
) -> dict[str, np.ndarray]:
    """`prediction` and `p_<class>` for each target."""
    columns = {}
    for target, names, one in zip(targets, classes, predicted, strict=True):
        prefix = column_prefix(targets, target)
        names_or_none = np.array([*names, None], object)  # class -1 picks the None
        columns[f"{prefix}prediction"] = names_or_none[one.classes]
        probabilities = one.probabilities
        if probabilities is None:
            probabilities = np.full((len(one.classes), len(names)), np.nan)
        for index, name in enumerate(names):
            columns[f"{prefix}p_{name}"] = probabilities[:, index]
    return columns
