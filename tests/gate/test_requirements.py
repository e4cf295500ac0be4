"""A requirement is met only by its whole interval, and never by accident."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator

import aadcache
from aadcache import AadcacheError
from aadcache.analysis.gate import check, parse_requirements
from aadcache.metrics.estimates import Estimate
from aadcache.metrics.grouping import Grouping

EVEN = {("a", 0): 200, ("a", 1): 200, ("b", 0): 200, ("b", 1): 200}


def cells(sizes=EVEN, attrs=("group",)):
    """Rows from the size of each cell, whose key is its attributes and then its class."""
    keys = [key for key, size in sizes.items() for _ in range(size)]
    return pd.DataFrame(keys, columns=[*attrs, "truth"])


def one_error_in(period, rows):
    is_wrong = np.arange(len(rows)) % period == period - 1
    return rows["truth"] ^ is_wrong


def outcomes(rows, period, *texts):
    """Of a model that is wrong in every so many rows."""
    attrs = list(rows.columns[:-1])
    table = rows.assign(prediction=one_error_in(period, rows))
    return aadcache.audit(table, attr=attrs, require=texts).requirements


def outcome(rows, period, text):
    return outcomes(rows, period, text).iloc[0]


class Replay(BaseEstimator):
    """Each seed finds its predictions in a feature of its own."""

    def __init__(self, random_state=0):
        self.random_state = random_state

    def fit(self, features, classes):
        return self

    def predict(self, features):
        return (features[:, self.random_state] > 0).astype(int)


def fit_seeds(*periods, attr="group"):
    """Each seed is wrong in every so many of the test rows."""
    rows = pd.concat([cells().assign(split=side) for side in ("train", "test")], ignore_index=True)
    features = np.column_stack([one_error_in(period, rows) - 0.5 for period in periods])
    aadcache.import_features(features, labels=rows)
    aadcache.fit(target="truth", attr=attr, method=Replay(), seeds=len(periods), jobs=1)


def stored_outcome(text):
    return aadcache.report(require=text).requirements.iloc[0]


def test_texts_are_read_with_any_spacing_and_count_once():
    texts = ["worst_cell>=80", " Worst_Cell >= 80.0 % ", "dob<.5", "accuracy>0.8%"]
    read = outcomes(cells(), 10, *texts)["requirement"]
    assert read.tolist() == ["worst_cell>=80", "dob<0.5", "accuracy>0.8"]


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("worst_cell", "Quote it"),  # what a shell leaves of an unquoted worst_cell>=80
        ("worst_cell=80", ">=, <="),
        ("dob<=nan", "a number"),
        ("dob<=2,accuracy>=90", "one figure"),
        ("", "one figure"),
        ("eo_gap<=2", "equalized_odds_gap"),
        ("worst_cell>=0.8", '"worst_cell>=80"'),
        ("accuracy>=1", '"accuracy>=100"'),
        ("dob<=200", "from 0 to 100"),
        ("accuracy>-1", "from 0 to 100"),
        ("equalized_odds_gap>=5", 'reversed.*"equalized_odds_gap<=5"'),
        ("worst_cell<=80", 'reversed.*"worst_cell>=80"'),
        ("false_positive_rate>5", "reversed"),
        ("recall>=0.9", '"recall>=90"'),
    ],
)
def test_a_bad_requirement_is_refused_with_the_fix(text, advice):
    with pytest.raises(AadcacheError, match=advice):
        outcome(cells(), 10, text)


@pytest.mark.parametrize(
    ("text", "status"),
    [
        ("worst_cell>=80", "met"),
        ("worst_cell>=89", "too little data"),
        ("worst_cell>=91", "too little data"),
        ("worst_cell>=97", "failed"),
        ("accuracy>85", "met"),
        ("recall>=85", "met"),
        ("worst_recall>=89", "too little data"),
        ("false_positive_rate<=5", "failed"),
        ("worst_false_positive_rate<=20", "met"),
        ("dob<=5", "met"),
        ("accuracy_gap<=1", "too little data"),
        ("equalized_odds_gap<10", "met"),
        ("demographic_parity_gap<=10", "met"),
    ],
)
def test_only_the_whole_interval_decides(text, status):
    found = outcome(cells(), 10, text)
    assert found.status == status
    assert found.low <= found.value <= found.high
    assert pd.notna(found.more_subjects) == (status == "too little data")


@pytest.mark.parametrize("subjects", [0, 1])
def test_a_cell_that_is_left_out_holds_back_the_figures_that_speak_for_it(subjects):
    rows = cells(EVEN | {("c", 0): 200, ("c", 1): subjects})
    found = outcomes(rows, 20, "worst_cell>=80", "equalized_odds_gap<=20", "worst_recall>=80")
    assert set(found["status"]) == {"too little data"} and found["more_subjects"].isna().all()
    assert found["note"].str.contains("(c, 1)", regex=False).all()
    assert outcome(rows, 20, "worst_cell>=99.5").status == "failed"
    assert outcome(rows, 20, "accuracy_gap<=20").status == "met"


ON_GROUPS = ("worst_cell>=50", "dob<=20", "accuracy_gap<=20", "demographic_parity_gap<=20")


def test_a_group_of_one_holds_back_all_but_accuracy():
    found = outcomes(cells(EVEN | {("c", 0): 1}), 20, *ON_GROUPS, "accuracy>=50")
    assert found["status"].tolist() == ["too little data"] * 4 + ["met"]


def test_a_group_without_rows_is_named_by_each_figure_that_speaks_for_it():
    rows = cells(EVEN | {("c", 0): 1})
    table = rows.assign(prediction=one_error_in(20, rows).astype(object).mask(rows["group"] == "c"))
    found = aadcache.audit(table, attr="group", require=ON_GROUPS).requirements
    assert set(found["status"]) == {"too little data"}
    assert found["note"].str.contains("The figure leaves out (c)", regex=False).all()


def test_an_absent_intersection_is_named():
    present = [("a", "old"), ("a", "young"), ("b", "old")]
    rows = cells({(*group, truth): 100 for group in present for truth in (0, 1)}, ("group", "age"))
    found = outcome(rows, 20, "worst_cell>=50")
    assert found.status == "too little data"
    assert "(b / young)" in found.note


def test_a_value_that_only_predictions_have_is_no_empty_cell():
    table = cells().assign(prediction=lambda rows: rows["truth"].astype(str))
    table.loc[0, "prediction"] = "unsure"
    assert aadcache.audit(table, attr="group", require="worst_cell>=80").passed


def test_a_gap_without_an_attribute_is_never_met():
    fit_seeds(20, attr="none")
    found = stored_outcome("dob<=100")
    assert found.status == "too little data"
    assert "no attribute" in found.note


def test_a_constant_model_fails_although_its_interval_would_do():
    table = cells({("a", 0): 900, ("a", 1): 100, ("b", 0): 900, ("b", 1): 100}).assign(prediction=0)
    require = ["accuracy>=80", "demographic_parity_gap<=10"]
    found = aadcache.audit(table, attr="group", require=require).requirements
    assert found["low"][0] >= 80 and found["high"][1] <= 10
    assert set(found["status"]) == {"failed"}
    assert found["note"].str.contains("one class").all()


def test_every_model_is_judged_but_the_reference():
    rows = cells()
    models = {f"m{period}": one_error_in(period, rows) for period in (2, 20, 3)}
    options = {"attr": "group", "prediction": list(models), "require": "worst_cell>=80"}
    found = aadcache.audit(rows.assign(**models), **options).requirements
    assert found[["model", "status"]].values.tolist() == [["m20", "met"], ["m3", "failed"]]


def test_of_stored_runs_the_selected_model_of_each_split_is_judged(cache):
    for split_seed in (0, 1):
        methods = ["traditional", "aad"]
        aadcache.fit(method=methods, seeds=1, epochs=20, split_seed=split_seed)
    found = aadcache.report(require="accuracy>=50").requirements
    assert found["split_seed"].tolist() in ([0, 1], [1, 0])
    assert found["model"].tolist() == ["aad", "aad"]
    assert found["note"].str.contains(r"Not judged: traditional\.").all()


def test_no_model_is_no_pass():
    with pytest.raises(AadcacheError, match="no model"):
        check([], parse_requirements(["dob<=2"]))


def test_notes_point_out_a_weak_seed_and_a_share():
    fit_seeds(100, 100, 100, 5)
    assert "1 of them" in stored_outcome("accuracy>=85").note
    assert "not 5" in stored_outcome("accuracy_gap<=0.05").note
    assert stored_outcome("accuracy>=70").note == ""


def test_a_figure_on_the_limit_gets_no_number_of_subjects():
    found = outcome(cells(), 10, "accuracy>=90")
    assert found.status == "too little data" and pd.isna(found.more_subjects)
    assert "near the limit" in found.note


@pytest.mark.parametrize(
    "text", ["accuracy>=88", "worst_cell>=87", "worst_cell>=93", "equalized_odds_gap<=5"]
)
def test_the_further_subjects_usually_tell_and_far_fewer_would_not_do_as_well(text):
    rows = cells()
    needed = int(outcome(rows, 10, text).more_subjects)
    (requirement,), rng = parse_requirements(text), np.random.default_rng(0)

    def share_decided(more):
        """New subjects come from a population that has the rates seen so far."""
        source = np.concatenate([rows.index, rng.integers(len(rows), size=more)])
        grown = Grouping(
            name="group",
            classes=["0", "1"],
            groups=["a", "b"],
            truth=rows["truth"].to_numpy()[source],
            group=(rows["group"] == "b").to_numpy(int)[source],
            subject=np.arange(len(source)),
        )
        statuses = []
        for _ in range(60):
            new = grown.truth[len(rows) :] ^ (rng.random(more) >= 0.9)
            predictions = np.concatenate([one_error_in(10, rows), new])[np.newaxis]
            interval = Estimate(grown, predictions).interval(requirement.figure)
            statuses.append(requirement.judge(interval))
        return np.mean(np.array(statuses) != "too little data")

    decided = share_decided(needed)
    assert decided >= 0.5
    # Near the limit, even a handful of subjects tip the interval over it half of the time.
    assert share_decided(needed // 8) <= decided - 0.25


@pytest.mark.parametrize(("period", "status"), [(2, "failed"), (5, "too little data")])
def test_a_good_mean_does_not_pass_the_first_seed_which_is_shipped(period, status):
    fit_seeds(period, 100, 100, 100, 100)
    report = aadcache.report(require="accuracy>=79")
    assert report.summary["accuracy_low"][0] > 79
    found = report.requirements.iloc[0]
    assert (found.status, found.model) == (status, report.summary["model"][0])
    assert found.value == pytest.approx(100 - 100 / period)
    assert "first seed" in found.note


def test_every_named_run_is_judged_but_a_baseline_that_is_only_the_reference(cache):
    fitted = aadcache.fit(method=["linear", "dfr", "leace"], seeds=1).runs
    id_of = dict(zip(fitted["method"], fitted["id"], strict=True))

    def judged(*methods):
        runs = [id_of[method] for method in methods]
        return aadcache.report(runs, require="accuracy>=50").requirements

    assert judged("dfr", "leace")["model"].tolist() == ["dfr", "leace"]
    assert judged("linear")["model"].tolist() == ["linear"]
    of_all = judged("linear", "dfr", "leace")
    assert of_all["model"].tolist() == ["dfr", "leace"]
    assert of_all["note"].str.contains("Not judged: linear. To judge one, name it alone").all()
