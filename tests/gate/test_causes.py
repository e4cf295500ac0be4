"""Each way in which the evidence can be incomplete ends in a message that names it."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import FIXTURES, extract_tiny, photo_folder
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression
from three_sites import FAILING, TASK, fitted, patients

import aadcache
from aadcache import AadcacheError

EASY = "worst_cell>=20"
"""Even the failing site meets this, so only the ledger can stand in its way."""
FEATURES, LABELS = patients()
IS_FAILING = LABELS["site"] == FAILING


def cause(report):
    assert report.passed is False
    return " ".join(report.requirements["note"])


def evaluated(run_id, change, require=EASY, **options):
    features, labels = patients(seed=1)
    labels = change(labels.drop(columns="split"))
    aadcache.import_features(features[labels.index], labels=labels, name="later", replace=True)
    return aadcache.evaluate(run_id, cache="later", require=require, **options)


def test_several_models_are_refused_with_a_command_for_each(run):
    good = fitted(*patients(is_fair=True), method=LogisticRegression())
    broken = aadcache.fit(**TASK | {"method": DummyClassifier(strategy="uniform")}).runs["id"][0]
    assert run("runs --selected --ids").stdout.split() == [broken]
    refusal = run("report --require worst_cell>=80", status=1).stderr
    last, earlier = re.findall(r"^  aadcache (.*)", refusal, re.MULTILINE)
    assert broken in last and good in earlier
    run(last, status=3)
    run(earlier)


def test_of_two_samplings_the_last_one_is_judged():
    rare = (LABELS["ill"] == "no") | (LABELS["split"] == "test") | (LABELS.index % 40 < 2)
    fitted(FEATURES[rare], LABELS[rare], sampling="cells")
    assert aadcache.report(require=EASY).passed
    aadcache.fit(**TASK, sampling="natural")
    judged = aadcache.report(require=EASY).requirements
    assert judged[["model", "status"]].values.tolist() == [["linear natural", "failed"]]


def test_a_fit_that_left_no_run_does_not_let_an_older_one_stand_in(run):
    fitted(FEATURES, LABELS)
    run("fit --target ill --attr site --lr 1e9 --epochs 2 --set recipe=paper", status=1)
    assert "The last fit failed" in cause(aadcache.report(require=EASY))
    assert "The last fit failed" in run("runs --selected", status=1).stderr
    aadcache.fit(**TASK)
    assert aadcache.report(require=EASY).passed


def test_a_damaged_run_holds_the_gate_until_it_is_removed(run):
    fitted(FEATURES, LABELS)
    last = aadcache.fit(**TASK | {"method": "jtt"}).runs["id"][0]
    Path("data/runs", last, "config.json").write_text("")
    result = run(f"report --require {EASY}", status=3)
    run(re.search(r"is damaged, and.*`aadcache (remove \w+)`", result.stderr)[1])
    assert aadcache.report(require=EASY).passed


def test_a_cache_that_has_changed_needs_a_new_fit_and_then_the_old_run_is_let_be():
    fitted(FEATURES[~IS_FAILING], LABELS[~IS_FAILING])
    aadcache.import_features(FEATURES, labels=LABELS, replace=True)
    assert "has changed since this fit" in cause(aadcache.report(require=EASY))
    aadcache.fit(**TASK)
    assert aadcache.report(require=EASY).requirements["cache_state"].tolist() == ["current"]
    assert aadcache.report(require=EASY).passed
    Path("data/cache/table.h5").unlink()
    assert "is gone" in cause(aadcache.report(require=EASY))


@pytest.mark.parametrize("has_split", [True, False])
def test_a_group_whose_attribute_is_blank(has_split):
    labels = LABELS.assign(site=LABELS["site"].mask(IS_FAILING, ""))
    run_id = fitted(FEATURES, labels if has_split else labels.drop(columns="split"))
    for report in (aadcache.report(require=EASY), aadcache.evaluate(run_id, require=EASY)):
        assert "with no site" in cause(report) and "--recode site:=unknown" in cause(report)
    assert "with no site" in aadcache.slices(run_id).render()

    again = aadcache.fit(**TASK, recode="site:=unknown").runs["id"][0]
    for command in (aadcache.report, aadcache.evaluate):
        report = command(again, require=EASY)
        assert report.passed and report.groups.set_index("group")["accuracy"]["unknown"] < 60


def test_scarce_labels_on_the_training_side_of_a_given_split_are_no_fault():
    fitted(FEATURES, LABELS.assign(site=LABELS["site"].where(LABELS["split"] == "test", "")))
    assert aadcache.report(require=EASY).passed


def test_a_rare_class_cannot_pass_by_going_unanswered():
    rows = pd.DataFrame({"group": ["a", "b"] * 2000, "truth": np.arange(4000) < 160})
    rows["prediction"] = rows["truth"].astype(object).mask(rows.index < 80)
    report = aadcache.audit(rows, attr="group", require="recall>=80")
    assert "40 of 80 in group = a with truth = true" in cause(report)


def test_skipped_images_count_against_their_group():
    labels = photo_folder(Path("data/table"), 120)
    extract_tiny(name="whole")
    other = aadcache.fit(cache="whole", attr="ethnicity", method="linear").runs["id"][0]
    for file in labels["file"][labels["ethnicity"] == "Asian"][:20]:
        Path("data/table", file).write_text("not an image")
    extract_tiny()
    run_id = aadcache.fit(cache="table", attr="ethnicity", method="linear").runs["id"][0]
    assert "20 of 60 in ethnicity = Asian" in cause(aadcache.report(run_id, require="accuracy>=0"))
    report = aadcache.evaluate(other, cache="table", require="accuracy>=0")
    assert "20 skipped images" in cause(report) and "of the 120 rows" in report.render("json")
    assert report.ledger["rows"].sum() == 120


def test_a_given_split_with_subjects_on_both_sides():
    labels = LABELS.assign(split=["train", "test"] * 900)
    run_id = fitted(FEATURES, labels)
    table = labels.assign(prediction=labels["ill"]).drop(columns="file")
    for report in (
        aadcache.report(run_id, require=EASY),
        aadcache.audit(table, truth="ill", attr="site", require=EASY),
    ):
        assert "show a subject or an image that was trained on: 300 of 300" in cause(report)
    assert aadcache.audit(table, truth="ill", attr="site", subject="none", require=EASY).passed


@pytest.mark.parametrize("keep", [None, "split=test"])
def test_a_group_that_has_training_rows_only(keep):
    table = LABELS.assign(split=LABELS["split"].mask(IS_FAILING, "train"), prediction=LABELS["ill"])
    options = {"truth": "ill", "attr": "site", "require": "accuracy>=20"}
    assert "No row was tested of site = East" in cause(aadcache.audit(table, keep=keep, **options))
    assert aadcache.audit(table, keep="site=North,South", **options).passed


def test_a_second_attribute_under_another_name_and_a_second_target():
    def with_sex(labels, name="sex"):
        return labels.assign(**{name: np.resize(["f", "f", "m", "m", "m", "m", "f", "f"], 1800)})

    run_id = fitted(FEATURES, with_sex(LABELS), attr=["sex", "site"])

    def renamed(labels):
        return with_sex(labels).rename(columns={"site": "clinic"})

    assert "the attribute site, which was not tested" in cause(evaluated(run_id, renamed))
    assert evaluated(run_id, renamed, attr=["sex", "clinic"]).passed

    both = aadcache.fit(cache="table", **TASK | {"target": ["ill", "sex"]}).runs["id"][0]
    assert "also predicts sex, which was not tested" in cause(evaluated(both, lambda rows: rows))


def test_a_group_that_the_new_cache_lacks_is_named_however_the_rest_are_spelled():
    run_id = fitted(FEATURES, LABELS)

    def lower_case(labels):
        return labels.assign(site=labels["site"].str.lower())

    def with_other(labels):
        return lower_case(labels).replace({"site": {"east": "other"}})

    assert evaluated(run_id, lower_case).passed
    report = evaluated(run_id, with_other)
    assert "No row was tested of site = East," in cause(report)
    assert "never trained on site = other" in report.render("json")
    assert evaluated(run_id, with_other, recode="site:other=East").passed


def test_a_band_of_the_training_rows_must_be_tested_under_any_other_cut():
    def aged(lowest):
        return lambda labels: labels.assign(age=lowest + labels.index % 40)

    run_id = fitted(FEATURES, aged(10)(LABELS), attr="age", cut="age=20")
    assert evaluated(run_id, aged(10), cut="age=30").passed
    assert "No row was tested of age = <20" in cause(evaluated(run_id, aged(25), cut="age=30"))


def test_a_run_whose_own_limit_is_broken_fails_whatever_is_required():
    run_id = fitted(*patients(is_fair=True), operating_point="recall=0.9")
    assert aadcache.report(require="accuracy>=50").passed
    report = evaluated(run_id, lambda labels: labels, require="accuracy>=50")
    assert "own limit, recall=0.9, is broken" in cause(report)
    assert "May we ship? No" in repr(report)


def test_the_notice_names_the_groups_that_the_model_guesses():
    run_id = fitted(FEATURES[~IS_FAILING], LABELS[~IS_FAILING], method="auto")
    report = evaluated(
        run_id, lambda labels: labels.rename(columns={"site": "region"}), attr="region"
    )
    page = report.render("json")
    assert "guesses the group (site: North, South)" in page
    assert "never trained on region = East" in page


def test_a_released_run_is_accounted_for_from_its_cache(run):
    shutil.copytree(FIXTURES / "format-2", "data")
    report = aadcache.report("00975bc75fcb", require="accuracy>=50")
    assert report.passed and report.ledger["rows"].sum() == 160


def test_the_message_reaches_the_terminal_when_the_report_goes_to_a_file(run):
    table = LABELS.assign(prediction=LABELS["ill"].mask(IS_FAILING, ""))
    table.to_csv("t.csv", index=False)
    line = shlex.join(["audit", "t.csv", "--truth", "ill", "--attr", "site", "--require", EASY])
    told = run(f"{line} --output r.html", status=3).stderr
    assert "300 of 300 in site = East" in told and "Give those rows a prediction" in told
    assert "No: the evidence is incomplete." in Path("r.html").read_text()


def test_recall_needs_its_class_and_a_fit_can_name_it_among_three():
    grade = np.where(LABELS["ill"] == "no", "none", np.where(FEATURES[:, 5] > 0, "high", "low"))
    run_id = fitted(FEATURES, LABELS.assign(grade=grade), target="grade")
    with pytest.raises(AadcacheError, match="--positive: high, low, none"):
        aadcache.report(require="recall>=50")
    cells = aadcache.report().cells.query("`class` == 'high'")
    expected = [np.average(cells["recall"], weights=cells["rows"]), cells["recall"].min()]
    expected.append(cells["false_positive_rate"].max())
    require = ["recall>=50", "worst_recall>=50", "worst_false_positive_rate<=50"]
    named = aadcache.report(require=require, positive="high").requirements
    assert named["value"].tolist() == pytest.approx(expected)

    assert aadcache.fit(**TASK | {"target": "grade"}, positive="High").runs["id"][0] == run_id
    for report in (aadcache.report(require=require), aadcache.evaluate(run_id, require=require)):
        assert report.requirements["value"].tolist() == pytest.approx(expected)


def test_rows_without_a_side_are_lost_until_they_are_left_out():
    labels = LABELS.assign(prediction=LABELS["ill"])
    labels.loc[IS_FAILING & (labels["split"] == "test") & (labels.index % 2 == 0), "split"] = ""
    fitted(FEATURES, labels)
    audit = {"truth": "ill", "attr": "site", "require": EASY}
    for report in (aadcache.report(require=EASY), aadcache.audit(labels, **audit)):
        assert "150 with no split" in cause(report)
    assert aadcache.audit(labels, **audit, keep="split=test").passed
    aadcache.fit(**TASK, keep="split=train,test")
    assert aadcache.report(require=EASY).passed


def test_a_fit_that_follows_the_remedy_takes_the_place_of_the_old_one():
    fitted(FEATURES, LABELS.assign(site=LABELS["site"].mask(IS_FAILING, "")))
    assert "--recode site:=unknown" in cause(aadcache.report(require=EASY))
    aadcache.fit(**TASK, recode="site:=unknown")
    assert aadcache.report(require=EASY).passed


def test_keep_excuses_only_the_trained_values_that_it_leaves_out():
    def with_ages(labels):
        return labels.assign(age=labels["site"].map({"North": 20, "South": 50, FAILING: 70}))

    def without_the_old(labels):
        return with_ages(labels)[labels["site"] != FAILING]

    run_id = fitted(FEATURES, with_ages(LABELS), attr="age", cut="age=40,60")
    assert ">=60" in cause(evaluated(run_id, without_the_old, keep="age=18.."))
    assert evaluated(run_id, without_the_old, keep="age=18..59").passed
    assert evaluated(run_id, without_the_old, keep="age=20,50").passed


def test_a_recode_in_evaluate_adds_to_those_of_the_fit():
    labels = LABELS.assign(site=LABELS["site"].mask(LABELS.index % 12 == 6, "N"))
    run_id = fitted(FEATURES, labels, recode="site:N=North")
    report = aadcache.evaluate(run_id, cache="table", recode="site:South=South")
    assert set(report.groups["group"]) == {"North", "South", FAILING}


def test_unlabelled_training_rows_of_a_runs_own_cache_are_no_loss_in_evaluate():
    labels = LABELS.drop(columns="subject")
    labels.loc[(labels["split"] == "train") & (labels.index % 5 == 0), "ill"] = ""
    assert aadcache.evaluate(fitted(FEATURES, labels), cache="table", require=EASY).passed


def test_the_remedy_fits_the_reason_why_a_row_has_no_truth():
    labels = LABELS.assign(tall=np.where(LABELS.index % 5, LABELS["ill"], ""))
    fitted(FEATURES, labels, target=["ill", "tall"])
    notes = aadcache.report(require=EASY).requirements.set_index("target")["note"]
    assert "--recode tall:=CLASS" in notes["tall"]
    assert "--recode" not in notes["ill"] and "another target" in notes["ill"]

    def in_bins(labels):
        bins = labels["ill"].map({"no": "10-19", "yes": "30-39"})
        return labels.assign(age=bins.mask(labels.index % 5 == 0, "20-29"))

    ages = LABELS.assign(age=LABELS["ill"].map({"no": 15, "yes": 35}))
    run_id = fitted(FEATURES, ages, name="ages", target="age", cut="age=26")
    message = cause(evaluated(run_id, in_bins))
    assert "in a bin that the cut divides" in message and "--recode" not in message
    assert evaluated(run_id, in_bins, keep="age=10-19,30-39").passed


@pytest.mark.parametrize("require", ["worst_recall>=20", "worst_false_positive_rate<=80"])
def test_without_an_attribute_there_is_no_worst_group(require):
    fitted(FEATURES, LABELS, attr="none")
    assert "no groups to compare" in cause(aadcache.report(require=require))
