"""Labels with two readings: `import` and `fit` ask, and the flag that they print settles it."""

import numpy as np
import pytest
from helpers import (
    config_of,
    extract_tiny,
    noise_by_patient,
    offered_flags,
    people,
    photo_folder,
    predictions_of,
)

import aadcache
from aadcache import AadcacheError

FEATURES, LABELS = people(600)
ROW = np.arange(600)
FIT = "fit --attr ethnicity --method linear"


def fit(**options):
    return aadcache.fit(**{"attr": "ethnicity", "method": "linear", **options})


def test_a_class_called_minus_one_is_predicted_once_it_is_confirmed(run):
    grade = np.where(LABELS["gender"] == "male", -1, 1 + (LABELS["age"] > 25))
    aadcache.import_features(FEATURES, labels=LABELS.assign(grade=grade))
    real, unknown = offered_flags(run(f"{FIT} --target grade", status=1).stderr)
    run(f"{FIT} --target grade {real}")
    recalls = aadcache.report().cells.query("`class` == '-1'")["recall"]
    assert len(recalls) == 2 and recalls.min() > 70

    (as_unknown,) = fit(target="grade", recode=unknown.split()[1]).runs["id"]
    assert config_of(as_unknown)["categories"]["grade"] == ["1", "2"]


def test_a_code_is_asked_about_only_where_it_is_used():
    aadcache.import_features(FEATURES, labels=LABELS.assign(skin=np.resize([1, 2, 5, 6, -1], 600)))
    fit()
    for options in ({"attr": "skin"}, {"attr": "skin", "cut": "skin=4"}, {"keep": "skin=..2"}):
        with pytest.raises(AadcacheError, match="--recode skin:-1="):
            fit(**options)
    assert fit(attr="skin", keep="skin=1..").groups["group"].tolist() == ["1", "2", "5", "6"]


def test_recodes_apply_at_once_and_before_keep_and_cut():
    site = np.resize(["north", "South", "east", ""], 600)
    aadcache.import_features(FEATURES, labels=LABELS.assign(site=site))
    rules = {"site": {"north": "south", "South": "north", None: "west"}}
    (run_id,) = fit(attr="site", recode=rules, keep="site=South,west").runs["id"]
    rows = predictions_of(run_id)
    was = site[rows["file"].str.removesuffix(".jpg").astype(int)]
    assert set(zip(was, rows["site"], strict=True)) == {("north", "South"), ("", "west")}
    same = ["SITE:=west", "site:south=north", "site:North=South"]
    assert fit(attr="site", recode=same, keep="site=South,west").runs["id"][0] == run_id

    assert fit(attr="age", recode="age:1=99", cut="age=60").groups["group"][1] == ">=60"


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("gender", "COLUMN:OLD=NEW"),
        ("sex:m=male", "Unknown column 'sex'"),
        ("gender:m=male", "It has: female, male"),
        (["gender:male=a", "gender:Male=b"], "two names"),
        ("age:1=2", "no effect on 'age'"),
        ({"gender": "male"}, "a mapping from old to new"),
    ],
)
def test_a_recode_that_cannot_be_obeyed_is_refused(rule, message):
    aadcache.import_features(FEATURES, labels=LABELS)
    with pytest.raises(AadcacheError, match=message):
        fit(recode=rule)


@pytest.mark.parametrize(
    ("target", "message"),
    [
        (LABELS["age"] + 17, "--cut label="),
        (np.resize(["cat", "dog", "cat|dog", "fox", "dog|fox"], 600), "a column of its own"),
    ],
)
def test_a_target_that_may_not_be_one_class_a_row(target, message, run):
    aadcache.import_features(FEATURES, labels=LABELS.assign(label=target))
    refusal = run("fit --attr ethnicity --method auto --target label", status=1).stderr
    assert message in refusal
    run(f"fit --attr ethnicity --method auto --target label {offered_flags(refusal)[0]}")


def test_import_asks_whether_a_column_names_the_subjects(run):
    features, labels = noise_by_patient()
    np.save("x.npy", features)
    labels.to_csv("y.csv", index=False)
    command = "import x.npy --labels y.csv"
    accuracies = []
    for flag in offered_flags(run(command, status=1).stderr):
        run(f"{command} {flag}")
        accuracies.append(fit(target="ill", attr="site").runs["accuracy"][0])
    by_patient, as_independent = accuracies
    assert by_patient < 75 < 90 < as_independent


def test_extract_asks_too_and_finds_the_label_file_itself(tmp_path):
    labels = photo_folder(tmp_path / "photos", 12)
    labels.assign(PatientID=labels.index // 2).to_csv("photos/labels.csv", index=False)
    with pytest.raises(AadcacheError, match="give --subject-column PatientID"):
        extract_tiny(root="photos")
    cache, _ = extract_tiny(root="photos", subject_column="PatientID")
    assert cache.labels["subject"].nunique() == 6


@pytest.mark.parametrize(
    ("name", "values"),
    [("patient_id", ROW), ("patient_age", ROW // 10), ("student", ROW % 2), ("site_id", ROW % 9)],
)
def test_a_column_with_one_reading_raises_no_question(name, values):
    cache = aadcache.import_features(FEATURES, labels=LABELS.assign(**{name: values}))
    assert "subject" not in cache.labels
