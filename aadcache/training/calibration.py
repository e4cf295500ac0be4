"""Platt scaling: one slope for all the logits, and an intercept for each class."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from aadcache.store.run_record import DecisionRecord
from aadcache.training.predictor import HeldOut

# Weak priors keep the fit finite where the held-out rows are few, or are all classified rightly.
_LOG_SLOPE_VARIANCE = 1.0
_INTERCEPT_VARIANCE = 25.0
_LOG_SLOPE_BOUNDS = (-10, 10)

NOT_CALIBRATED = DecisionRecord(
    calibration="It has no calibrated probabilities, since no held-out rows could be scored."
)


def calibrate(held_out: HeldOut) -> DecisionRecord:
    """The calibration with the lowest log loss on these rows, and the method's own rule."""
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
