"""Our own method: the best worst cell that we can give without tuning. See docs/methods.md.

1. Logistic regressions learn the target with each group's class odds as a fixed offset, which is
   dropped afterwards, so the skew explains itself and the weights need not.
2. They differ in how far they also reweight the cells, and are averaged.
3. The same procedure guesses the group, and `equalize` shifts the scores by that guess.

Every choice rests on leave-one-subject-out scores of the training rows.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy import linalg
from scipy.special import softmax
from torch import Tensor, nn

from aadcache.protocol.sampling import cell_sizes
from aadcache.protocol.settings import Settings
from aadcache.training.data import Shape, TrainingData
from aadcache.training.equalize import equalize
from aadcache.training.layers import Dense
from aadcache.training.model import Model, TrainedModel
from aadcache.training.newton import Fit, fit_binary
from aadcache.training.predictor import Fitted

_MOST_ROWS = 20_000
_MOST_DIRECTIONS = 768
_PENALTIES = 3.0 / np.sqrt(10) ** np.arange(10)
# How far a member evens the cells, and its penalty as a multiple of the best unweighted one.
_MEMBERS = ((0.0, 4), (0.5, 12), (1.0, 30))
_SHARPNESS = 2.0  # of the guessed group, which should be near 0 or 1 wherever it is clear


class Auto(Model):
    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.main = nn.ModuleList(Dense(shape.width, count) for count in shape.classes)
        self.guess = nn.ModuleList(Dense(shape.width, count) for count in shape.groups)
        self.shift = nn.ModuleList(Dense(sum(shape.groups), count) for count in shape.classes)

    def heads(self, z: Tensor) -> list[Tensor]:
        guessed = torch.cat([guess(z).softmax(-1) for guess in self.guess], dim=-1)
        return [main(z) + shift(guessed) for main, shift in zip(self.main, self.shift, strict=True)]

    def fit(self, data: TrainingData, settings: Sequence[Settings], device: str) -> list[Fitted]:
        tensors, choice = _fit(data)
        return [Fitted(TrainedModel(self.load_tensors(tensors), *data.moments), choice=choice)]


class _Scorer(NamedTuple):
    head: np.ndarray
    """(column of the design, class)"""
    held_out: np.ndarray
    """(row, class)"""


def _fit(data: TrainingData) -> tuple[dict[str, np.ndarray], str]:
    rows = data.sample(_MOST_ROWS)
    features, units, groups = data.features(rows), data.units[rows], data.groups[rows]
    basis, known = _basis(features), groups >= 0
    design = features @ basis[:-1] + basis[-1]
    tensors, guesses, sentences = {}, [], []

    def keep(name: str, head: np.ndarray) -> None:
        tensors[f"{name}.weight"], tensors[f"{name}.bias"] = head[None, :-1], head[None, -1:]

    for index, labels in enumerate(data.attrs[rows][known].T):
        (guess,), _ = _members(
            design[known], labels, data.classes[rows][known], units[known], [(0, 1)]
        )
        keep(f"guess.{index}", _SHARPNESS * basis @ guess.head)
        guesses.append(softmax(_SHARPNESS * guess.held_out, axis=1))

    for index, labels in enumerate(data.targets[rows].T):
        sizes = cell_sizes(labels, groups + 1)
        members, penalty = _members(design, labels, groups + 1, units, _recipes(sizes[1:]))
        spreads = [_spread(member.held_out, 1 / sizes[groups + 1, labels]) for member in members]
        head, scores = (
            np.mean([part / spread for part, spread in zip(parts, spreads, strict=True)], axis=0)
            for parts in zip(*members, strict=True)
        )
        shift, factor, worst = equalize(
            scores[known], np.hstack(guesses), labels[known], groups[known]
        )
        keep(f"main.{index}", factor * basis @ head)
        keep(f"shift.{index}", factor * np.vstack([shift, np.zeros(shift.shape[1])]))
        sentences.append(
            f"For {data.target_columns[index].name}, it used {len(rows):,} rows, in cells of "
            f"{sizes[1:].min():,} to {sizes[1:].max():,}. It averaged {len(members)} logistic "
            f"regressions with the group as an offset, scaled from penalty {penalty:.2g}, the best "
            "by leave-one-out loss. It then shifted the scores by the guessed group to lift the "
            f"worst cell, which the training rows put at {100 * worst:.0f}%."
        )
    return tensors, " ".join(sentences)


def _recipes(sizes: np.ndarray) -> list[tuple[float, float]]:
    """The members' strong penalties serve rare cells, so they fade as the cells become even."""
    sizes = sizes[sizes > 0]
    variance_inflation = sizes.mean() * (1 / sizes).mean()  # of weighting the cells evenly
    skew = min(np.log(variance_inflation) / np.log(4), 1)
    return [(evenness, 1.5 * (multiple / 1.5) ** skew) for evenness, multiple in _MEMBERS]


def _basis(features: np.ndarray) -> np.ndarray:
    """From features and a 1, to centred principal components of total variance 1 and a 1."""
    mean = features.mean(axis=0)
    centred = features - mean
    if features.shape[1] <= 2048:
        squares, directions = linalg.eigh((centred.T @ centred).astype(float))
        squares, directions = squares[-_MOST_DIRECTIONS:], directions[:, -_MOST_DIRECTIONS:]
    else:
        from sklearn.utils.extmath import randomized_svd

        _, singular, rows = randomized_svd(centred, _MOST_DIRECTIONS, n_iter=2, random_state=0)
        squares, directions = singular**2, rows.T
    directions = directions / (np.sqrt(squares.sum() / len(features)) or 1)
    constant = np.r_[np.zeros(len(directions)), 1]
    return np.c_[np.vstack([directions, -mean @ directions]), constant].astype(np.float32)


def _members(
    design: np.ndarray,
    labels: np.ndarray,
    nuisance: np.ndarray,
    units: np.ndarray,
    members: Sequence[tuple[float, float]],
) -> tuple[list[_Scorer], float]:
    """One class against the rest, for each member; and the penalty that they are relative to."""
    sizes = cell_sizes(labels, nuisance)
    kinds = [1] if sizes.shape[1] == 2 else range(sizes.shape[1])

    def each_class(
        evenness: float, penalty: float, starts: Sequence[Fit | None]
    ) -> tuple[list[Fit], float]:
        weights = sizes[nuisance, labels].astype(float) ** -evenness
        mass = np.maximum(sizes, 0.5) ** (1 - evenness)
        odds = np.log(mass / (mass.sum(axis=1, keepdims=True) - mass))[nuisance]
        fits = [
            fit_binary(
                design,
                labels == k,
                weights=weights / weights.mean(),
                offsets=odds[:, k],
                penalty=penalty,
                units=units,
                start=start and start.head,
            )
            for k, start in zip(kinds, starts, strict=True)
        ]
        margins = [
            np.where(labels == k, 1, -1) * (f.held_out + odds[:, k])
            for k, f in zip(kinds, fits, strict=True)
        ]
        return fits, float(np.logaddexp(0, -np.array(margins)).sum())

    best, (fits, lowest) = _PENALTIES[0], each_class(0, _PENALTIES[0], [None] * len(kinds))
    for penalty in _PENALTIES[1:]:
        candidates, loss = each_class(0, penalty, fits)
        if loss > lowest - 1:  # no gain worth the variance of a weaker penalty
            break
        best, fits, lowest = penalty, candidates, loss

    scorers = []
    for evenness, multiple in members:
        parts = map(
            np.column_stack, zip(*each_class(evenness, best * multiple, fits)[0], strict=True)
        )
        scorers.append(
            _Scorer(*(np.c_[-part / 2, part / 2] if len(kinds) == 1 else part for part in parts))
        )
    return scorers, float(best)


def _spread(scores: np.ndarray, weights: np.ndarray) -> float:
    """The standard deviation of the difference between two classes' scores."""
    centred = scores - scores.mean(axis=1, keepdims=True)
    centred = centred - np.average(centred, axis=0, weights=weights)
    variance = np.average((centred**2).sum(axis=1), weights=weights) * 2 / (scores.shape[1] - 1)
    return float(np.sqrt(variance)) or 1.0
