"""Platt scaling: one slope for all the logits, and an intercept for each class.

They are fitted to held-out logits by Fisher scoring, which is Newton's method with the expected
Hessian. Importing SciPy's optimisers would take a fifth as long as a small fit itself.
"""

import numpy as np

from aadcache.store.records import DecisionRecord
from aadcache.training.predictor import HeldOut

# Weak priors keep the fit finite where the held-out rows are few, or are all classified rightly.
_LOG_SLOPE_VARIANCE = 1.0
_INTERCEPT_VARIANCE = 25.0
_MOST_STEPS = 100
_LONGEST_STEP = 2.0
_TOLERANCE = 1e-8  # of the squared Newton decrement, about twice the loss that is left to gain

NOT_CALIBRATED = DecisionRecord(
    calibration="It has no calibrated probabilities, since no held-out rows could be scored."
)


def as_given(held_out: HeldOut) -> DecisionRecord:
    """For the user's own classifier, which is judged as it is."""
    return DecisionRecord(
        intercepts=[0.0] * held_out.logits.shape[1],
        calibration="Its probabilities are its own, and were not calibrated.",
    )


def calibrate(held_out: HeldOut) -> DecisionRecord:
    """The parameters are the slope's logarithm, and then the intercepts."""
    logits = held_out.logits.astype(float)
    logits -= logits.mean(axis=1, keepdims=True)
    truth = np.eye(logits.shape[1])[held_out.labels]
    weights = held_out.weights[:, None]
    prior = 1 / np.array([_LOG_SLOPE_VARIANCE] + [_INTERCEPT_VARIANCE] * logits.shape[1])

    def log_probabilities(parameters: np.ndarray) -> np.ndarray:
        calibrated = np.exp(parameters[0]) * logits + parameters[1:]
        calibrated -= calibrated.max(axis=1, keepdims=True)
        return calibrated - np.log(np.exp(calibrated).sum(axis=1, keepdims=True))

    def loss(parameters: np.ndarray) -> float:
        return prior @ parameters**2 / 2 - (weights * truth * log_probabilities(parameters)).sum()

    parameters = np.zeros(len(prior))
    for _ in range(_MOST_STEPS):
        scaled = np.exp(parameters[0]) * logits
        probabilities = np.exp(log_probabilities(parameters))
        errors = weights * (probabilities - truth)
        gradient = np.array([(errors * scaled).sum(), *errors.sum(axis=0)]) + prior * parameters
        hessian = _information(scaled, probabilities, weights) + np.diag(prior)
        step = np.linalg.solve(hessian, gradient)
        if not gradient @ step > _TOLERANCE:  # this also ends it where a logit is infinite
            break
        step /= max(np.abs(step).max() / _LONGEST_STEP, 1)
        before = loss(parameters)
        while loss(parameters - step) > before:
            step /= 2
        parameters -= step
    return DecisionRecord(
        slope=float(np.exp(parameters[0])),
        intercepts=parameters[1:].tolist(),
        calibration=f"Its probabilities were calibrated on {len(logits):,} held-out training rows.",
    )


def _information(scaled: np.ndarray, probabilities: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The covariance of a row's scaled logit and its one-hot class, summed over the rows."""
    deviations = scaled - (probabilities * scaled).sum(axis=1, keepdims=True)
    weighted = weights * probabilities
    information = np.empty((scaled.shape[1] + 1,) * 2)
    information[0, 0] = (weighted * deviations**2).sum()
    information[0, 1:] = information[1:, 0] = (weighted * deviations).sum(axis=0)
    information[1:, 1:] = np.diag(weighted.sum(axis=0)) - weighted.T @ probabilities
    return information
