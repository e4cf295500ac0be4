"""A requirement is met only by its whole interval, and never by accident."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import aadcache
from aadcache.analysis.comparison import Comparison
from aadcache.analysis.entries import Entry
from aadcache.analysis.gate import check
from aadcache.analysis.groupings import groupings
from aadcache.analysis.ledger import Ledger
from aadcache.analysis.requirements import parse_requirements
from aadcache.errors import AadcacheError
from aadcache.metrics.estimates import Estimate

EVEN = {("a", "no"): 200, ("a", "yes"): 200, ("b", "no"): 200, ("b", "yes"): 200}


def cells(sizes=EVEN, attrs=("group",)):
    """Rows from the size of each cell, whose key is its attributes and then its class."""
    keys = [key for key, size in sizes.items() for _ in range(size)]
    return pd.DataFrame(keys, columns=[*attrs, "truth"]).astype("category")


def compared(rows, *right, attrs=("group",)):
    """A model for each mask of the rows that it gets right. The first is the reference."""
    rows = rows.assign(file=rows.index.astype(str))
    truth = rows["truth"].cat.codes.to_numpy()
    entries = [
        Entry(label=f"m{number}", predictions=np.atleast_2d(np.where(mask, truth, 1 - truth)))
        for number, mask in enumerate(right)
    ]
    for entry in entries[1:]:
        entry.references = entries[:1]
    return Comparison(
        target="truth",
        attrs=attrs,
        rows=rows,
        groupings=groupings(rows, rows["truth"], attrs),
        entries=entries,
        ledger=Ledger(target="truth", attrs=attrs, counts=[]),
        selected_model=entries[-1],
        judged=entries[1:] or entries,
        positive=1,
    )


def one_error_in(period, rows):
    return np.arange(len(rows)) % period != period - 1


def outcome(comparison, text):
    (only,) = check([comparison], parse_requirements([text]))
    return only


def test_texts_are_read_with_any_spacing_and_count_once():
    texts = ["worst_cell>=80", " Worst_Cell >= 80.0 % ", "dob<.5", "accuracy>0.8%"]
    assert [one.text for one in parse_requirements(texts)] == [
        "worst_cell>=80",
        "dob<0.5",
        "accuracy>0.8",
    ]
    assert parse_requirements("dob<=2") == parse_requirements(["dob<=2"])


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
        parse_requirements([text])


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
    rows = cells()
    found = outcome(compared(rows, one_error_in(10, rows)), text)
    assert found.status == status
    assert found.low <= found.value <= found.high
    assert (found.more_subjects is not None) == (status == "too little data")


@pytest.mark.parametrize("subjects", [0, 1])
def test_a_cell_that_is_left_out_holds_back_the_figures_that_speak_for_it(subjects):
    rows = cells(EVEN | {("c", "no"): 200, ("c", "yes"): subjects})
    comparison = compared(rows, one_error_in(20, rows))
    for text in ("worst_cell>=80", "equalized_odds_gap<=20", "worst_recall>=80"):
        found = outcome(comparison, text)
        assert (found.status, found.more_subjects) == ("too little data", None)
        assert "(c, yes)" in found.note
    assert outcome(comparison, "worst_cell>=99.5").status == "failed"
    assert outcome(comparison, "accuracy_gap<=20").status == "met"


def test_a_group_without_rows_holds_back_all_but_accuracy():
    rows = cells()
    rows["group"] = rows["group"].cat.add_categories("c")
    comparison = compared(rows, one_error_in(20, rows))
    for text in ("worst_cell>=50", "dob<=20", "accuracy_gap<=20", "demographic_parity_gap<=20"):
        assert outcome(comparison, text).status == "too little data"
    assert outcome(comparison, "accuracy>=50").status == "met"


def test_an_absent_intersection_is_named():
    present = [("a", "old"), ("a", "young"), ("b", "old")]
    attrs = ("group", "age")
    rows = cells({(*group, truth): 100 for group in present for truth in ("no", "yes")}, attrs)
    found = outcome(compared(rows, one_error_in(20, rows), attrs=attrs), "worst_cell>=50")
    assert found.status == "too little data"
    assert "(b / young)" in found.note


def test_a_value_that_only_predictions_have_is_no_empty_cell():
    rows = cells()
    rows["truth"] = rows["truth"].cat.add_categories("unsure")
    assert outcome(compared(rows, one_error_in(20, rows)), "worst_cell>=80").status == "met"


def test_a_gap_without_an_attribute_is_never_met():
    rows = cells()
    found = outcome(compared(rows, one_error_in(20, rows), attrs=()), "dob<=100")
    assert found.status == "too little data"
    assert "no attribute" in found.note


@pytest.mark.parametrize("text", ["accuracy>=80", "demographic_parity_gap<=10"])
def test_a_constant_model_fails_although_its_interval_would_do(text):
    rows = cells({("a", "no"): 900, ("a", "yes"): 100, ("b", "no"): 900, ("b", "yes"): 100})
    found = outcome(compared(rows, rows["truth"] == "no"), text)
    assert found.requirement.judge((found.low, found.high)) == "met"
    assert found.status == "failed"
    assert "one class" in found.note


def test_every_model_is_judged_but_the_reference():
    rows = cells()
    comparison = compared(rows, *(one_error_in(period, rows) for period in (2, 20, 3)))
    outcomes = check([comparison], parse_requirements(["worst_cell>=80"]))
    assert [(one.entry.label, one.status) for one in outcomes] == [("m1", "met"), ("m2", "failed")]


def test_of_stored_runs_the_lead_model_of_each_split_is_judged(cache):
    for split_seed in (0, 1):
        methods = ["traditional", "aad"]
        aadcache.fit(method=methods, seeds=1, epochs=20, split_seed=split_seed)
    outcomes = aadcache.report(require="accuracy>=50").requirements
    assert outcomes["split_seed"].tolist() in ([0, 1], [1, 0])
    assert outcomes["model"].tolist() == ["aad", "aad"]
    assert outcomes["note"].str.contains(r"Not judged: traditional\.").all()


def test_no_model_is_no_pass():
    with pytest.raises(AadcacheError, match="no model"):
        check([], parse_requirements(["dob<=2"]))


def test_notes_point_out_a_weak_seed_and_a_share():
    rows = cells()
    seeds = np.array([one_error_in(period, rows) for period in (100, 100, 100, 5)])
    comparison = compared(rows, seeds)
    assert "1 of them" in outcome(comparison, "accuracy>=85").note
    assert "not 5" in outcome(comparison, "accuracy_gap<=0.05").note
    assert outcome(comparison, "accuracy>=70").note == ""


def test_a_figure_on_the_limit_gets_no_number_of_subjects():
    rows = cells()
    found = outcome(compared(rows, one_error_in(10, rows)), "accuracy>=90")
    assert (found.status, found.more_subjects) == ("too little data", None)
    assert "near the limit" in found.note


@pytest.mark.parametrize(
    "text", ["accuracy>=88", "worst_cell>=87", "worst_cell>=93", "equalized_odds_gap<=5"]
)
def test_the_further_subjects_usually_tell_and_far_fewer_would_not_do_as_well(text):
    rows = cells()
    comparison = compared(rows, one_error_in(10, rows))
    first = outcome(comparison, text)
    estimate, rng = comparison.estimate(first.entry), np.random.default_rng(0)

    def share_decided(more):
        """New subjects come from a population that has the rates seen so far."""
        source = np.concatenate([rows.index, rng.integers(len(rows), size=more)])
        grown = replace(
            estimate.grouping,
            truth=estimate.grouping.truth[source],
            group=estimate.grouping.group[source],
            subject=np.arange(len(source)),
        )
        statuses = []
        for _ in range(60):
            right = np.concatenate([one_error_in(10, rows), rng.random(more) < 0.9])
            predictions = np.where(right, grown.truth, 1 - grown.truth)[np.newaxis]
            interval = Estimate(grown, predictions).interval(first.requirement.figure)
            statuses.append(first.requirement.judge(interval))
        return np.mean(np.array(statuses) != "too little data")

    decided = share_decided(first.more_subjects)
    assert decided >= 0.5
    # Near the limit, even a handful of subjects tip the interval over it half of the time.
    assert share_decided(first.more_subjects // 8) <= decided - 0.25


@pytest.mark.parametrize(("period", "status"), [(2, "failed"), (5, "too little data")])
def test_a_good_mean_does_not_pass_the_first_seed_which_is_shipped(period, status):
    rows = cells()
    seeds = np.array([one_error_in(one, rows) for one in (period, 100, 100, 100, 100)])
    comparison = compared(rows, seeds)
    assert comparison.estimate(comparison.selected_model).intervals["accuracy"][0] > 79
    found = outcome(comparison, "accuracy>=79")
    assert (found.status, found.entry) == (status, comparison.selected_model)
    assert found.value == pytest.approx(100 - 100 / period)
    assert "first seed" in found.note


def test_every_named_run_is_judged_but_a_baseline_that_is_only_the_reference(cache):
    fitted = aadcache.fit(method=["linear", "dfr", "leace"], seeds=1).runs
    id_of = dict(zip(fitted["method"], fitted["id"], strict=True))

    def outcomes(*methods):
        runs = [id_of[method] for method in methods]
        return aadcache.report(runs, require="accuracy>=50").requirements

    assert outcomes("dfr", "leace")["model"].tolist() == ["dfr", "leace"]
    assert outcomes("linear")["model"].tolist() == ["linear"]
    of_all = outcomes("linear", "dfr", "leace")
    assert of_all["model"].tolist() == ["dfr", "leace"]
    assert of_all["note"].str.contains("Not judged: linear. To judge one, name it alone").all()
