"""Training several runs at once, and on more rows than fit in memory. A GPU runs these too."""

import gc
import weakref
from dataclasses import replace

import numpy as np
import pytest
from helpers import DEVICES, people
from training_rows import training_data

from aadcache.protocol.settings import Settings, usual_settings
from aadcache.training import data as data_module
from aadcache.training.gradient import pilot
from aadcache.training.layers import dense_layers
from aadcache.training.methods import METHODS

STACKED = [name for name, method in METHODS.items() if method.stacks]
QUICK = Settings(lr=0.005, epochs=6)
ADAPTIVE = usual_settings("all")
TEST_FEATURES, TEST_LABELS = people(4000, seed=9)


def fit(name, data, settings, device="cpu"):
    return METHODS[name].fit(data, [settings], device)[0]


def probabilities(fitted):
    return fitted.predictor.probabilities(TEST_FEATURES)[0]


def cells(fitted):
    correct = probabilities(fitted).argmax(1) == (TEST_LABELS["gender"] == "male")
    return correct.groupby([TEST_LABELS["gender"], TEST_LABELS["ethnicity"]]).mean()


@pytest.mark.parametrize("name", STACKED)
def test_the_runs_of_a_stack_share_no_parameter(name):
    """Only a `Dense` layer has an axis for the run."""
    model = METHODS[name].model_class(training_data(*people()).shape)
    assert 2 * len(dense_layers(model)) == len(list(model.parameters()))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", STACKED)
def test_a_run_in_a_stack_computes_what_it_would_alone(name, device):
    data = training_data(*people(230, rare=0.2))
    stack = [
        replace(QUICK, seed=1),
        replace(QUICK, lambda_=2, sampling="natural"),
        replace(QUICK, lr=1e9),
    ]
    for settings, stacked in zip(stack[:2], METHODS[name].fit(data, stack, device), strict=False):
        alone = fit(name, data, settings)
        assert np.allclose(probabilities(stacked), probabilities(alone), atol=2e-3)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", ["aad", "db", "groupdro"])
def test_a_run_in_a_stack_gets_the_length_and_result_that_it_would_alone(name, device):
    features, labels = people(400, rare=0.2)
    data = training_data(features, labels)
    stack = [replace(ADAPTIVE, seed=1, lr=0.003), replace(ADAPTIVE, sampling="natural")]
    for settings, stacked in zip(stack, METHODS[name].fit(data, stack, device), strict=True):
        (alone,) = METHODS[name].fit(data, [settings], device)
        assert stacked.choice == alone.choice
        both = [one.predictor.probabilities(features)[0] for one in (stacked, alone)]
        assert np.abs(both[0] - both[1]).mean() < 2e-3


@pytest.mark.parametrize("name", ["aad", "db"])
def test_with_many_rows_each_run_goes_on_from_its_own_pilot(name, monkeypatch):
    monkeypatch.setattr(pilot, "MANY_ROWS", 1000)
    features, labels = people(1000, rare=0.2)
    data = training_data(features, labels)
    stack = [replace(ADAPTIVE, seed=1, lr=0.01), replace(ADAPTIVE, lr=0.003)]
    for settings, stacked in zip(stack, METHODS[name].fit(data, stack, "cpu"), strict=True):
        assert stacked.curves["main"][0] < 0.25  # from new weights it would start above 0.4
        assert cells(stacked).min() > 0.8
        assert stacked.choice == METHODS[name].fit(data, [settings], "cpu")[0].choice


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", ["aad", "db", "linear"])
def test_features_past_the_window_are_streamed(name, device, monkeypatch):
    features, labels = people(1200)
    order = labels.sort_values(["gender", "ethnicity"]).index
    features, labels, reads = features[order], labels.loc[order], []
    monkeypatch.setattr(data_module, "WINDOW_BYTES", 4 * 16 * 600)
    data = training_data(
        features, labels, read=lambda rows: reads.append(len(rows)) or features[rows]
    )
    assert cells(fit(name, data, QUICK, device)).mean() > 0.85 and max(reads) <= 300
    assert np.allclose(data.moments, [features.mean(0), features.std(0)], atol=1e-4)


def test_pilots_train_on_streamed_rows(monkeypatch):
    features, labels = people(2400, rare=0.1)
    order = labels.sort_values(["gender", "ethnicity"]).index
    monkeypatch.setattr(data_module, "WINDOW_BYTES", 4 * 16 * 1200)
    data = training_data(features[order], labels.loc[order])
    assert cells(fit("aad", data, ADAPTIVE)).min() > 0.8


def test_a_streamed_rare_cell_gets_its_share_of_every_window(monkeypatch):
    features, labels = people(2400, rare=0.01)
    labels = labels.sort_values(["gender", "ethnicity"])
    monkeypatch.setattr(data_module, "WINDOW_BYTES", 4 * 16 * 1200)
    data = training_data(features, labels)
    rare = ((labels["gender"] == "male") == (labels["ethnicity"] == "Asian")).to_numpy()
    for window in data.windows(0):
        weights = data.weights("cells")[window.rows] * window.shares
        assert weights[rare[window.rows]].sum() / weights.sum() == pytest.approx(0.5, abs=0.03)


def test_a_finished_pilot_frees_its_window(monkeypatch):
    monkeypatch.setattr(data_module, "WINDOW_BYTES", 4 * 16 * 1200)
    data = training_data(*people(2400))
    windows, held, real_windows = [], [], data_module.TrainingData.windows

    def watched(self, epoch):
        for window in real_windows(self, epoch):
            held.append(sum(earlier() is not None for earlier in windows))
            windows.append(weakref.ref(window.features))
            yield window

    monkeypatch.setattr(data_module.TrainingData, "windows", watched)
    gc.disable()
    try:
        fit("traditional", data, ADAPTIVE)
    finally:
        gc.enable()
    assert max(held) == 1
