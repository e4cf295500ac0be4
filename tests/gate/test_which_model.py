"""The gate never passes on a model that the user may not have meant."""

import json
from pathlib import Path

import pytest
from sklearn.dummy import DummyClassifier
from three_sites import TASK, fitted, patients

import aadcache
from aadcache import AadcacheError

GOOD = "worst_cell>=80"
GUESSING = TASK | {"method": DummyClassifier(strategy="uniform")}
FIT = '[[fit]]\ncache = "table"\ntarget = "ill"\nattr = "site"\n'


@pytest.fixture(autouse=True)
def baseline():
    return fitted(*patients(is_fair=True))


def test_a_baseline_that_is_fitted_afterwards_does_not_stand_in():
    aadcache.fit(**GUESSING)
    assert aadcache.report(require=GOOD).passed is False
    aadcache.fit(**TASK, sampling="natural")
    with pytest.raises(AadcacheError, match="Name the one to judge"):
        aadcache.report(require=GOOD)


def test_against_cannot_exempt_all_of_the_last_fit():
    aadcache.fit(**GUESSING)
    with pytest.raises(AadcacheError, match="Name the one to judge"):
        aadcache.report(require=GOOD, against="DummyClassifier")


def test_the_start_of_an_id_in_against_must_fit_one_run():
    aadcache.fit(**TASK, sampling="natural")
    with pytest.raises(AadcacheError, match="fits several runs"):
        aadcache.report(against="")


def test_of_two_baselines_from_one_fit_neither_is_picked():
    aadcache.fit(**TASK, operating_point=["fpr=0.005", "recall=0.9"])
    with pytest.raises(AadcacheError, match="Name the one to judge"):
        aadcache.report(require="worst_cell>=50")


def test_which_named_baseline_is_judged_does_not_depend_on_the_order_of_the_fits(baseline):
    plain = aadcache.fit(**TASK, sampling="natural").runs["id"][0]
    judged = aadcache.report([plain, baseline], require=GOOD).requirements
    assert judged["model"].tolist() == ["linear"]  # and not "linear natural"


def test_beside_a_score_a_prediction_is_judged_wherever_its_flag_stands():
    table = patients()[1].assign(new="no")
    table.loc[::2, "new"] = "yes"
    table["old"] = (table["ill"] == "yes") * 0.9
    flags = {"truth": "ill", "attr": "site", "score": "old", "prediction": "new", "threshold": 0.5}
    assert aadcache.audit(table, **flags, require=GOOD).passed is False
    assert aadcache.audit(table, **flags, require=GOOD, against="new").passed


def test_an_own_method_that_no_longer_loads_does_not_leave_its_old_run_to_be_judged(run):
    Path("mine.py").write_text("from sklearn.linear_model import LogisticRegression as Mine")
    run("fit --target ill --attr site --method mine.py:Mine")
    run(f"report --require {GOOD}")
    Path("mine.py").write_text("class Mine(")
    run("fit --target ill --attr site --method mine.py:Mine", status=1)
    assert "The last fit failed" in run(f"report --require {GOOD}", status=3).stderr


def test_a_pipeline_whose_candidate_diverges_does_not_pass_on_its_baseline():
    Path("p.toml").write_text(
        f'{FIT}method = ["linear", "aad"]\nlr = 1e30\nepochs = 1\n[report]\nrequire = "{GOOD}"'
    )
    assert aadcache.run("p.toml").passed is False


def test_a_pipelines_report_says_no_if_its_evaluation_fails():
    features, labels = patients(seed=1)
    aadcache.import_features(features, labels=labels, name="later")
    Path("p.toml").write_text(
        f'{FIT}method = "linear"\n[report]\noutput = "r.json"\nrequire = "{GOOD}"\n'
        f'[evaluate]\ncache = "later"\nrequire = "{GOOD}"'
    )
    aadcache.run("p.toml")
    written = json.loads(Path("r.json").read_text())
    assert written["passed"] is False
    assert written["comparisons"][0]["answers"][-1]["answer"].startswith("No")
