"""What training gives back, whatever the method. This needs no PyTorch."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, Self

import numpy as np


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
        logits = [part.logits for part in parts if part.logits is not None]
        return cls(
            classes=np.concatenate([part.classes for part in parts]),
            logits=np.concatenate(logits) if logits else None,
            guesses=np.concatenate([part.guesses for part in parts]),
        )

    def take(self, rows: np.ndarray) -> "Scores":
        logits = None if self.logits is None else self.logits[rows]
        return Scores(self.classes[rows], logits, self.guesses[rows])


class HeldOut(NamedTuple):
    """One target's scores on training-side rows that the model did not learn from."""

    logits: np.ndarray
    guesses: np.ndarray
    labels: np.ndarray
    groups: np.ndarray
    """-1 where unknown."""
    weights: np.ndarray
    """These give the classes their real shares. Their mean is 1."""


class Predicted(NamedTuple):
    """One target's predictions for some rows."""

    classes: np.ndarray
    """Each row's class number, or -1 if its probabilities are NaN."""
    probabilities: np.ndarray | None
    """(row, class), or None from an estimator that gives none."""

    @classmethod
    def concatenate(cls, parts: "Sequence[Predicted]") -> Self:
        classes = np.concatenate([part.classes for part in parts])
        probabilities = [part.probabilities for part in parts if part.probabilities is not None]
        return cls(classes, np.concatenate(probabilities) if probabilities else None)


class Predictor(Protocol):
    def scores(self, features: np.ndarray, groups: np.ndarray | None = None) -> list[Scores]:
        """For each target, from raw (row, feature) features.

        `groups` are the rows' true group numbers. Only a user's estimator may ask for them.
        """

    def tensors(self) -> dict[str, np.ndarray]:
        """What is stored of it."""


class StandIn(NamedTuple):
    """One target's scores from a model like the real one, that did not train on all the rows.

    A pilot run is such a model, and so is that of a fold of cross-validation.
    """

    unseen_rows: np.ndarray
    unseen: Scores
    seen_rows: np.ndarray
    """Some rows that it did train on. None are needed if it has the real model's scale."""
    seen_logits: np.ndarray

    def logits_on_scale_of(self, real_logits: np.ndarray) -> np.ndarray:
        """The unseen rows' logits, moved and stretched to be like the real model's.

        Two trainings end with other biases and other confidence. So the two models' means and
        spreads are matched on `seen_rows`, for which the real model gives `real_logits`.
        """
        assert self.unseen.logits is not None
        wanted, given = _centred(real_logits), _centred(self.seen_logits)
        given_spread = given.std(axis=0).mean()
        stretch = wanted.std(axis=0).mean() / given_spread if given_spread > 0 else 1
        return (_centred(self.unseen.logits) - given.mean(axis=0)) * stretch + wanted.mean(axis=0)

    def renumbered(self, rows: np.ndarray) -> "StandIn":
        """From places among these training rows to the rows' own numbers."""
        return self._replace(unseen_rows=rows[self.unseen_rows], seen_rows=rows[self.seen_rows])


def _centred(logits: np.ndarray) -> np.ndarray:
    return logits - logits.mean(axis=1, keepdims=True)


@dataclass(frozen=True)
class Fitted:
    predictor: Predictor
    curves: dict[str, list[float]] = field(default_factory=dict)
    """Each loss's mean, by epoch."""
    choice: str = ""
    """What the method chose by itself, in sentences."""
    converged: bool = True
    stand_ins: Sequence[Sequence[StandIn]] = ()
    """For each target, those that the method made anyway. They spare calibration a second fit."""
    guesses_group: bool = False

    def is_finite(self) -> bool:
        numbers: list[Any] = [*self.predictor.tensors().values(), *self.curves.values()]
        return all(np.isfinite(values).all() for values in numbers)
