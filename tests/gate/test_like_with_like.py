"""Models are compared at one operating point, and with the reference that the user chooses."""

import numpy as np
import pandas as pd
import pytest
from helpers import imports_torch
from sklearn.svm import LinearSVC
from three_sites import TASK, fitted, patients

import aadcache
from aadcache import AadcacheError

POINT = {"operating_point": "recall=0.95"}


def fit(method, **options):
    return aadcache.fit(**TASK | {"method": method} | options).runs["id"][0]


@pytest.fixture
def baseline():
    return fitted(*patients(), sampling="natural")


def test_a_stored_baseline_is_decided_again_as_a_fit_at_that_point_would_be(baseline):
    model = fit("auto", **POINT)
    reports = [aadcache.report(), aadcache.evaluate([baseline, model], require="accuracy>=50")]
    assert not imports_torch("report")
    assert set(aadcache.list_runs()["id"]) == {baseline, model}
    assert reports[1].requirements["model"].tolist() == ["auto at recall=0.95"]

    fit("linear", sampling="natural", **POINT)
    expected = aadcache.report().verdicts
    assert set(expected["against"]) == {"linear natural at recall=0.95"}
    for report in reports:
        assert set(report.runs["id"]) == {baseline, model}
        columns = ["model", "against", "difference", "low", "verdict"]
        pd.testing.assert_frame_equal(report.verdicts[columns], expected[columns])


def test_a_reference_that_cannot_be_decided_again_gives_no_verdict():
    fitted(*patients(), method=LinearSVC())
    fit("auto", **POINT)
    report = aadcache.report()
    assert report.verdicts.empty and "same operating point" in report.render("json")


def test_against_chooses_the_reference_by_method_or_run(baseline):
    jtt, auto = fit("jtt"), fit("auto")

    def pairs(report):
        return set(zip(report.verdicts["model"], report.verdicts["against"], strict=True))

    for against in ("JTT", jtt[:8]):
        report = aadcache.report(against=against, require="accuracy>=50")
        assert pairs(report) == {("auto", "jtt"), ("linear natural", "jtt")}
        assert report.requirements["model"].tolist() == ["auto"]
        for command in (aadcache.report, aadcache.evaluate):
            for runs in (auto, [auto, jtt]):
                report = command(runs, against=against, require="accuracy>=50")
                assert pairs(report) == {("auto", "jtt")}
                assert report.requirements["model"].tolist() == ["auto"]
    with pytest.raises(AadcacheError, match="names none of these runs"):
        aadcache.report(against="dfr")


def scores(rows=6000):
    """Two models that rank alike, on different scales."""
    rng = np.random.default_rng(0)
    truth = rng.random(rows) < 0.3
    margin = 2 * truth + rng.standard_normal(rows)
    columns = {"truth": np.where(truth, "yes", "no"), "group": np.resize(["a", "b"], rows)}
    return pd.DataFrame(columns).assign(old=1 / (1 + np.exp(-9 * margin)), new=100 + margin)


@pytest.mark.parametrize(
    ("sides", "chosen_on"),
    [
        (["train", "val", "test"], "validation"),
        (["train", "train", "test"], "training"),
        (["test"], "audited"),
    ],
)
def test_each_audited_score_gets_its_own_threshold(sides, chosen_on):
    table = scores().assign(split=np.resize(sides, 6000))
    report = aadcache.audit(table, attr="group", score=["old", "new"], operating_point="fpr=0.05")
    assert f"{chosen_on} rows" in report.render("json")
    assert report.verdicts["difference"].tolist() == [0] * 4

    side = {"validation": "val", "training": "train", "audited": "test"}[chosen_on]
    negatives = table.query("truth == 'no'")
    chosen_on = negatives["new"][negatives["split"] == side]
    threshold = chosen_on.nlargest(int(0.05 * (len(chosen_on) + 1))).min()
    expected = 100 * (negatives.query("split == 'test'")["new"] > threshold).mean()
    assert report.summary["false_positive_rate"][0] == pytest.approx(expected)


def test_an_audited_recall_is_reached_and_held_to_its_own_limit():
    table = scores().assign(split=np.resize(["val", "test"], 6000))
    options = {"attr": "group", "score": "new", "operating_point": "recall=0.9"}
    table["group"] = np.resize(["a", "a", "b", "b"], 6000)
    assert aadcache.audit(table, **options).summary["recall"][0] == pytest.approx(90, abs=3)
    table.loc[table["split"] == "test", "new"] -= 1
    assert not aadcache.audit(table, require="accuracy>=50", **options).passed


def test_an_audit_judges_all_but_the_column_that_against_names():
    table = scores().assign(old=lambda rows: rows["truth"], new=lambda rows: rows["truth"])
    options = {"attr": "group", "prediction": ["new", "old"], "require": "accuracy>=50"}
    report = aadcache.audit(table, against="old", **options)
    assert report.requirements["model"].tolist() == ["new"]
    assert set(report.verdicts["against"]) == {"old"}
