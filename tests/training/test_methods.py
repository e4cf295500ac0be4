"""The contract that every method meets, and what is particular to some."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import DEVICES, SHARED, needs_shared, people, training_data

import aadcache
from aadcache.protocol.settings import Settings, usual_settings
from aadcache.training import data as data_module
from aadcache.training.layers import dense_layers
from aadcache.training.methods import METHODS
from aadcache.training.methods.auto.newton import fit_binary
from aadcache.training.methods.leace import eraser

STACKED = [name for name, method in METHODS.items() if method.stacks]
QUICK = Settings(lr=0.005, epochs=6)
TEST_FEATURES, TEST_LABELS = people(2000, seed=9)


def fit(name, data, settings=(QUICK,), device="cpu"):
    return [fitted.predictor for fitted in METHODS[name].fit(data, settings, device)]


def correct(model, target=0, truth=TEST_LABELS["gender"] == "male"):
    return model.probabilities(TEST_FEATURES)[target].argmax(1) == truth


def worst_cell(model):
    return correct(model).groupby([TEST_LABELS["gender"], TEST_LABELS["ethnicity"]]).mean().min()


@pytest.mark.parametrize("name", METHODS)
def test_a_method_learns_repeats_itself_and_survives_storage(name):
    features, labels = people()
    features[:, 15] = 0.1  # a constant column
    data = training_data(features, labels)
    (model,), (again,) = fit(name, data), fit(name, data)
    loaded = METHODS[name].load(data.shape, {}, model.tensors())
    scores = model.probabilities(TEST_FEATURES)[0]
    assert correct(model).mean() > 0.85 and np.allclose(scores.sum(1), 1)
    assert np.array_equal(scores, again.probabilities(TEST_FEATURES)[0])
    assert np.array_equal(scores, loaded.probabilities(TEST_FEATURES)[0])
    assert len(loaded.representation(TEST_FEATURES)) == 2000


@pytest.mark.parametrize("name", METHODS)
def test_several_targets_several_attributes_and_unknown_groups(name):
    features, labels = people(900)
    labels = labels.assign(band=labels["age"] // 17, other=np.arange(900) % 3)
    labels.loc[::4, "ethnicity"] = ""
    (model,) = fit(
        name, training_data(features, labels, ["gender", "band"], ["ethnicity", "other"])
    )
    assert correct(model).mean() > 0.8
    assert correct(model, 1, TEST_LABELS["age"] // 17).mean() > 0.5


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
    for settings, stacked in zip(stack[:2], fit(name, data, stack, device), strict=False):
        (alone,) = fit(name, data, [settings])
        assert np.allclose(
            *(m.probabilities(TEST_FEATURES)[0] for m in (stacked, alone)), atol=2e-3
        )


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
    assert correct(fit(name, data, device=device)[0]).mean() > 0.85 and max(reads) <= 300
    assert np.allclose(data.moments, [features.mean(0), features.std(0)], atol=1e-4)


def test_a_streamed_rare_cell_gets_its_share_of_every_window(monkeypatch):
    features, labels = people(2400, rare=0.01)
    labels = labels.sort_values(["gender", "ethnicity"])
    monkeypatch.setattr(data_module, "WINDOW_BYTES", 4 * 16 * 1200)
    data = training_data(features, labels)
    rare = ((labels["gender"] == "male") == (labels["ethnicity"] == "Asian")).to_numpy()
    for window in data.windows(0):
        weights = data.weights("cells")[window.rows] * window.shares
        assert weights[rare[window.rows]].sum() / weights.sum() == pytest.approx(0.5, abs=0.03)


def test_rows_without_the_attribute_train_the_main_task():
    features, labels = people(600)
    known = training_data(features[:12], labels[:12])
    labels.loc[12:, "ethnicity"] = ""
    assert (
        correct(fit("aad", training_data(features, labels))[0]).mean()
        > correct(fit("aad", known)[0]).mean() + 0.05
    )


@pytest.mark.parametrize("name", ["aad", "groupdro", "linear", "dfr", "leace", "auto"])
def test_skew_is_undone_where_plain_training_suffers_from_it(name):
    data = training_data(*people(1500, rare=0.04))
    (plain,) = fit("traditional", data, [replace(QUICK, sampling="natural")])
    assert worst_cell(fit(name, data, [usual_settings("all")])[0]) > worst_cell(plain) + 0.1


def test_group_dro_lifts_a_hard_cell_that_even_sampling_leaves_behind():
    features, labels = people(3000)
    hard = (labels["gender"] == "male") & (labels["ethnicity"] == "White")
    features[hard, :4] *= np.random.default_rng(0).choice([1, 1, -0.2], (hard.sum(), 1))
    data, cells = training_data(features, labels), [labels["gender"], labels["ethnicity"]]

    def worst(name):
        predicted = fit(name, data, [Settings(epochs=4)])[0].probabilities(features)[0].argmax(1)
        return ((labels["gender"] == "male") == predicted).groupby(cells).mean().min()

    assert worst("groupdro") > worst("traditional") + 0.02


@pytest.mark.parametrize("width", [16, 300])
def test_after_erasure_all_groups_have_one_mean(width):
    features, labels = people(200, width)
    concepts = np.eye(3)[labels["age"] // 17]
    centre, read, write = eraser(features, concepts, np.ones(200))

    def spread(values):
        return np.ptp(concepts.T @ values / concepts.sum(0)[:, None], axis=0).max()

    assert spread(features - (features - centre) @ read @ write) < 1e-4 < 1 < spread(features)


def test_leave_out_scores_equal_fitting_without_the_subject():
    features, labels = people(240)
    units = np.arange(240) // 3
    design = np.c_[features[units], np.ones(240)].astype(np.float32)
    positive = (labels["gender"] == "male").to_numpy()[units]

    def fitted(weights):
        return fit_binary(
            design, positive, weights=weights, offsets=np.zeros(240), penalty=10, units=units
        )

    whole = fitted(np.ones(240))
    exact = np.concatenate(
        [design[units == u] @ fitted(1.0 * (units != u)).head for u in range(80)]
    )
    assert np.abs(whole.held_out - exact).mean() < 0.2 * np.abs(design @ whole.head - exact).mean()


@needs_shared
def test_on_real_features_aad_scores_well_and_leace_erases_at_no_cost():
    features, labels = SHARED / "features/utkface-clip.npy", SHARED / "features/utkface-labels.csv"
    aadcache.import_features(features, labels=labels, dataset="utkface")
    assert 93.5 < aadcache.fit(splits=5).runs["accuracy"].mean() < 95.5
    runs = aadcache.fit(method=["linear", "leace"], splits=5).runs.set_index("method")
    assert runs["accuracy"]["leace"].mean() >= runs["accuracy"]["linear"].mean() - 0.5
    probes = aadcache.probe(runs["id"]["leace"].tolist()).probes
    assert probes["linear_before"].mean() > 0.98 and probes["linear_after"].mean() < 0.6
