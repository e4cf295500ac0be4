"""The adaptive recipe: what it chooses from the training rows, and what it leaves to the user."""

import gc
import weakref
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import DEVICES, people, stored, training_data
from sklearn.dummy import DummyClassifier

import aadcache
from aadcache.protocol.settings import usual_settings
from aadcache.training import data as data_module
from aadcache.training.gradient import pilot
from aadcache.training.gradient.batches import logit_offsets
from aadcache.training.gradient.optimizers import StackedAdamW
from aadcache.training.methods import METHODS
from aadcache.training.rules.held_out import Holdout

ADAPTIVE = usual_settings("all")


def fit(name, data, device="cpu", **changes):
    return METHODS[name].fit(data, [replace(ADAPTIVE, **changes)], device)[0]


def cells(fitted, width=16):
    features, labels = people(4000, width, seed=9)
    male = labels["gender"] == "male"
    correct = fitted.predictor.probabilities(features)[0].argmax(1) == male
    return correct.groupby([labels["gender"], labels["ethnicity"]]).mean()


@pytest.fixture(scope="module")
def wide_and_skewed():
    """So wide that a network can memorise its 30 rare rows, and its plain training's cells."""
    data = training_data(*people(1500, width=128, rare=0.02))
    return data, cells(fit("traditional", data, sampling="natural"), 128)


@pytest.mark.parametrize("name", ["aad", "traditional", "mtl", "db", "mam", "groupdro"])
def test_a_gradient_method_undoes_a_skew_that_it_could_memorise(name, wide_and_skewed):
    data, plain = wide_and_skewed
    assert cells(fit(name, data, sampling="cells"), 128).min() > plain.min() + 0.2


def test_300_rows_are_enough_for_aad():
    data = training_data(*people(300))
    assert cells(fit("aad", data)).mean() > cells(fit("linear", data)).mean() - 0.015


def test_the_offsets_are_each_groups_log_odds_less_a_margin_for_small_cells():
    sizes = [900, 100, 400, 400]
    groups, classes = np.repeat([0, 0, 1, 1], sizes), np.repeat([0, 1, 0, 1], sizes)
    offsets = logit_offsets(classes, groups, "cells")[1:]
    margin = 3 / np.sqrt(100) - 3 / np.sqrt(900)
    assert offsets[:, 1] - offsets[:, 0] == pytest.approx([np.log(1 / 9) - margin, 0], abs=1e-5)
    assert not logit_offsets(classes, groups, "natural").any()


def test_even_groups_keep_the_share_of_a_rare_class():
    features, labels = people(4000, width=16)
    labels["gender"] = np.where(np.random.default_rng(1).random(4000) < 0.1, "male", "female")
    data = training_data(features, labels)

    def mean_probability(sampling):
        fitted = fit("traditional", data, sampling=sampling)
        return fitted.predictor.probabilities(features)[0][:, 1].mean()

    assert mean_probability("groups") == pytest.approx(mean_probability("natural"), abs=0.01)
    assert mean_probability("cells") > 0.45


def test_adamw_takes_the_steps_of_pytorchs():
    start = torch.randn(1, 5, 3, generator=torch.Generator().manual_seed(0))
    ours, theirs = (torch.nn.Parameter(start.clone()) for _ in range(2))
    optimizer = StackedAdamW([ours], [2.0])
    reference = torch.optim.AdamW([theirs], lr=0.01, weight_decay=2.0)
    for _ in range(20):
        optimizer.prepare(np.array([0.01]))
        optimizer.step((ours - 1).square().sum().reshape(1))
        reference.zero_grad()
        (theirs - 1).square().sum().backward()
        reference.step()
    assert torch.allclose(ours, theirs, atol=1e-5)


def test_a_pilot_stops_at_the_lowest_held_out_loss_and_knows_if_there_is_none():
    stopping = pilot.EarlyStopping(2, pilot.CLOSE_CHECKS)
    for steps in stopping.steps_to_check():
        stopping.note(steps, np.array([np.log(steps / 200) ** 2, 10 / np.log(steps)]))
    turning, falling = (pilot.Pilot(steps, 1.0, 0, []) for steps in stopping.best_steps)
    assert turning.converged and turning.steps == pytest.approx(200, rel=0.15)
    assert not falling.converged


def test_a_pilot_holds_out_whole_subjects():
    units = np.arange(600) // 6
    held_out = Holdout(training_data(*people(600), units=units)).rows
    assert 60 < len(held_out) < 200
    assert len(held_out) == 6 * len(set(units[held_out]))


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


def test_rows_past_the_window_are_streamed(monkeypatch):
    features, labels = people(2400, rare=0.1)
    order = labels.sort_values(["gender", "ethnicity"]).index
    monkeypatch.setattr(data_module, "WINDOW_BYTES", 4 * 16 * 1200)
    assert cells(fit("aad", training_data(features[order], labels.loc[order]))).min() > 0.8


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
        fit("traditional", data)
    finally:
        gc.enable()
    assert max(held) == 1


def test_given_settings_are_obeyed():
    data = training_data(*people(400))
    fitted = fit("aad", data, epochs=3, batch_size=40, weight_decay=0.5)
    assert "30 steps of 40 rows, with weight decay 0.5" in fitted.choice
    assert "pilot" not in fitted.choice and len(fitted.curves["main"]) == 3


def test_balancing_is_claimed_only_where_there_was_some():
    features, labels = people(400, rare=0.2)
    assert "logit offsets" in fit("aad", training_data(features, labels), epochs=1).choice
    unlabelled = training_data(features, labels.assign(ethnicity=""))
    assert "balanced" not in fit("aad", unlabelled, epochs=1).choice


def test_the_papers_protocol_keeps_the_papers_recipe():
    features, labels = people(800)
    aadcache.import_features(features, labels=labels, dataset="utkface")
    paper, other = (stored(aadcache.fit(protocol=p).runs["id"][0]) for p in ("paper", "all"))
    settings = paper.settings
    assert (settings.recipe, settings.epochs, settings.batch_size) == ("paper", 10, 50)
    assert (other.settings.recipe, other.settings.epochs) == ("adaptive", None)


def test_a_report_says_what_was_chosen_and_what_has_not_converged():
    features, labels = people(800)
    aadcache.import_features(features, labels=labels)
    chosen = aadcache.fit(attr="ethnicity").render("markdown")
    assert "pilot runs on held-out training rows" in chosen and "converged" not in chosen
    assert "converged" in aadcache.fit(attr="ethnicity", epochs=1).render("markdown")


def test_a_small_learning_rate_still_learns():
    assert cells(fit("traditional", training_data(*people(400)), lr=1e-4)).mean() > 0.85


def test_the_pilots_weaken_the_decay_for_features_of_a_small_scale():
    features, labels = people(600)
    fitted = fit("traditional", training_data(features / 30, labels, standardize=False))
    predicted = fitted.predictor.probabilities(features / 30)[0].argmax(1)
    assert (predicted == (labels["gender"] == "male")).mean() > 0.88


def test_tuning_under_the_papers_protocol_leaves_the_decay_alone():
    features, labels = people(800)
    aadcache.import_features(features, labels=labels, dataset="utkface")
    ids = aadcache.fit(tune=6, epochs=1).runs["id"]
    assert {stored(id_).settings.weight_decay for id_ in ids} == {0}


def test_the_printed_command_keeps_settings_that_equal_the_papers():
    features, labels = people(800)
    aadcache.import_features(features, labels=labels, dataset="utkface")
    report = aadcache.fit(set="recipe=adaptive", batch_size=50, epochs=10)
    words = " ".join(report.render("markdown").replace("\\", "").split())
    assert "--epochs 10" in words and "--batch-size 50" in words and "recipe=adaptive" in words


def test_a_report_says_when_a_model_predicts_one_class():
    features, labels = people(400)
    aadcache.import_features(features, labels=labels)
    report = aadcache.fit(attr="ethnicity", method=DummyClassifier())
    assert "predicts one class for every test row" in report.render("markdown")


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_module_with_computed_weights_trains():
    class Normalised(torch.nn.Module):
        def __init__(self, shape):
            super().__init__()
            self.head = torch.nn.utils.weight_norm(torch.nn.Linear(shape.width, 2))

        def forward(self, features):
            return self.head(features)

        def loss(self, batch):
            return batch.cross_entropy(self(batch.features))

    features, labels = people(400)
    aadcache.import_features(features, labels=labels)
    assert aadcache.fit(attr="ethnicity", method=Normalised, lr=0.02).runs["accuracy"][0] > 85
