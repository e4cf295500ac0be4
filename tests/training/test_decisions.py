"""Calibrated probabilities, and operating points."""

import re
import shutil

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from helpers import FIXTURES, config_of, predictions_of
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC

import aadcache
from aadcache import AadcacheError
from aadcache.training import trainer


def rare_class(rows=8000, seed=0):
    """A tenth of the rows are ill, and most of those are in the first group."""
    rng = np.random.default_rng(seed)
    first = rng.random(rows) < 0.5
    ill = rng.random(rows) < np.where(first, 0.16, 0.04)
    features = rng.standard_normal((rows, 12)).astype(np.float32)
    features[:, :3] += 1.1 * ill[:, None]
    features[:, 2:8] += 1.5 * first[:, None]
    labels = {"ill": np.where(ill, "yes", "no"), "site": np.where(first, "a", "b")}
    return features, pd.DataFrame(labels).assign(split=["train", "test"] * (rows // 2))


FEATURES, LABELS = rare_class()
TEST = (LABELS["split"] == "test").to_numpy()


@pytest.fixture
def fit():
    aadcache.import_features(FEATURES, labels=LABELS)

    def fitted(**flags):
        return aadcache.fit(**{"target": "ill", "attr": "site", "method": "auto", **flags})

    return fitted


def predictions(report):
    table = predictions_of(report.runs["id"][0])
    return table[table["split"] == "test"]


def forbid_training(monkeypatch):
    monkeypatch.setattr(trainer, "train_here", lambda *arguments: pytest.fail("It trained."))


@pytest.mark.parametrize(
    "flags",
    [
        {"method": "auto"},
        {"method": "dfr"},
        {"method": "jtt"},
        {"method": "traditional", "sampling": "cells"},
        {"method": "aad", "sampling": "cells", "set": "recipe=paper", "epochs": 2},
        {"method": "aad", "sampling": "cells", "epochs": 2, "validation": 0.25},
        {"method": LogisticRegression(class_weight="balanced")},
    ],
    ids=["leave-out", "folds", "refit", "pilot", "paper", "validation", "estimator"],
)
def test_probabilities_have_the_real_shares_and_decisions_stay_the_methods_own(fit, flags):
    table = predictions(fit(**flags))
    is_ill = table["truth"] == "yes"
    assert table["p_yes"].mean() == pytest.approx(is_ill.mean(), abs=0.015)
    likely = table["p_yes"] > 0.25
    assert table["p_yes"][likely].mean() == pytest.approx(is_ill[likely].mean(), abs=0.08)
    assert (table["prediction"] == "yes").mean() > 1.5 * is_ill.mean()  # it aims at even recall


def test_test_rows_have_no_effect_on_the_calibration_or_the_rule():
    found = []
    for name, labels in (("a", LABELS), ("b", LABELS.assign(ill=LABELS["ill"].mask(TEST, "yes")))):
        features = FEATURES + (name == "b") * TEST[:, None]
        aadcache.import_features(features, labels=labels, name=name)
        flags = {"target": "ill", "attr": "site", "method": "jtt", "operating_point": "fpr=0.1"}
        found.append(config_of(aadcache.fit(cache=name, **flags).runs["id"][0])["decisions"])
    assert found[0] == found[1]


def test_points_are_met_on_test_rows_without_training_again(fit, monkeypatch):
    own = fit()
    forbid_training(monkeypatch)
    reports = {
        point: fit(operating_point=point)
        for point in ("accuracy", "worst-cell", "fpr=0.02", "recall=0.95", "gap=3")
    }
    tables = {point: predictions(report) for point, report in reports.items()}
    figures = pd.concat({point: report.runs.iloc[0] for point, report in reports.items()}, axis=1).T
    flagged = {point: table["prediction"] == "yes" for point, table in tables.items()}
    is_ill = predictions(own)["truth"] == "yes"

    assert flagged["fpr=0.02"][~is_ill].mean() == pytest.approx(0.02, abs=0.008)
    assert flagged["recall=0.95"][is_ill].mean() == pytest.approx(0.95, abs=0.03)
    assert flagged["accuracy"].equals(tables["accuracy"]["p_yes"] > 0.5)
    assert figures["accuracy"]["accuracy"] > own.runs["accuracy"][0] + 5
    assert figures["worst_cell"]["worst-cell"] > figures["worst_cell"]["accuracy"] + 25
    assert figures["accuracy"]["gap=3"] > own.runs["accuracy"][0]
    assert all(table["p_yes"].equals(predictions(own)["p_yes"]) for table in tables.values())


@pytest.mark.parametrize("point", ["fpr=0.00001", "recall=1"])
def test_an_unreachable_point_names_the_nearest_and_keeps_the_model(fit, monkeypatch, point):
    with pytest.raises(AadcacheError, match="cannot be reached") as refusal:
        fit(operating_point=point)
    forbid_training(monkeypatch)
    nearest = re.search(r"nearest point is (\S+)\.", str(refusal.value))[1]
    assert fit(operating_point=nearest).runs["operating_point"].tolist() == [nearest]


def test_one_fit_at_a_point_stores_one_run_from_which_any_other_point_follows(fit, monkeypatch):
    expected = predictions(fit(method="linear"))
    shutil.rmtree("data/runs")
    fit(method="linear", operating_point="recall=0.9")
    assert len(aadcache.list_runs()) == 1
    forbid_training(monkeypatch)
    assert predictions(fit(method="linear")).equals(expected)


def test_a_fit_at_a_point_leaves_alone_the_run_of_a_fit_beside_it(fit, monkeypatch):
    train_here = trainer.train_here

    def train_beside_another_fit(*arguments):
        monkeypatch.setattr(trainer, "train_here", train_here)
        fit(method="linear")
        return train_here(*arguments)

    monkeypatch.setattr(trainer, "train_here", train_beside_another_fit)
    fit(method="linear", operating_point="fpr=0.1")
    assert sorted(aadcache.list_runs()["operating_point"].fillna("own")) == ["fpr=0.1", "own"]


def test_an_interrupted_sweep_leaves_only_runs_that_were_asked_for(fit, monkeypatch):
    train_here = trainer.train_here

    def train_one_stack(*arguments):
        yield next(train_here(*arguments))
        raise KeyboardInterrupt

    monkeypatch.setattr(trainer, "train_here", train_one_stack)
    with pytest.raises(KeyboardInterrupt):
        fit(method=["linear", "leace"], operating_point="fpr=0.1")
    assert aadcache.list_runs()["operating_point"].tolist() == ["fpr=0.1"]


@pytest.mark.parametrize("point", [None, "gap=3"])
def test_predict_and_onnx_follow_the_operating_point(fit, point):
    report = fit(operating_point=point)
    id_, table = report.runs["id"][0], predictions(report)
    features = FEATURES[table["file"].str.removeprefix("row-").astype(int)]
    again = aadcache.predict(id_, features)
    assert again["prediction"].tolist() == table["prediction"].tolist()
    assert np.allclose(again["p_yes"], table["p_yes"], atol=1e-5)
    if point:
        model = onnxruntime.InferenceSession(aadcache.export(id_, "m.onnx", head_only=True))
        probabilities, classes = model.run(["probabilities", "prediction"], {"features": features})
        assert np.allclose(probabilities[:, 1], table["p_yes"], atol=1e-5)
        assert np.array_equal(classes, table["prediction"] == "yes")


def test_a_released_run_predicts_its_most_probable_class():
    shutil.copytree(FIXTURES / "format-1", "data")
    id_ = "83ae83601d76"
    features = np.random.default_rng(0).standard_normal((50, config_of(id_)["cache"]["width"]))
    table = aadcache.predict(id_, features)
    assert ("p_" + table["prediction"]).equals(table.filter(like="p_").idxmax(axis=1))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"operating_point": "best"}, "Choose from: accuracy"),
        ({"operating_point": "recall=95"}, "a share from 0 to 1"),
        ({"operating_point": "fpr"}, "needs a number"),
        ({"operating_point": "fpr=0.1", "positive": "maybe"}, "Choose from: no, yes"),
        ({"operating_point": "fpr=0.1", "target": "site", "attr": "ill"}, "--positive: a, b"),
        ({"operating_point": "gap=2", "attr": "none", "method": "jtt"}, "two groups"),
        ({"operating_point": "accuracy", "method": LinearSVC()}, "predict_proba"),
    ],
)
def test_a_point_that_makes_no_sense_is_refused(fit, flags, message):
    with pytest.raises(AadcacheError, match=message):
        fit(**flags)


def test_the_selected_run_is_one_run_after_any_number_of_fits(fit, run):
    cells = fit(method="linear", sampling="cells").runs["id"][0]
    assert run("runs --selected --ids").stdout.split() == [cells]
    fit(method=["linear", "auto"])
    (own,) = aadcache.list_runs(method="auto")["id"]
    assert run("runs --selected --ids").stdout.split() == [own]
    fit(operating_point="worst-cell")
    latest = fit(operating_point="fpr=0.05").runs["id"][0]
    assert run("runs --selected --ids").stdout.split() == [latest]
    assert run("runs --selected --ids --operating-point own").stdout.split() == [own]

    # A script that is run again asks for stored runs, and must get the one that it asked for last.
    earlier = fit(operating_point="worst-cell").runs["id"][0]
    assert run("runs --selected --ids").stdout.split() == [earlier]
    fit(method="linear", target="site", attr="ill")
    fit()
    assert run("runs --selected --ids").stdout.split() == [own]


def test_a_skew_does_not_change_the_class_shares_that_probabilities_have(fit):
    table = predictions(fit(method="linear", sampling="cells", skew=0.7))
    assert table["p_yes"].mean() == pytest.approx((table["truth"] == "yes").mean(), abs=0.03)


def test_the_estimator_takes_an_operating_point():
    model = aadcache.AADClassifier(method="auto", operating_point="fpr=0.05")
    model.fit(FEATURES[~TEST], LABELS["ill"][~TEST], sensitive_features=LABELS["site"][~TEST])
    healthy = FEATURES[TEST & (LABELS["ill"] == "no")]
    assert (model.predict(healthy) == "yes").mean() == pytest.approx(0.05, abs=0.015)
    assert model.predict_proba(FEATURES[TEST])[:, 1].mean() == pytest.approx(0.1, abs=0.015)
