"""Calibration by group."""

import json

import numpy as np
import pandas as pd
import pytest
from helpers import people, predictions_of

import aadcache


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
    truth = np.tile([1, 0], 300)
    opposite = pd.DataFrame({"truth": truth, "score": np.repeat([0.1, 0.9], 300)})
    tied = pd.DataFrame({"truth": np.sort(truth), "score": 0.5})
    rows = pd.concat([opposite.assign(group="opposite"), tied.assign(group="tied")])
    table = aadcache.audit(rows, attr="group", score="score").calibration.set_index("group")
    assert table.loc["opposite", "calibration_error"] == pytest.approx(40)
    assert table.loc["tied", "calibration_error"] == 0


def test_a_runs_calibration_is_that_of_its_stored_test_rows(fitted):
    rows = predictions_of(fitted.runs["id"][0]).query("split == 'test'")
    assert len(fitted.calibration) == 2
    for record in fitted.calibration.to_dict("records"):
        of_group = rows[rows["ethnicity"] == record["group"]]
        class_ = record["class"]
        assert record["mean_predicted"] == pytest.approx(100 * of_group[f"p_{class_}"].mean())
        assert record["observed"] == pytest.approx(100 * (of_group["truth"] == class_).mean())


def test_a_report_outlasts_the_removal_of_its_runs(fitted):
    aadcache.remove_runs(fitted.runs["id"].tolist())
    assert "Who is served worst?" in fitted.render() and fitted.calibration.empty
