"""`evaluate`: its figures, classes, groups and refusals."""

import json

import numpy as np
import pandas as pd
import pytest
from helpers import Tiny, extract_tiny, people, photo_folder

import aadcache
from aadcache import AadcacheError


def fit(cache="table", **options):
    options = {"attr": "ethnicity", "method": "linear", **options}
    return aadcache.fit(cache=cache, **options).runs["id"].tolist()


@pytest.fixture
def run_id():
    features, labels = people(300)
    aadcache.import_features(features, labels=labels)
    return fit()[0]


def import_others(rows=200, **columns):
    """A cache of other people, whose files are numbered as the training files were."""
    features, labels = people(rows, seed=1)
    labels = labels.assign(**columns)
    aadcache.import_features(features, labels=labels, name="other", replace=True)
    return features, labels


def notes(report):
    comparison = json.loads(report.render("json"))["comparisons"][0]
    return " ".join(comparison["about"] + comparison["warnings"])


def test_the_figures_are_those_of_predict_at_the_runs_operating_point(run_id):
    (run_id,) = fit(operating_point="recall=0.99", positive="female")
    features, labels = import_others()
    right = aadcache.predict(run_id, features)["prediction"] == labels["gender"]
    groups = aadcache.evaluate(run_id, cache="other").groups
    assert groups["rows"].sum() == 200
    expected = 100 * right.groupby(labels["ethnicity"]).mean()
    assert groups["accuracy"].tolist() == pytest.approx(expected.tolist())


def test_on_its_own_cache_a_run_scores_as_in_its_report(run_id):
    figures = ["accuracy", "worst_cell", "dob", "n_test"]
    expected = aadcache.report(run_id).runs[figures]
    pd.testing.assert_frame_equal(aadcache.evaluate(run_id).runs[figures], expected)


def test_seeds_pool_and_later_models_are_tested_against_the_first(run_id):
    import_others()
    seeds = fit(method="traditional", seeds=2, epochs=1)
    report = aadcache.evaluate([run_id, *seeds], cache="other", require="accuracy>=0")
    assert report.summary[["model", "seeds"]].values.tolist() == [["linear", 1], ["traditional", 2]]
    assert set(zip(report.verdicts["model"], report.verdicts["against"], strict=True)) == {
        ("traditional", "linear")
    }
    assert report.requirements["model"].tolist() == ["traditional"]
    for format in ("text", "markdown", "latex", "csv", "html"):
        assert "traditional" in report.render(format)


def test_other_spellings_of_the_classes(run_id, run):
    _, labels = import_others()
    expected = aadcache.evaluate(run_id, cache="other").runs["accuracy"][0]
    import_others(gender=labels["gender"].str.title())
    assert aadcache.evaluate(run_id, cache="other").runs["accuracy"][0] == expected

    import_others(gender=labels["gender"].map({"male": "Man", "female": "Woman"}))
    flags = "--map female=Woman --map male=Man"
    assert flags in run(f"evaluate {run_id} --cache other", status=1).output
    result = run(f"evaluate {run_id} --cache other {flags} --format json")
    assert json.loads(result.stdout)["runs"][0]["accuracy"] == expected
    run(f"evaluate {run_id} --cache other {flags} --require 'accuracy>=99.9'", status=3)


def test_a_class_that_the_run_never_saw_counts_as_errors(run_id):
    import_others(gender=lambda labels: labels["gender"].mask(labels.index < 30, "other"))
    report = aadcache.evaluate(run_id, cache="other")
    assert report.cells.query("`class` == 'other'")["recall"].tolist() == [0, 0]
    assert "never trained on gender = other. Its rows count as errors" in notes(report)


def test_another_attribute_and_bands(run_id):
    import_others(site=["a", "b", "c", ""] * 50)
    report = aadcache.evaluate(run_id, cache="other", attr="site", by="age", cut="age=26")
    assert report.groups["group"].tolist() == ["a", "b", "c"]
    assert {"<26", ">=26"} <= set(report.bands["band"])
    assert "50 with no site" in notes(report)
    with pytest.raises(AadcacheError, match="--cut has no effect on 'age'"):
        aadcache.evaluate(run_id, cache="other", cut="age=26")


def test_a_cut_of_ages_meets_bins_of_ages(cache):
    def bins(labels):
        return [f"{age // 10 * 10}-{age // 10 * 10 + 9}" for age in labels["age"]]

    _, labels = import_others(age=bins)
    (of_gender,) = fit("utkface", attr="age")
    groups = aadcache.evaluate(of_gender, cache="other").groups
    assert set(groups["group"]) == set(labels["age"])

    (of_age,) = fit("utkface", target="age")
    report = aadcache.evaluate(of_age, cache="other")
    assert set(report.cells["class"]) == {"young", "old"}
    assert report.runs["n_test"][0] == (labels["age"] != "20-29").sum()
    assert report.runs["accuracy"][0] > 75
    with pytest.raises(AadcacheError, match="cut at 26 and at 30"):
        aadcache.evaluate(of_age, cache="other", cut="age=30")


def test_every_side_of_the_caches_own_split_counts_and_each_image_once(run_id):
    checksums = [f"sum{row}" for row in range(200)]
    checksums[1], checksums[3] = checksums[0], checksums[2]
    import_others(
        split=["train", "test"] * 100,
        sha256=checksums,
        gender=["male", "male", "male", "female"] + people(200, seed=1)[1]["gender"].tolist()[4:],
        ethnicity=["White"] * 100 + ["Asian"] * 100,
    )
    assert aadcache.evaluate(run_id, cache="other").runs["n_test"][0] == 197
    assert aadcache.evaluate(run_id, cache="other", keep="split=test").runs["n_test"][0] == 99


def test_each_target_that_the_cache_has_gets_a_section(run_id):
    both, _ = fit(target=["gender", "age"], cut="age=26")
    import_others()
    assert aadcache.evaluate(both, cache="other").runs["target"].tolist() == ["gender", "age"]
    report = aadcache.evaluate([run_id, both], cache="other")
    assert report.runs["target"].tolist() == ["gender", "gender"]
    assert report.runs["model"].is_unique


def test_a_run_without_an_attribute():
    features, labels = people(300)
    aadcache.import_features(features, labels=labels[["file", "gender"]])
    (run_id,) = fit(attr="none")
    assert "linear" in aadcache.evaluate(run_id).render()
    import_others()
    with pytest.raises(AadcacheError, match="Name the attribute"):
        aadcache.evaluate(run_id, cache="other")
    assert len(aadcache.evaluate(run_id, cache="other", attr="ethnicity").groups) == 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda features: features[:, :8], "8 features a row, not 16"),
        (lambda features: features * 20, "far from the training features"),
    ],
)
def test_imported_features_of_another_kind_are_refused(run_id, change, message):
    features, labels = people(200, seed=1)
    aadcache.import_features(change(features), labels=labels, name="other")
    with pytest.raises(AadcacheError, match=message):
        aadcache.evaluate(run_id, cache="other")


def test_shared_images_give_away_another_backbone():
    features, labels = people(300)
    labels["sha256"] = "sum of " + labels["file"]
    aadcache.import_features(features, labels=labels)
    aadcache.import_features(people(300, seed=1)[0], labels=labels, name="other")
    with pytest.raises(AadcacheError, match="shares with training have other features"):
        aadcache.evaluate(fit(), cache="other")


def test_feature_columns_are_matched_by_name():
    features, labels = people(300)
    table = pd.DataFrame(features).add_prefix("f")
    aadcache.import_features(table, labels=labels)
    (run_id,) = fit()
    aadcache.import_features(table.iloc[:, ::-1], labels=labels, name="reversed")
    expected = aadcache.report(run_id).runs[["accuracy", "n_test"]]
    assert aadcache.evaluate(run_id, cache="reversed").runs[list(expected)].equals(expected)
    aadcache.import_features(table.add_prefix("other_"), labels=labels, name="renamed")
    with pytest.raises(AadcacheError, match="Missing: f0"):
        aadcache.evaluate(run_id, cache="renamed")


def test_extracted_features_of_another_recipe_are_refused(tmp_path):
    labels = photo_folder(tmp_path / "photos", 24)
    extract_tiny(root="photos")
    (run_id,) = fit()
    bicubic = aadcache.Preprocessing(size=8, interpolation="bicubic")
    extract_tiny(root="photos", name="weights", backbone=Tiny(seed=1))
    extract_tiny(root="photos", name="interpolation", preprocessing=bicubic)
    aadcache.import_features(np.eye(24, 12), labels=labels, name="backbone")
    for name in ("weights", "interpolation", "backbone"):
        with pytest.raises(AadcacheError, match=f"another recipe .*: {name} "):
            aadcache.evaluate(run_id, cache=name)


@pytest.mark.parametrize("column", ["gender", "ethnicity"])
def test_no_requirement_is_met_without_a_class_or_group_that_the_run_has(column):
    features, labels = people(600)
    labels.loc[::5, column] = "third"
    aadcache.import_features(features, labels=labels)
    (run_id,) = fit()
    import_others(400)
    report = aadcache.evaluate(run_id, cache="other", require="worst_cell>=10")
    assert report.requirements["status"].tolist() == ["too little data"]
    if column == "ethnicity":
        kept = "ethnicity=White,Asian"
        assert aadcache.evaluate(run_id, cache="other", require="worst_cell>=10", keep=kept).passed


def test_subjects_that_were_saved_as_floats_are_still_left_out():
    features, labels = people(300)
    aadcache.import_features(features, labels=labels.assign(subject=np.arange(300)))
    (run_id,) = fit()
    features, labels = people(300, seed=1)
    labels["subject"] = [*range(299), None]
    labels.assign(file="new" + labels["file"]).to_csv("later.csv", index=False)
    info = aadcache.import_features(features, labels="later.csv", name="other")
    assert info.labels["subject"].astype(str).iloc[7] == "7"
    assert aadcache.evaluate(run_id, cache="other").runs["n_test"][0] < 100


def test_a_run_needs_no_attribute(run_id):
    (without,) = fit(attr="none")
    import_others()
    for report in (
        aadcache.evaluate(without, cache="other", attr="none"),
        aadcache.evaluate(run_id, cache="other", attr="none"),
    ):
        assert report.runs[["attrs", "n_test"]].values.tolist() == [[[], 200]]


def test_a_caches_last_row_is_never_taken_for_a_total():
    def cache(name, classes, seed):
        noise = np.random.default_rng(seed).normal(size=(len(classes), 3))
        labels = pd.DataFrame({"y": classes, "g": np.resize(["u", "v"], len(classes))})
        aadcache.import_features(20 * np.eye(3)[classes] + noise, labels=labels, name=name)

    cache("old", [0, 1, 2] * 60, seed=0)
    cache("new", [0, 0, 1, 1] * 20 + [2], seed=1)
    run = aadcache.fit(cache="old", target="y", attr="g", method="linear").runs["id"][0]
    assert aadcache.evaluate(run, cache="new").runs["n_test"].tolist() == [81]
