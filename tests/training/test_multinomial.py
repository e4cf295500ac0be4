"""The held-out scores of the regression that `auto` uses for many classes."""

import numpy as np

from aadcache.training.methods.auto.regressions import fit_multinomial


def test_classes_with_one_subject_leave_the_other_rows_held_out():
    """The features are noise, so only a model that trained on a row can beat chance on it."""
    rng = np.random.default_rng(0)
    common = np.arange(200) % 5
    labels = np.concatenate([common, [5, 6, 7, 8]])  # each fold holds one class's only subject
    design = np.hstack([rng.standard_normal((len(labels), 300)), np.ones((len(labels), 1))])

    scorer = fit_multinomial(design, labels, np.zeros_like(labels), np.arange(len(labels)))

    predicted = scorer.held_out[: len(common), :5].argmax(axis=1)
    assert np.mean(predicted == common) < 0.3
