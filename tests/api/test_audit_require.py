"""`audit` as a gate, and the probabilities that it hands to the report."""

import numpy as np
import pandas as pd
import pytest

import aadcache

ROW = np.arange(800)


@pytest.fixture
def table():
    truth = ROW // 50 % 2
    return pd.DataFrame(
        {
            "group": np.where(ROW < 400, "a", "b"),
            "truth": truth,
            "old": np.where(ROW % 3 == 0, 1 - truth, truth),
            "new": np.where(ROW % 25 == 0, 1 - truth, truth),
            "score": np.where(truth == 1, 0.8, 0.1),
        }
    )


def test_the_later_model_is_judged_and_sets_the_exit_status(table, run):
    table.to_csv("t.csv", index=False)
    command = "audit t.csv --attr group --require worst_cell>=80"
    run(f"{command} --prediction old --prediction new")
    run(f"{command} --prediction new --prediction old", status=3)


@pytest.mark.parametrize(
    ("column", "rows", "status"),
    [("new", 20, "met"), ("new", 21, "too little data"), ("truth", 21, "too little data")],
)
def test_a_model_cannot_pass_by_not_answering(table, column, rows, status):
    table[column] = table[column].mask(rows > ROW)
    report = aadcache.audit(table, attr="group", prediction="new", require="accuracy>=80")
    assert report.requirements["status"].tolist() == [status]


def test_only_a_score_from_0_to_1_is_a_probability(table):
    def mean_probabilities(**options):
        found = aadcache.audit(table, attr="group", **options).calibration
        return found.reindex(columns=["model", "class", "mean_predicted"]).values.tolist()

    table = table.assign(reversed=1 - table["score"], logit=10 * table["score"] - 5)
    of_reversed = mean_probabilities(score="reversed", positive=0)
    assert of_reversed == [["reversed", "0", pytest.approx(55)]] * 2
    assert mean_probabilities(score="logit", threshold=0) == []
    of_three = mean_probabilities(prediction=["old", "new"], score="score")
    assert of_three == [["score", "1", pytest.approx(45)]] * 2


def test_many_blank_labels_are_warned_of_by_group_even_if_they_are_even():
    rows = pd.DataFrame({"group": ["a", "b"] * 500, "prediction": ["no", "no", "yes", "yes"] * 250})
    rows["truth"] = rows["prediction"].where(rows.index >= 600, "")
    report = aadcache.audit(rows, attr="group", require="worst_cell>=70")
    page = " ".join(repr(report).split())
    assert "300 of 500 in group = a, 300 of 500 in group = b" in page and not report.passed
