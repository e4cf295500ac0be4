"""Calibration by group, and the trade-off of a threshold."""

import json

import numpy as np
import pandas as pd
import pytest
from helpers import people

import aadcache
from aadcache.analysis import probabilities
from aadcache.analysis.probabilities import Bins
from aadcache.analysis.sources.from_runs import comparisons
from aadcache.store.files import data_folder
from aadcache.store.selection import readable_runs


@pytest.fixture
def fitted():
    features, labels = people(500)
    aadcache.import_features(features, labels=labels)
    return aadcache.fit(attr="ethnicity", method="linear")


def test_only_the_group_with_doubled_probabilities_is_miscalibrated():
    rng = np.random.default_rng(0)
    chance = rng.uniform(0, 0.4, 8001)
    group = np.array(["true"] * 4000 + ["doubled"] * 4000 + ["lone"])
    rows = pd.DataFrame({"group": group, "truth": (rng.random(8001) < chance).astype(int)})
    rows["score"] = np.where(group == "doubled", 2 * chance, chance)
    report = aadcache.audit(rows, attr="group", score="score")

    table = report.calibration.set_index("group")
    assert table.loc["doubled", "mean_predicted"] == pytest.approx(40, abs=1)
    assert table.loc["doubled", "observed"] == pytest.approx(20, abs=2)
    assert table.loc["doubled", "calibration_error"] == pytest.approx(20, abs=2)
    assert table.loc["true", "calibration_error"] < 2.5
    lone = json.loads(report.render("json"))["comparisons"][0]["calibration"][1]
    assert (lone["group"], lone["calibration_error"]) == ("lone", None)


def test_errors_in_opposite_directions_do_not_cancel_and_ties_share_a_bin():
    is_of_class = np.tile([True, False], 300)
    assert Bins.of(np.repeat([0.1, 0.9], 300), is_of_class).error == pytest.approx(40)
    assert Bins.of(np.full(600, 0.5), np.sort(is_of_class)).error == 0


def test_a_runs_calibration_is_that_of_its_stored_test_rows(fitted):
    (run,) = readable_runs(data_folder(None))
    rows = run.predictions().query("split == 'test'")
    assert len(fitted.calibration) == 2
    for record in fitted.calibration.to_dict("records"):
        of_group = rows[rows["ethnicity"] == record["group"]]
        class_ = record["class"]
        assert record["mean_predicted"] == pytest.approx(100 * of_group[f"p_{class_}"].mean())
        assert record["observed"] == pytest.approx(100 * (of_group["truth"] == class_).mean())


def test_a_report_outlasts_the_removal_of_its_runs(fitted):
    aadcache.remove_runs(fitted.runs["id"].tolist())
    assert "Who is served worst?" in fitted.render() and fitted.calibration.empty


def test_the_curve_runs_from_one_error_to_the_other_and_marks_the_real_decisions(fitted):
    (comparison,) = comparisons(readable_runs(data_folder(None)), data_folder(None))
    comparison.selected_model.predictions[:] = 0  # a rule that the probabilities do not give away
    trade_off = probabilities.trade_off(comparison, comparison.selected_model)
    errors = np.array([point.errors_by_class for point in trade_off.curve])
    assert errors[0].tolist() == [100, 0] and errors[-1].tolist() == [0, 100]
    assert (np.diff(errors[:, 0]) <= 0).all() and (np.diff(errors[:, 1]) >= 0).all()
    assert trade_off.chosen.errors_by_class.tolist() == [0, 100]
