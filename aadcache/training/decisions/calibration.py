"""Calibrating a model's probabilities, on training-side rows that it did not learn from.

A model is too sure of its own training rows, and test rows may not be used. So the logits are of
validation rows, or the held-out logits that the method returned. Failing both, the method is
fitted once more, without a fifth of the subjects. The model itself keeps all its training rows.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from aadcache.errors import AadcacheError
from aadcache.protocol.settings import Settings
from aadcache.store.records import DecisionRecord
from aadcache.training.data import TrainingData
from aadcache.training.decisions.held_out import Holdout, logits_on
from aadcache.training.predictor import Fitted, HeldOut, HeldOutLogits, Scores

Fit = Callable[[TrainingData, Sequence[Settings]], list[Fitted]]

_PLENTY_OF_VALIDATION_ROWS = 1000
_LEAST_VALIDATION_SHARE = 0.1
# Weak priors keep the fit finite where the held-out rows are few, or are all classified rightly.
_LOG_SLOPE_VARIANCE = 1.0
_INTERCEPT_VARIANCE = 25.0
_LOG_SLOPE_BOUNDS = (-10, 10)

NOT_CALIBRATED = DecisionRecord(
    calibration="It has no calibrated probabilities, since no held-out rows could be scored."
)


def calibrate(held_out: HeldOut) -> DecisionRecord:
    """Platt scaling: one slope for all the logits, and an intercept for each class."""
    logits = held_out.logits.astype(float)
    logits -= logits.mean(axis=1, keepdims=True)
    truth = np.eye(logits.shape[1])[held_out.labels]
    weights = held_out.weights[:, None]
    prior_variances = np.array([_LOG_SLOPE_VARIANCE] + [_INTERCEPT_VARIANCE] * logits.shape[1])

    def loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        scaled = np.exp(parameters[0]) * logits
        log_probabilities = log_softmax(scaled + parameters[1:], axis=1)
        errors = weights * (np.exp(log_probabilities) - truth)
        loss = -(weights * truth * log_probabilities).sum()
        gradient = np.array([(errors * scaled).sum(), *errors.sum(axis=0)])
        pull = parameters / prior_variances
        return loss + pull @ parameters / 2, gradient + pull

    start = np.zeros(len(prior_variances))
    bounds = [_LOG_SLOPE_BOUNDS] + [(None, None)] * logits.shape[1]
    best = minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", bounds=bounds).x
    return DecisionRecord(
        slope=float(np.exp(best[0])),
        intercepts=best[1:].tolist(),
        calibration=f"Its probabilities were calibrated on {len(logits):,} held-out training rows.",
    )


class Validation(NamedTuple):
    """The validation rows, which are among the rows that every run has scored."""

    places: np.ndarray
    targets: np.ndarray
    """(row, target) class numbers."""
    groups: np.ndarray

    def suffices_for(self, data: TrainingData) -> bool:
        wanted = min(_PLENTY_OF_VALIDATION_ROWS, _LEAST_VALIDATION_SHARE * len(data))
        return len(self.places) >= wanted and _has_every_class(self.targets, data)

    def held_out(
        self, data: TrainingData, fitted: Fitted, scores: Sequence[Scores]
    ) -> list[HeldOut]:
        """For each target of a run. An estimator without probabilities gives none."""
        # Validation rows show the model itself, so they are preferred to twice as many others.
        if fitted.held_out and len(fitted.held_out[0].rows) > 2 * len(self.places):
            return _of_training_rows(data, fitted.held_out)
        found = []
        for target, (_, logits, guesses) in enumerate(scores):
            if logits is None:
                return []
            labels = self.targets[:, target]
            weights = _with_real_shares(np.ones(len(labels)), labels, data, target)
            guesses = guesses[self.places] if fitted.guesses_group else guesses[self.places, :0]
            found.append(HeldOut(logits[self.places], guesses, labels, self.groups, weights))
        return found


def held_out_scores(
    fit: Fit, data: TrainingData, settings: Sequence[Settings], all_fitted: Sequence[Fitted]
) -> list[list[HeldOut]]:
    """For each run of a stack and each target, from training rows. A run may have none."""
    unseeded = [replace(one, seed=0) for one in settings]  # a setting's seeds share one refit
    by_run = list(zip(unseeded, all_fitted, strict=True))
    lacking = list(dict.fromkeys(one for one, fitted in by_run if not fitted.held_out))
    refit_logits = {}
    if lacking:
        holdout = Holdout(data)
        refit_logits = _refit_logits(fit, data, lacking, holdout)

    found = []
    for one, fitted in by_run:
        logits = fitted.held_out
        if not logits and one in refit_logits:
            logits = holdout.of_model(fitted.predictor, refit_logits[one])
        found.append(_of_training_rows(data, logits))
    return found


def _of_training_rows(data: TrainingData, held_out: Sequence[HeldOutLogits]) -> list[HeldOut]:
    """Each target's logits with their rows' labels and weights, unless a model has diverged."""
    found = []
    for target, (rows, logits, guesses) in enumerate(held_out):
        if not np.isfinite(logits).all():
            return []
        labels = data.targets[rows, target]
        weights = _with_real_shares(data.stands_for(rows), labels, data, target)
        if guesses is None:
            guesses = np.zeros((len(rows), 0), np.float32)
        found.append(HeldOut(logits.astype("f4"), guesses, labels, data.groups[rows], weights))
    return found


def _refit_logits(
    fit: Fit, data: TrainingData, settings: Sequence[Settings], holdout: Holdout
) -> dict[Settings, list[np.ndarray]]:
    """Fit without the holdout, and score its `scored_rows`. Empty if too few rows are left."""
    kept = np.flatnonzero(holdout.may_train)
    if not len(holdout.rows) or not _has_every_class(data.targets[kept], data):
        return {}
    try:
        refits = fit(data.subset(kept), settings)
    except AadcacheError:  # a user's estimator may need more rows than are left
        return {}
    logits = {}
    for one, refit in zip(settings, refits, strict=True):
        held_out = logits_on(data, holdout.rows, refit.predictor)
        shared = logits_on(data, holdout.shared_rows, refit.predictor)
        logits[one] = [np.concatenate(parts) for parts in zip(held_out, shared, strict=True)]
    return logits


def _has_every_class(targets: np.ndarray, data: TrainingData) -> bool:
    """Whether these (row, target) class numbers hold each class of the training rows."""
    by_target = zip(data.targets.T, targets.T, strict=True)
    return all(np.isin(trained, present).all() for trained, present in by_target)


def _with_real_shares(
    weights: np.ndarray, labels: np.ndarray, data: TrainingData, target: int
) -> np.ndarray:
    """The row weights, scaled so that the target's classes have their real shares."""
    sizes = data.real_class_sizes[target]
    weights = weights * sizes[labels] / np.bincount(labels, weights)[labels]
    return weights / weights.mean()
