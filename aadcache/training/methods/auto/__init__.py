"""Our own method: the best worst cell that we can give without tuning. See docs/methods.md.

1. Logistic regressions learn the target, with each group's class odds as a fixed offset that is
   dropped afterwards. The offset accounts for the skew, so the weights do not learn it.
2. These regressions differ in how far they also reweight the cells, and are averaged.
3. Another such regression guesses the group, and `equalize` shifts the scores by that guess.
4. That *lifted* model must hold its own against the *plain* one, a regression with even cells.
   Where the evidence for it is thin, the plain one is kept.

Every choice rests on held-out scores of the training rows.

Where few rows have the attribute, the others' groups are guessed first. Where none has, there are
no groups to offset or shift by, and the rows are weighted by how unusual their class is among
rows like them.
"""

from typing import NamedTuple

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor, nn

from aadcache.protocol.settings import Settings
from aadcache.training.data import Shape, TrainingData, cell_sizes
from aadcache.training.decisions.equalize import equalize, score_deviation
from aadcache.training.decisions.held_out import held_out_on
from aadcache.training.layers import Dense, dense_layers
from aadcache.training.methods.auto.evidence import did_worse, too_few_subjects
from aadcache.training.methods.auto.groups import rarity_weights, with_guesses
from aadcache.training.methods.auto.newton import Scorer
from aadcache.training.methods.auto.regressions import (
    OffsetRegression,
    fit_plain,
    fit_weighted,
    principal_basis,
)
from aadcache.training.model import Model, TrainedModel
from aadcache.training.predictor import Fitted

_MAX_ROWS = 20_000
_MANY_CLASSES = 5
"""From this many classes on, the plain model takes the place of steps 1 and 2. One regression for
each class against the rest would be slow, and their strong penalties blur similar classes."""
_GUESS_SHARPNESS = 2.0  # multiplies the group's logits, so that a clear guess is near 0 or 1
_PENALTY_FACTORS_FOR_SKEWED_CELLS = {0.0: 4, 0.5: 12, 1.0: 30}
"""By evenness (0 weights rows alike, 1 cells alike): a factor on the best penalty at evenness 0."""
_PENALTY_FACTOR_FOR_EVEN_CELLS = 1.5
_PENALTY_WITHOUT_GROUPS = 1.5
_NEVER = -30.0
"""A logit so low that its group or class is never predicted."""
_FULL_SKEW = 4  # the variance inflation from which cells count as fully skewed


class Auto(Model):
    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.main = nn.ModuleList(Dense(shape.width, count) for count in shape.classes)
        self.guess = nn.ModuleList(Dense(shape.width, count) for count in shape.groups)
        self.shift = nn.ModuleList(Dense(sum(shape.groups), count) for count in shape.classes)

    def heads(self, z: Tensor) -> list[Tensor]:
        if not self.guess:  # the task has no attribute
            return [main(z) for main in self.main]
        guesses = len(self.guess) * self.guesses(z)  # each attribute's guesses sum to 1 again
        return [main(z) + shift(guesses) for main, shift in zip(self.main, self.shift, strict=True)]

    def guesses(self, v: Tensor) -> Tensor:
        if not self.guess:
            return super().guesses(v)
        return torch.cat([guess(v).softmax(-1) for guess in self.guess], dim=-1) / len(self.guess)

    def fit(self, data: TrainingData, settings: Settings) -> Fitted:
        sample = _Sample(data)
        explanations = [sample.explanation] if sample.explanation else []
        guesses = [
            _fit_group_guesser(sample, attr, layer)
            for attr, layer in zip(sample.attrs.T, dense_layers(self.guess), strict=True)
        ]
        joined = np.hstack(guesses).astype(np.float32) / len(guesses) if sample.has_groups else None

        held_out = []
        layers = zip(dense_layers(self.main), dense_layers(self.shift), strict=True)
        for index, (main, shift) in enumerate(layers):
            present, labels = np.unique(sample.targets[:, index], return_inverse=True)
            if sample.has_groups:
                scorer, shifts, explanation = _fit_target(sample, labels, np.hstack(guesses))
                with_no_bias = np.vstack([shifts, np.zeros(len(present))])
                shift.assign(_widened(with_no_bias, present, shift.outputs, bias=0))
            else:  # the shift stays zero
                scorer, explanation = _fit_target_without_groups(sample, labels)
            main.assign(_widened(scorer.head, present, main.outputs, bias=_NEVER))
            explanations.append(f"For {data.target_columns[index].name}, {explanation}")
            logits = np.full((len(labels), main.outputs), _NEVER, np.float32)
            logits[:, present] = scorer.held_out
            held_out.append(held_out_on(data, sample.rows, index, logits, joined))

        model = TrainedModel(self, *data.moments)
        choice = " ".join(explanations)
        return Fitted(model, choice=choice, held_out=held_out, guesses_group=sample.has_groups)


class _Sample:
    """The training rows that are used, with their features as principal components."""

    def __init__(self, data: TrainingData) -> None:
        rows = data.sample(_MAX_ROWS)
        features = data.features(rows)
        self.rows, self.features = rows, features
        self.basis = principal_basis(features)
        self.design = features @ self.basis[:-1] + self.basis[-1]
        self.targets = data.targets[rows]
        self.classes = data.classes[rows]
        self.units = data.units[rows]

        given = data.attrs[rows]
        self.attrs = np.zeros_like(given)
        """Each row's group of each attribute, given or guessed. All 0 if it cannot be guessed."""
        for index, attr in enumerate(given.T):
            guessed = with_guesses(self.design, attr, self.classes, self.units)
            if guessed is not None:
                self.attrs[:, index] = guessed
        self.groups = np.unique(self.attrs, axis=0, return_inverse=True)[1].ravel()
        self.has_groups = bool(self.groups.any())

        self.true_groups = data.true_groups[rows]
        """A cell of guessed rows says little about the true cell, so evidence rests on these."""

        labelled = int((given >= 0).all(axis=1).sum())
        self.explanation = ""
        if self.has_groups and labelled < len(rows):
            self.explanation = f"It guessed the other rows' groups from {labelled:,} labelled ones."
        elif 0 < labelled < len(rows):
            self.explanation = f"The {labelled:,} labelled rows are too few to guess groups from."


def _fit_group_guesser(sample: _Sample, attr: np.ndarray, layer: Dense) -> np.ndarray:
    """Give the layer its weights, and return its held-out (row, group) probabilities.

    The roles are swapped here: the attribute is the label, and the classes give the offsets.
    """
    present, labels = np.unique(attr, return_inverse=True)
    if len(present) < 2:  # the layer stays zero, and so guesses every group alike
        return np.ones((len(attr), layer.outputs)) / max(layer.outputs, 1)
    guesser = OffsetRegression(sample.design, labels, sample.classes, sample.units).fit()
    head = _GUESS_SHARPNESS * sample.basis @ guesser.head
    layer.assign(_widened(head, present, layer.outputs, bias=_NEVER))
    probabilities = np.zeros((len(attr), layer.outputs))
    probabilities[:, present] = softmax(_GUESS_SHARPNESS * guesser.held_out, axis=1)
    return probabilities


def _fit_target_without_groups(sample: _Sample, labels: np.ndarray) -> tuple[Scorer, str]:
    explanation = f"it used {len(labels):,} rows and no attribute labels. "
    if labels.max() + 1 >= _MANY_CLASSES:
        scorer = fit_plain(sample.features, labels, sample.groups, sample.units)
        return scorer, f"{explanation}It fitted a logistic regression with even classes."
    weights = rarity_weights(sample.design, labels, sample.units)
    scorer = fit_weighted(sample.design, labels, weights, sample.units, _PENALTY_WITHOUT_GROUPS)
    explanation += (
        "It weighted each row by how rare its class is in its clusters and for the simplest "
        "model, and fitted a logistic regression."
    )
    return Scorer(sample.basis @ scorer.head, scorer.held_out), explanation


class _Candidate(NamedTuple):
    scorer: Scorer
    """The main layer's weights, and the held-out logits after the shift."""
    shift: np.ndarray
    """(guessed group, class)"""
    explanation: str


def _fit_target(sample: _Sample, labels: np.ndarray, guesses: np.ndarray) -> _Candidate:
    """The lifted model if the held-out rows speak for it, and else the plain one."""
    sizes = cell_sizes(labels, sample.groups)
    plain = fit_plain(sample.features, labels, sample.groups, sample.units)
    rows = f"it used {len(labels):,} rows, in cells of {sizes.min():,} to {sizes.max():,}."

    doubt = too_few_subjects(labels, sample.groups, sample.units)
    if not doubt:
        lifted = _lifted(sample, labels, guesses, plain)
        doubt = did_worse(lifted.scorer.held_out, plain.held_out, labels, sample.true_groups)
        if not doubt:
            return lifted._replace(explanation=f"{rows} {lifted.explanation}")
    no_shift = np.zeros((guesses.shape[1], sizes.shape[1]))
    how = f"It kept the plain logistic regression with even cells, since {doubt}."
    return _Candidate(plain, no_shift, f"{rows} {how}")


def _lifted(sample: _Sample, labels: np.ndarray, guesses: np.ndarray, plain: Scorer) -> _Candidate:
    groups = sample.groups
    sizes = cell_sizes(labels, groups)
    if sizes.shape[1] >= _MANY_CLASSES:
        members, how = [plain], "It fitted a logistic regression with even cells."
    else:
        regression = OffsetRegression(sample.design, labels, groups, sample.units)
        members = []
        for evenness, factor in _penalty_factors(sizes).items():
            head, held_out = regression.fit(evenness=evenness, penalty_factor=factor)
            members.append(Scorer(sample.basis @ head, held_out))
        how = (
            f"It averaged {len(members)} logistic regressions with the group as an offset, scaled "
            f"from penalty {regression.penalty:.2g}, the best by leave-one-out loss."
        )

    # Each member is scaled to scores with a standard deviation of 1, and then they are averaged.
    scaled = []
    for member in members:
        deviation = score_deviation(member.held_out, 1 / sizes[groups, labels])
        scaled.append((member.head / deviation, member.held_out / deviation))
    head, scores = (np.mean(arrays, axis=0) for arrays in zip(*scaled, strict=True))

    shift, scale, worst = equalize(scores, guesses, labels, groups)
    explanation = f"{how} It then shifted the scores by the guessed group to lift the worst cell"
    if (sample.true_groups >= 0).all():
        explanation += f", which the training rows put at {100 * worst:.0f}%"
    scorer = Scorer(scale * head, scale * (scores + guesses @ shift))
    return _Candidate(scorer, scale * shift, f"{explanation}.")


def _penalty_factors(sizes: np.ndarray) -> dict[float, float]:
    """Strong penalties help only rare cells, so they are weakened as the cell sizes even out."""
    sizes = sizes[sizes > 0]
    variance_inflation = sizes.mean() * (1 / sizes).mean()  # of weighting the cells evenly
    skew = min(np.log(variance_inflation) / np.log(_FULL_SKEW), 1)

    # Interpolate geometrically, from even cells at a skew of 0 to skewed cells at 1.
    weakest = _PENALTY_FACTOR_FOR_EVEN_CELLS
    return {
        evenness: weakest * (strongest / weakest) ** skew
        for evenness, strongest in _PENALTY_FACTORS_FOR_SKEWED_CELLS.items()
    }


def _widened(weights: np.ndarray, present: np.ndarray, count: int, bias: float) -> np.ndarray:
    """A column for each of `count` outputs. Those without training rows have only this bias."""
    widened = np.zeros((len(weights), count), np.float32)
    widened[-1] = bias
    widened[:, present] = weights
    return widened
