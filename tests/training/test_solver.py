"""The solver of the linear methods against scikit-learn's, and the components that it moves in."""

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression

from aadcache.training.methods import components, solver
from aadcache.training.methods.logistic import logits
from aadcache.training.methods.solver import Solver


def correlated(rows, width, classes):
    """Features far from zero, whose variances fall off as an embedding's do."""
    rng = np.random.default_rng(0)
    hidden = rng.standard_normal((rows, width))
    rotation = np.linalg.qr(rng.standard_normal((width, width)))[0]
    features = 5 + 20 * (hidden / np.arange(1, width + 1)) @ rotation
    scores = hidden[:, :8] @ rng.standard_normal((8, classes)) + np.arange(classes)
    labels = (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
    return features.astype(np.float32), labels


@pytest.mark.parametrize(
    ("rows", "width", "classes"), [(3000, 300, 2), (60, 400, 2), (900, 40, 4), (40, 8, 3)]
)
def test_each_fit_is_scikit_learns_regression(rows, width, classes, monkeypatch):
    monkeypatch.setattr(solver, "_MOST_LOGITS_AT_ONCE", 2 * rows * classes)
    features, labels = correlated(rows, width, classes)
    rng = np.random.default_rng(1)
    weights = rng.exponential(size=(3, rows)) * (rng.random((3, rows)) < 0.8)
    strengths = [1e-3, 0.1]
    heads = Solver(features).path(labels, classes, strengths, weights)

    for of_fit, by_strength in zip(weights, heads, strict=True):
        for strength, head in zip(strengths, by_strength, strict=True):
            reference = LogisticRegression(C=strength / features.var(0).mean(), solver="newton-cg")
            reference.set_params(tol=1e-8).fit(features.astype(float), labels, of_fit)
            ours = softmax(logits(features, head), axis=1)
            assert np.abs(ours - reference.predict_proba(features)).max() < 0.01


@pytest.mark.parametrize("classes", [2, 3])
def test_a_class_without_weight_is_never_predicted(classes):
    features, labels = correlated(200, 8, classes)
    weights = np.stack([labels != absent for absent in range(classes)])
    heads = Solver(features).path(labels, classes, [1.0], weights)
    for absent, (head,) in enumerate(heads):
        assert softmax(logits(features, head), axis=1)[:, absent].max() < 1e-6


def test_correlated_features_take_few_steps(monkeypatch):
    features, labels = correlated(3000, 300, 2)
    (converged,) = Solver(features).path(labels, 2, [0.1], np.ones((1, 3000)))
    monkeypatch.setattr(solver, "_MOST_STEPS", 15)
    (early,) = Solver(features).path(labels, 2, [0.1], np.ones((1, 3000)))
    assert np.abs(logits(features, early) - logits(features, converged)).max() < 0.05


@pytest.mark.parametrize("shape", [(200, 30), (30, 200), (150, 150)])
def test_components_come_strongest_first_however_they_are_found(shape, monkeypatch):
    monkeypatch.setattr(components, "MOST_EXACT", 100)
    features, _ = correlated(*shape, 2)
    centred = features - features.mean(axis=0)
    directions, variances = components.principal_directions(centred, 10)
    expected = np.linalg.svd(centred, compute_uv=False)[:10] ** 2 / len(centred)
    assert np.allclose(variances, expected, rtol=0.02)
    assert np.allclose((centred @ directions).var(axis=0), expected, rtol=0.02)
