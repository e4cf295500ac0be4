"""The methods for few attribute labels, or none."""

import numpy as np
import pytest
from helpers import people, training_data

from aadcache.protocol.settings import Settings
from aadcache.training.methods import METHODS, logistic
from aadcache.training.methods.auto.groups import rarity_weights, with_guesses
from aadcache.training.methods.auto.regressions import principal_basis

FEATURES, LABELS = people(3000, width=32, rare=0.04)
CLASSES = (LABELS["gender"] == "male").to_numpy(int)
GROUPS = (LABELS["ethnicity"] == "White").to_numpy(int)
IS_RARE = CLASSES != GROUPS
BASIS = principal_basis(FEATURES - FEATURES.mean(0))
DESIGN = (FEATURES - FEATURES.mean(0)) @ BASIS[:-1] + BASIS[-1]


def with_labels(count):
    labels = LABELS.copy()
    labels.loc[count:, "ethnicity"] = ""
    return training_data(FEATURES, labels)


def worst_cell(name, data, **settings):
    (fitted,) = METHODS[name].fit(data, [Settings(**settings)], "cpu")
    features, labels = people(4000, width=32, seed=9)
    correct = fitted.predictor.probabilities(features)[0].argmax(1) == (labels["gender"] == "male")
    return correct.groupby([labels["gender"], labels["ethnicity"]]).mean().min()


def test_guesses_keep_the_known_groups_and_find_the_rare_cells():
    given = np.where(np.arange(3000) < 200, GROUPS, -1)
    guessed = with_guesses(DESIGN, given, CLASSES, np.arange(3000))
    assert np.array_equal(guessed[:200], GROUPS[:200])
    assert (guessed == GROUPS)[IS_RARE].mean() > 0.8


def test_auto_with_200_labels_is_close_to_auto_with_all():
    assert worst_cell("auto", with_labels(200)) > worst_cell("auto", with_labels(3000)) - 0.03


def test_rare_cells_get_more_weight_though_nobody_named_them():
    weights = rarity_weights(DESIGN, CLASSES, np.arange(3000))
    assert weights[IS_RARE].mean() > 5 * weights[~IS_RARE].mean()
    assert np.ptp(np.bincount(CLASSES, weights)) < 1e-6


@pytest.mark.parametrize("name", ["auto", "jtt"])
def test_without_labels_the_skew_is_partly_undone(name):
    data = with_labels(0)
    assert worst_cell(name, data) > worst_cell("linear", data, sampling="cells") + 0.1


@pytest.mark.parametrize("count", [1, 3, 8, 20, 40, 70])
def test_auto_copes_with_a_handful_of_labels(count):
    plain = worst_cell("linear", with_labels(0), sampling="cells")
    assert worst_cell("auto", with_labels(count)) > plain


def test_jtt_upweights_the_rows_that_its_first_model_got_wrong(monkeypatch):
    fits, path = [], logistic.path

    def record(features, labels, classes, strengths, weights):
        heads = path(features, labels, classes, strengths, weights)
        fits.append((weights.copy(), (features @ heads[0, :-1] + heads[0, -1]).argmax(1)))
        return heads

    monkeypatch.setattr(logistic, "path", record)
    METHODS["jtt"].fit(with_labels(0), [Settings(options={"mistakes": 1})], "cpu")
    (first_weights, predicted), (second_weights, _) = fits
    wrong = predicted != CLASSES
    assert np.array_equal(second_weights[~wrong], first_weights[~wrong])
    assert second_weights[wrong].sum() == pytest.approx(first_weights[~wrong].sum())


@pytest.mark.parametrize("name", ["db", "dfr"])
def test_a_few_labels_do_no_harm_on_even_data(name):
    features, labels = people(600, width=32)
    labels.loc[8:, "ethnicity"] = ""
    assert worst_cell(name, training_data(features, labels)) > 0.8


def test_db_passes_over_a_group_without_training_rows():
    labels = LABELS[:400].assign(old=LABELS["age"] > 25)
    labels.loc[labels["ethnicity"] == "Asian", "old"] = False
    data = training_data(FEATURES[:400], labels, attrs=["ethnicity", "old"])
    assert 0 <= worst_cell("db", data, epochs=1) <= 1


def test_wrong_labels_do_not_pass_for_a_rare_cell():
    is_wrong = np.arange(3000) % 25 == 0
    weights = rarity_weights(DESIGN, CLASSES ^ is_wrong, np.arange(3000))
    assert weights[is_wrong & ~IS_RARE].mean() < 1.3 * weights[~is_wrong & IS_RARE].mean()
