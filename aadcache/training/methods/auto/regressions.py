"""The logistic regressions that `auto` fits, and the principal components that they read."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from aadcache.training.data import cell_sizes, with_even_classes
from aadcache.training.decisions.held_out import matched
from aadcache.training.methods import logistic
from aadcache.training.methods.auto.newton import Scorer, fit_binary
from aadcache.training.methods.components import principal_directions

_MAX_COMPONENTS = 768
_PENALTIES = 3.0 / np.sqrt(10) ** np.arange(10)
"""The L2 penalties to try, strongest first."""
_MIN_LOSS_GAIN = 1
"""A weaker penalty adds variance, so it must lower the total leave-out loss by this much."""
_EMPTY_CELL_SIZE = 0.5  # keeps the log-odds finite


def principal_basis(features: np.ndarray) -> np.ndarray:
    """An affine map from the features to a design matrix. Its last row is the bias.

    The design's columns are centred principal components, strongest first, whose variances sum
    to 1, and then a column of ones.
    """
    mean = features.mean(axis=0)
    directions, variances = principal_directions(features - mean, _MAX_COMPONENTS)
    total_deviation = np.sqrt(variances.sum())
    if total_deviation > 0:
        directions = directions / total_deviation

    width, components = directions.shape
    basis = np.zeros((width + 1, components + 1), np.float32)
    basis[:-1, :-1] = directions
    basis[-1, :-1] = -mean @ directions
    basis[-1, -1] = 1
    return basis


class OffsetRegression:
    """Each group's class log-odds are a fixed offset (logit adjustment), which prediction drops.

    The offset accounts for how common a class is in a group, so the weights have no need to learn
    the group. Creating one chooses its `penalty`, by the leave-out loss with all rows alike.
    """

    def __init__(
        self, design: np.ndarray, labels: np.ndarray, groups: np.ndarray, units: np.ndarray
    ) -> None:
        self._design, self._labels, self._groups, self._units = design, labels, groups, units
        self._cell_sizes = cell_sizes(labels, groups)

        # Weaken the penalty for as long as that pays.
        self._warm_starts: list[Scorer] = []
        best_loss = np.inf
        for penalty in _PENALTIES:
            fits, offsets = self._fit_classes(0, penalty)
            loss = 0.0
            for label, fit in zip(_against_the_rest(labels), fits, strict=True):
                signs = np.where(labels == label, 1, -1)
                loss += np.logaddexp(0, -signs * (fit.held_out + offsets[:, label])).sum()
            if loss > best_loss - _MIN_LOSS_GAIN:
                break
            self.penalty, self._warm_starts, best_loss = float(penalty), fits, loss

    def fit(self, *, evenness: float = 0, penalty_factor: float = 1) -> Scorer:
        """An `evenness` of 0 weights all rows alike, and one of 1 weights all cells alike."""
        fits, _ = self._fit_classes(evenness, self.penalty * penalty_factor)
        return _by_class(fits)

    def _fit_classes(self, evenness: float, penalty: float) -> tuple[list[Scorer], np.ndarray]:
        """Also gives the offsets: each class's log-odds in the row's group, after the weighting."""
        weights = self._cell_sizes[self._groups, self._labels].astype(float) ** -evenness
        cell_weight = np.maximum(self._cell_sizes, _EMPTY_CELL_SIZE) ** (1 - evenness)
        group_weight = cell_weight.sum(axis=1, keepdims=True)
        offsets = np.log(cell_weight / (group_weight - cell_weight))[self._groups]
        fits = [
            fit_binary(
                self._design,
                self._labels == label,
                weights=weights / weights.mean(),
                offsets=offsets[:, label],
                penalty=penalty,
                units=self._units,
                start=self._warm_starts[index].head if self._warm_starts else None,
            )
            for index, label in enumerate(_against_the_rest(self._labels))
        ]
        return fits, offsets


def fit_weighted(
    design: np.ndarray, labels: np.ndarray, weights: np.ndarray, units: np.ndarray, penalty: float
) -> Scorer:
    """A regression with any row weights that give each class the same total, and no groups."""
    even_odds = np.full(len(labels), -np.log(labels.max()))
    fit = partial(fit_binary, weights=weights, offsets=even_odds, penalty=penalty, units=units)
    return _by_class([fit(design, labels == label) for label in _against_the_rest(labels)])


def _against_the_rest(labels: np.ndarray) -> Sequence[int]:
    """The classes that get a regression each. Of two classes, only the second needs one."""
    return [1] if labels.max() == 1 else range(labels.max() + 1)


def _by_class(fits: Sequence[Scorer]) -> Scorer:
    """With a column for each class. A single logit is shared out between its two classes."""
    head, held_out = (np.column_stack(columns) for columns in zip(*fits, strict=True))
    if len(fits) == 1:
        return Scorer(np.hstack([-head, head]) / 2, np.hstack([-held_out, held_out]) / 2)
    return Scorer(head, held_out)


def fit_plain(
    features: np.ndarray, labels: np.ndarray, groups: np.ndarray, units: np.ndarray
) -> Scorer:
    """Much as `linear` with even cells. The held-out scores are from its cross-validation.

    The head is for these features, and its last row is the bias.
    """
    # Each cell counts as if it had one more row, so that a tiny one does not quite take over.
    own_cell_size = cell_sizes(labels, groups)[groups, labels]
    weights = with_even_classes(1 / (own_cell_size + 1), labels)
    classes = labels.max() + 1
    head, _, folds = logistic.fit_regression(features, labels, classes, weights, groups, units)

    in_sample = logistic.logits(features, head)
    held_out = in_sample.copy()
    for fold in folds:
        # The final model fills in the classes that the fold lacks.
        learnt = np.setdiff1d(np.arange(classes), fold.lacks)
        logits = in_sample[fold.held_out_rows]
        logits -= logits[:, learnt].mean(axis=1, keepdims=True)  # matched logits are centred
        given, wanted = fold.shared_logits[:, learnt], in_sample[fold.shared_rows][:, learnt]
        logits[:, learnt] = matched(fold.held_out_logits[:, learnt], given, wanted)

        # No model can be tested on a class's only subject. Its rows keep the final model's scores.
        is_testable = np.isin(labels[fold.held_out_rows], learnt)
        held_out[fold.held_out_rows[is_testable]] = logits[is_testable]
    return Scorer(head, held_out)
