"""Scores on training-side rows that the model did not learn from, to calibrate and decide by.

A model is too sure of its own training rows, and test rows may not be used. So the scores come
from validation rows, or from stand-ins: models like the real one that left some rows out. The real
model always keeps all its training rows.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from aadcache.errors import AadcacheError
from aadcache.protocol.settings import Settings
from aadcache.training import pilot
from aadcache.training.data import TrainingData
from aadcache.training.method import Method
from aadcache.training.predictor import Fitted, HeldOut, Predictor, Scores, StandIn

_PLENTY_OF_VALIDATION_ROWS = 1000
_LEAST_VALIDATION_SHARE = 0.1


class Validation(NamedTuple):
    """The validation rows' (row, target) class numbers, and their group numbers."""

    targets: np.ndarray
    groups: np.ndarray

    def suffices_for(self, data: TrainingData) -> bool:
        wanted = min(_PLENTY_OF_VALIDATION_ROWS, _LEAST_VALIDATION_SHARE * len(data))
        return len(self.groups) >= wanted and _has_every_class(self.targets, data)


_NO_VALIDATION = Validation(np.zeros((0, 0), int), np.zeros(0, int))


def held_out_scores(
    method: Method,
    data: TrainingData,
    settings: Sequence[Settings],
    all_fitted: Sequence[Fitted],
    device: str,
    *,
    validation: Validation = _NO_VALIDATION,
    validation_scores: Sequence[Sequence[Scores]] = (),
) -> list[list[HeldOut] | None]:
    """For each run of a stack and each target. None for a run that can have no such scores."""
    can_validate = validation.suffices_for(data)
    by_run = zip(settings, all_fitted, strict=True)
    without_stand_ins = [one for one, fitted in by_run if not _has_stand_ins(fitted)]
    twins = {} if can_validate else _fit_twins(method, data, without_stand_ins, device)

    found: list[list[HeldOut] | None] = []
    for run, fitted in enumerate(all_fitted):
        stand_ins = fitted.stand_ins
        if not _has_stand_ins(fitted):
            stand_ins = twins.get(_twin_key(settings[run]), [])

        # Validation rows show the real model itself, so they are preferred to twice as many others.
        if can_validate and 2 * len(validation.groups) >= _unseen_row_count(fitted):
            found.append(_from_validation(data, validation, validation_scores[run], fitted))
        elif stand_ins:
            found.append(_from_stand_ins(data, fitted.predictor, stand_ins))
        else:
            found.append(None)
    return found


def _has_every_class(targets: np.ndarray, data: TrainingData) -> bool:
    """Whether these (row, target) class numbers hold each class of the training rows."""
    by_target = zip(data.targets.T, targets.T, strict=True)
    return all(np.isin(trained, present).all() for trained, present in by_target)


def _has_stand_ins(fitted: Fitted) -> bool:
    return bool(fitted.stand_ins) and all(fitted.stand_ins)


def _unseen_row_count(fitted: Fitted) -> int:
    return sum(len(one.unseen_rows) for one in fitted.stand_ins[0]) if _has_stand_ins(fitted) else 0


def _twin_key(settings: Settings) -> str:
    return repr(replace(settings, seed=0))


def _fit_twins(
    method: Method, data: TrainingData, settings: Sequence[Settings], device: str
) -> dict[str, list[list[StandIn]]]:
    """Fit the method again without a fifth of the subjects. A setting's seeds share one twin."""
    if not settings:
        return {}
    unseen = pilot.held_out_rows(data)
    kept = np.flatnonzero(pilot.trains_without(data, unseen))
    if not len(unseen) or not _has_every_class(data.targets[kept], data):
        return {}

    distinct = {_twin_key(one): replace(one, seed=0) for one in settings}
    try:
        twins = method.fit(data.subset(kept), list(distinct.values()), device)
    except AadcacheError:  # a user's estimator may need more rows than are left
        return {}

    seen = pilot.seen_rows(data, unseen)
    stand_ins = {}
    for key, twin in zip(distinct, twins, strict=True):
        on_unseen = _scores(data, twin.predictor, unseen)
        on_seen = _scores(data, twin.predictor, seen)
        stand_ins[key] = [
            [StandIn(unseen, unseen_scores, seen, seen_scores.logits)]
            for unseen_scores, seen_scores in zip(on_unseen, on_seen, strict=True)
            if seen_scores.logits is not None
        ]
    return stand_ins


def _scores(data: TrainingData, predictor: Predictor, rows: np.ndarray) -> list[Scores]:
    """An estimator that asks for groups needs one for each row, so unknown counts as the first."""
    return predictor.scores(data.raw_features(rows), data.groups[rows].clip(min=0))


def _from_validation(
    data: TrainingData, validation: Validation, scores: Sequence[Scores], fitted: Fitted
) -> list[HeldOut] | None:
    found = []
    for target, of_target in enumerate(scores):
        if of_target.logits is None:
            return None
        labels = validation.targets[:, target]
        weights = _with_class_shares(np.ones(len(labels)), labels, data.real_class_sizes[target])
        guesses = of_target.guesses if fitted.guesses_group else of_target.guesses[:, :0]
        found.append(HeldOut(of_target.logits, guesses, labels, validation.groups, weights))
    return found


def _from_stand_ins(
    data: TrainingData, real: Predictor, stand_ins: Sequence[Sequence[StandIn]]
) -> list[HeldOut] | None:
    found = []
    for target, of_target in enumerate(stand_ins):
        logits = np.concatenate([_on_scale_of(real, one, data, target) for one in of_target])
        if not np.isfinite(logits).all():
            return None
        guesses = np.concatenate([one.unseen.guesses for one in of_target])
        rows = np.concatenate([one.unseen_rows for one in of_target])
        labels = data.targets[rows, target]
        weights = _with_class_shares(data.stands_for(rows), labels, data.real_class_sizes[target])
        found.append(
            HeldOut(logits.astype(np.float32), guesses, labels, data.groups[rows], weights)
        )
    return found


def _on_scale_of(real: Predictor, stand_in: StandIn, data: TrainingData, target: int) -> np.ndarray:
    if len(stand_in.seen_rows):
        logits = _scores(data, real, stand_in.seen_rows)[target].logits
        assert logits is not None
        return stand_in.logits_on_scale_of(logits)
    assert stand_in.unseen.logits is not None
    return stand_in.unseen.logits


def _with_class_shares(weights: np.ndarray, labels: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The weights, scaled so that the classes' totals are in the ratio of `sizes`."""
    weights = weights * sizes[labels] / np.bincount(labels, weights)[labels]
    return weights / weights.mean()
