"""Tables with two readings are refused, and the flag in the message gives the right figure."""

import json
import shlex

import numpy as np
import pandas as pd
import pytest
from helpers import FIXTURES, offered_flags

import aadcache
from aadcache import AadcacheError


@pytest.fixture
def audit(run):
    """Run a case's command. With status 1 it gives the refusal, and otherwise the comparison."""

    def audited(case, flags, status=0):
        path = shlex.quote(str(FIXTURES / "audit" / case / "in.csv"))
        result = run(f"audit {path} {flags} --format json", status=status)
        return result.stderr if status else json.loads(result.stdout)["comparisons"][0]

    return audited


def column(records, name, **where):
    return pytest.approx([one[name] for one in records if where.items() <= one.items()], abs=0.06)


def test_uncertain_and_blank_truths(audit):
    case, flags = "blank-and-uncertain-truth", "--truth Fluid --attr sex"
    assert "--recode Fluid:-1=" in audit(case, flags, status=1)
    found = audit(case, f"{flags} --recode Fluid:-1=0 --recode Fluid:=0")
    assert sum(one["rows"] for one in found["groups"]) == 600
    assert column(found["summary"], "accuracy") == [88.7]
    assert column(found["cells"], "false_positive_rate", **{"class": "1"}) == [16.2, 8.4]


def test_predictions_that_are_coarser_than_the_truth(audit):
    merge, _ = offered_flags(audit("coarser-predictions", "--attr shift", status=1))
    assert merge == "--recode truth:coupe=car --recode truth:sedan=car"
    found = audit("coarser-predictions", f"--attr shift {merge}")
    assert column(found["groups"], "accuracy") == [94.8, 80.1]


@pytest.mark.parametrize(
    ("case", "flags", "message"),
    [
        (
            "confidence-as-score",
            "--prediction prediction --score confidence --positive hat --attr shade",
            "'confidence' does not decide the prediction beside it, 'prediction'. It looks like",
        ),
        ("number-as-classes", "--truth age --prediction guess --attr group", "--cut age="),
        (
            "pairs-by-photo",
            "--score similarity --threshold 0.45 --attr group --subject p1 --subject p2",
            "No pair has one name in both 'p1' and 'p2'",
        ),
        ("several-labels-in-a-cell", "--attr group", "Each label needs a column of its own"),
    ],
)
def test_a_column_that_is_not_what_its_flag_takes(audit, case, flags, message):
    assert message in audit(case, flags, status=1)


def test_a_column_of_patients(audit):
    by_patient, by_row = offered_flags(audit("unnamed-subject", "--attr sex", status=1))

    def is_it_real(flag):
        return audit("unnamed-subject", f"--attr sex {flag}")["answers"][1]["answer"]

    assert is_it_real(by_patient).startswith("Cannot tell") and is_it_real(by_row).startswith("Yes")


def test_many_numbered_classes_are_a_quantity_only_if_the_errors_are_near_misses():
    rng = np.random.default_rng(0)
    truth, is_wrong = rng.integers(60, size=3000), rng.random(3000) < 0.2
    table = pd.DataFrame({"truth": truth, "group": np.resize(["a", "b"], 3000)})
    anywhere = np.where(is_wrong, rng.integers(60, size=3000), truth)
    assert len(aadcache.audit(table.assign(prediction=anywhere), attr="group").cells) == 120
    with pytest.raises(AadcacheError, match="--cut truth="):
        aadcache.audit(table.assign(prediction=truth + is_wrong), attr="group")


def test_a_score_that_is_another_model_is_asked_about_and_then_judged(run):
    rng = np.random.default_rng(0)
    truth = np.resize([0, 1], 800)
    table = pd.DataFrame({"truth": truth, "old": truth, "group": np.repeat(["a", "b"], 400)})
    table.assign(new=0.2 * truth + 0.8 * rng.random(800)).to_csv("t.csv", index=False)
    command = "audit t.csv --attr group --prediction old --score new --require accuracy>=80"
    (flag,) = offered_flags(run(command, status=1).stderr)
    assert (
        "accuracy>=80 for new on truth across group: failed" in run(f"{command} {flag}", 3).stderr
    )


def test_a_score_belongs_to_predictions_that_have_a_threshold_for_each_group():
    score = np.linspace(0, 1, 400).round(2)
    table = pd.DataFrame({"group": np.resize(["a", "b"], 400), "score": score})
    table["truth"] = np.where(score > 0.5, "yes", "no")
    table["prediction"] = np.where(score > np.resize([0.4, 0.6], 400), "yes", "no")
    report = aadcache.audit(table, attr="group", prediction="prediction", score="score")
    assert report.groups["auc"].tolist() == [100, 100]
