"""The adaptive schedule: what it chooses from the training rows, and what it leaves to the user."""

import pytest
import torch
from helpers import config_of, people
from sklearn.dummy import DummyClassifier

import aadcache


def trained(name, features, labels, **parameters):
    model = aadcache.AADClassifier(method=name, device="cpu", **parameters)
    return model.fit(features, labels["gender"], sensitive_features=labels["ethnicity"])


def cells(model):
    features, labels = people(4000, model.n_features_in_, seed=9)
    correct = model.predict(features) == labels["gender"]
    return correct.groupby([labels["gender"], labels["ethnicity"]]).mean()


@pytest.fixture(scope="module")
def wide_and_skewed():
    """So wide that a network can memorise its 30 rare rows, and its plain training's cells."""
    rows = people(1500, width=128, rare=0.02)
    return rows, cells(trained("traditional", *rows, sampling="natural"))


@pytest.mark.parametrize("name", ["aad", "traditional", "mtl", "db", "mam", "groupdro"])
def test_a_gradient_method_undoes_a_skew_that_it_could_memorise(name, wide_and_skewed):
    rows, plain = wide_and_skewed
    assert cells(trained(name, *rows, sampling="cells")).min() > plain.min() + 0.2


def test_300_rows_are_enough_for_aad():
    rows = people(300)
    assert cells(trained("aad", *rows)).mean() > cells(trained("linear", *rows)).mean() - 0.015


def test_given_settings_are_obeyed():
    details = trained("aad", *people(400), epochs=3, batch_size=40, set="weight_decay=0.5").details_
    assert "30 steps of 40 rows, with weight decay 0.5" in details["choice"]
    assert "pilot" not in details["choice"] and len(details["curves"]["main"]) == 3


def test_balancing_is_claimed_only_where_there_was_some():
    features, labels = people(400, rare=0.2)
    aadcache.import_features(features, labels=labels)

    def choice(**flags):
        return config_of(aadcache.fit(attr="ethnicity", epochs=1, **flags).runs["id"][0])["choice"]

    assert "logit offsets" in choice() and "balanced" not in choice(labelled=0)


def test_the_papers_protocol_keeps_the_papers_schedule():
    features, labels = people(800)
    aadcache.import_features(features, labels=labels, dataset="utkface")
    paper, other = (aadcache.fit(protocol=p).runs.iloc[0] for p in ("paper", "all"))
    assert (paper["recipe"], paper["epochs"], paper["batch_size"]) == ("paper", 10, 50)
    assert (other["recipe"], other["epochs"]) == ("adaptive", None)


def test_a_report_says_what_was_chosen_and_what_has_not_converged():
    features, labels = people(800)
    aadcache.import_features(features, labels=labels)
    chosen = aadcache.fit(attr="ethnicity").render("markdown")
    assert "pilot runs on held-out training rows" in chosen and "converged" not in chosen
    assert "converged" in aadcache.fit(attr="ethnicity", epochs=1).render("markdown")


def test_a_small_learning_rate_still_learns():
    assert cells(trained("traditional", *people(400), lr=1e-4)).mean() > 0.85


def test_the_pilots_weaken_the_decay_for_features_of_a_small_scale():
    features, labels = people(600)
    model = trained("traditional", features / 30, labels, standardize=False)
    assert model.score(features / 30, labels["gender"]) > 0.88


def test_tuning_under_the_papers_protocol_leaves_the_decay_alone():
    features, labels = people(800)
    aadcache.import_features(features, labels=labels, dataset="utkface")
    assert set(aadcache.fit(tune=6, epochs=1).runs["weight_decay"]) == {0}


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


def test_a_loss_that_is_given_on_some_steps_keeps_its_value_in_the_curve():
    class Sometimes(aadcache.Aad):
        steps = 0

        def loss(self, batch):
            self.steps += 1
            return super().loss(batch) | ({"one": torch.ones(())} if self.steps % 2 else {})

    details = trained(Sometimes, *people(400), epochs=2, set="recipe=paper").details_
    assert details["curves"]["one"] == [1, 1]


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
