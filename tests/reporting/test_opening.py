"""The five answers that a report opens with, and the commands that it suggests."""

import base64
import json
import re

import numpy as np
import pandas as pd
import pytest
from helpers import people, predictions_of

import aadcache

CELLS = [("men", "no"), ("men", "yes"), ("women", "no"), ("women", "yes")]


def table(rows=400, **error_rates):
    """A column for each model, which is wrong on the given share of each cell."""
    cells = []
    for place, (group, truth) in enumerate(CELLS):
        cell = pd.DataFrame({"group": [group] * rows, "truth": truth})
        wrong = "no" if truth == "yes" else "yes"
        for model, rates in error_rates.items():
            cell[model] = np.where(np.arange(rows) < rows * rates[place], wrong, truth)
        cells.append(cell)
    return pd.concat(cells, ignore_index=True)


def audit(require=None, **error_rates):
    models = list(error_rates)
    return aadcache.audit(table(**error_rates), attr="group", prediction=models, require=require)


def answers(report):
    """Who, is it real, did it help, its cost, and shipping: each with its detail."""
    found = json.loads(report.render("json"))["comparisons"][0]["answers"]
    return [f"{answer['answer']} {answer['detail']}" for answer in found]


def test_the_five_answers_for_a_fix_that_helps_at_a_price():
    report = audit(old=[0.01, 0.6, 0.01, 0.02], new=[0.2, 0.35, 0.2, 0.2])
    who, real, helped, cost, ship = answers(report)
    assert who.startswith("The group men, with 35.0% false negatives against 20.0% for women.")
    assert "rows whose true class is yes" in who
    assert real.startswith("Yes")
    assert helped.startswith("Yes, compared with old.") and "from 60.0% to 35.0%" in helped
    assert cost.startswith("7.8 points of accuracy.")
    assert "men with class = no, errors rose from 1.0% to 20.0%" in cost
    assert ship.startswith("Not decided.")


@pytest.mark.parametrize(
    ("new", "verdict"),
    [
        ([0.1, 0.4, 0.1, 0.1], "Not clearly"),
        ([0.1, 0.7, 0.1, 0.1], "No, it did worse"),
        ([0.1, 0.4, 0.1, 0.4], "In part"),  # the gap closes only because women now fare badly too
        ([0.6, 0.6, 0.6, 0.6], "In some ways, and it hurt in others"),
    ],
)
def test_only_a_better_worst_cell_counts_as_help(new, verdict):
    rows = table(old=[0.1, 0.4, 0.1, 0.1], new=new)
    report = aadcache.audit(rows, attr="group", prediction=["old", "new"], map=["no=no", "yes=yes"])
    assert answers(report)[2].startswith(verdict)


def test_a_loss_in_one_cell_is_a_cost_even_if_accuracy_rises():
    cost = answers(audit(old=[0.02, 0.7, 0.1, 0.1], new=[0.2, 0.2, 0.1, 0.1]))[3]
    assert cost.startswith("More errors in at least one cell.") and "accuracy rose" in cost


@pytest.mark.parametrize(
    ("limit", "verdict"),
    [(60, "Yes, as far as"), (80, "Not yet: there is too little data"), (95, "No:")],
)
def test_only_requirements_decide_on_shipping(limit, verdict):
    report = audit(require=f"worst_cell>={limit}", model=[0.1, 0.19, 0.1, 0.1])
    assert answers(report)[4].startswith(verdict)
    assert report.passed == (limit == 60)
    assert audit(model=[0, 0, 0, 0]).passed is None


def test_an_unmet_requirement_exits_with_3_after_the_output_is_written(run, tmp_path):
    table(prediction=[0.1, 0.5, 0.1, 0.1]).to_csv("p.csv", index=False)
    run("audit p.csv --attr group --require worst_cell>=40")
    flags = "--require worst_cell>=40 --require accuracy>=90 --output r.json"
    assert "accuracy>=90" in run(f"audit p.csv --attr group {flags}", status=3).stderr
    written = json.loads((tmp_path / "r.json").read_text())
    assert [one["status"] for one in written["requirements"]] == ["met", "failed"]
    assert written["passed"] is False


def test_a_gap_in_accuracy_that_may_be_the_mix_of_classes_is_called_so():
    rows = table(rows=1000, prediction=[0.05, 0.4, 0.05, 0.4])
    is_common = (rows["group"] == "men") == (rows["truth"] == "yes")
    rows = rows[is_common | (rows.index % 10 == 0)]
    assert "different mixes of classes" in answers(aadcache.audit(rows, attr="group"))[1]


def test_pairs_are_told_in_false_matches_and_not_in_accuracy():
    """Both groups have the same two error rates, but one has more of the hard, genuine pairs."""
    rows = table(rows=600, prediction=[0.02, 0.4, 0.02, 0.4])
    rows = rows[(rows["group"] == "men") | (rows["truth"] == "no") | (rows.index % 10 == 0)]
    rows["a"] = "a" + rows.index.astype(str)
    rows["b"] = rows["a"].where(rows["truth"] == "yes", "other " + rows["a"])
    report = aadcache.audit(rows, attr="group", subject=["a", "b"])
    who, real, *_ = answers(report)
    assert who.startswith("No group") and real.startswith("Cannot tell")
    assert "False-match and false-non-match rates" in report.render()


@pytest.mark.parametrize("format", ["text", "markdown", "latex"])
def test_each_term_is_spelled_out_where_it_first_appears(format):
    rows = table(old=[0.1, 0.4, 0.1, 0.1], new=[0.1, 0.2, 0.1, 0.1])
    rows["old"], rows["new"] = (rows["old"] == "yes") * 0.9, (rows["new"] == "yes") * 0.8
    report = aadcache.audit(rows, attr="group", score=["old", "new"], positive="yes")
    text = " ".join(report.render(format).split())
    for term in ("DoB", "EO", "DP", "AUC"):
        assert text.index(term) == text.index(f"({term})") + 1
    assert text.index("cell") == text.index("cell (one group with one true class)")


def test_the_terminal_keeps_the_detail_for_those_who_ask(run, tmp_path):
    rows = table(prediction=[0.1, 0.5, 0.1, 0.1])
    rows.assign(site=rows.index % 2).to_csv("p.csv", index=False)
    brief = run("audit p.csv --attr group --by site").stdout
    assert "Who is served worst?" in brief and "within bands of site" in brief
    assert "noise floor" not in brief
    assert "noise floor" in run("audit p.csv --attr group --details").stdout
    run("audit p.csv --attr group --output r.txt")
    assert "noise floor" in (tmp_path / "r.txt").read_text()


@pytest.mark.parametrize("dataset", ["table", "utkface"])
def test_a_fit_of_two_methods_ends_in_few_words_and_a_command_that_runs(run, dataset):
    features, labels = people(900, rare=0.25)
    labels.loc[:9, "gender"] = ""
    aadcache.import_features(features, labels=labels, dataset=dataset, data="my data")
    fitted = run("--data 'my data' fit --attr ethnicity --method traditional,auto")
    assert len(fitted.output.split()) < 120
    text = " ".join(fitted.stdout.split())
    for part in ("worst cell EO gap", "Against traditional, auto", "10 with no gender", "guesses"):
        assert part in text
    following = run(text.partition("Next: aadcache ")[2]).stdout
    assert re.search(r"The model auto\b", following)


def test_the_opening_is_about_the_last_fit_even_if_that_is_a_baseline(cache):
    aadcache.fit(method="auto")
    aadcache.fit(method="linear", sampling="natural")
    report = aadcache.report()
    assert "The model linear natural" in repr(report)
    assert answers(report)[2].startswith("This model has no fix. Against plain training")
    aadcache.fit(method="linear", attr="age")
    assert repr(aadcache.report()).startswith("utkface: gender across age")


def test_a_real_gap_across_another_attribute_does_not_pass_for_one_across_this():
    features, labels = people(3000)
    features[labels["age"] < 26, :4] = 0
    aadcache.import_features(features, labels=labels, dataset="utkface")
    who, real, *_ = answers(aadcache.fit(method="linear"))
    assert re.match(r"The group (Asian|White), with .* Across .*young, with", who)
    assert not real.startswith("Yes") and re.search(r"For .*age, yes", real)


def test_the_sentences_are_ones_that_a_person_would_write():
    same = [0.1, 0.291, 0.1, 0.1]
    report = audit(old=same, prediction=same)
    assert "stayed at 29.2%." in answers(report)[2]
    assert "The model in the column 'prediction' is right on" in repr(report)


def test_a_figure_has_one_interval_on_the_whole_page():
    """A small cell has a lower bound than the worst one, so the two intervals would differ."""
    small = table(rows=12, model=[0.2] * 4).assign(group="few")
    rows = pd.concat([table(model=[0.1, 0.4, 0.1, 0.1]), small])
    report = aadcache.audit(rows, attr="group", prediction="model", require="worst_cell>=50")
    page, summary = " ".join(report.render().split()), report.summary.iloc[0]
    worst_cell = {(f"{summary.worst_cell_low:.1f}", f"{summary.worst_cell_high:.1f}")}
    assert (
        set(re.findall(r"[46]0\.0%? (?:\[|\(probably )([\d.]+)(?:,| to) ([\d.]+)", page))
        == worst_cell
    )
    low, high = summary.equalized_odds_gap_low, summary.equalized_odds_gap_high
    assert f"probably {low:.1f} to {high:.1f}" in answers(report)[1]


def test_a_model_whose_loss_stays_at_chance_is_marked(cache):
    aadcache.fit(method="traditional", lr=0.05, epochs=3)
    aadcache.fit(method="aad", lr=1e-9, epochs=3, standardize=False)
    page = aadcache.report().render("markdown")
    assert re.findall(r"^\| (\w+)[^|]* \(did not learn\) \|", page, re.MULTILINE)[0] == "aad"
    assert not re.search(r"traditional[^|\n]*\(did not learn\)", page)


def test_probabilities_are_said_to_hold_at_even_shares_under_the_papers_protocol(cache):
    assert "at even shares" in aadcache.fit(method="linear").render("markdown")
    assert "even shares" not in aadcache.fit(method="linear", protocol="all").render("markdown")


def test_a_model_keeps_its_colour_across_sections_and_skews():
    features, labels = people(300)
    aadcache.import_features(features, labels=labels)
    aadcache.fit(attr="ethnicity", method=["traditional", "mam"], skew=[None, 0.8], epochs=1)
    aadcache.fit(attr="none", method=["traditional", "linear"], epochs=1)
    charts = re.findall(r"svg\+xml;base64,([^\"]+)", aadcache.report().render("html"))
    drawn = b"".join(map(base64.b64decode, charts)).decode()
    first_colours = ["#0072b2", "#d55e00", "#009e73", "#cc79a7"]
    assert [colour in drawn for colour in first_colours] == [True, True, True, False]


def test_errors_that_fell_are_not_said_to_have_risen_where_the_verdict_is_open():
    rows = table(rows=200, old=[0.05, 0.4, 0.05, 0.05], new=[0.05, 0.36, 0.05, 0.05])
    tiny_group = pd.DataFrame({"group": "other", "truth": ["no", "yes"] * 2})
    tiny_group["old"] = tiny_group["new"] = tiny_group["truth"]
    rows = pd.concat([rows, tiny_group], ignore_index=True)
    helped = answers(aadcache.audit(rows, attr="group", prediction=["old", "new"]))[2]
    assert "fell by 4.0 points, which could be chance" in helped


def test_the_cost_names_or_counts_every_cell_that_got_worse():
    cost = answers(audit(old=[0.01, 0.6, 0.01, 0.1], new=[0.15, 0.3, 0.25, 0.1]))[3]
    assert "women with class = no, errors rose from 1.0% to 25.0%. For men with class = no" in cost
    assert "They also rose in 1 more." in answers(audit(old=[0.01] * 4, new=[0.2] * 4))[3]


def test_errors_are_not_said_to_cancel_among_pairs():
    rows = table(prediction=[0.01, 0.6, 0.01, 0.6])
    assert "cancel" in aadcache.audit(rows, attr="group").render()
    rows["a"] = "a" + rows.index.astype(str)
    rows["b"] = rows["a"].where(rows["truth"] == "yes", "other " + rows["a"])
    assert "cancel" not in aadcache.audit(rows, attr="group", subject=["a", "b"]).render()


@pytest.fixture
def plain_linear():
    """The id of a stored run of plain logistic regression, on unbalanced data."""
    features, labels = people(900, rare=0.15)
    aadcache.import_features(features, labels=labels)
    return aadcache.fit(attr="ethnicity", method="linear", sampling="natural").runs["id"][0]


def test_any_method_without_debiasing_can_be_the_plain_training(plain_linear):
    assert answers(aadcache.report())[2].startswith("This model has no fix.")
    aadcache.fit(attr="ethnicity", method="auto")
    report = aadcache.report()
    assert "compared with plain training (linear natural)" in answers(report)[2]
    assert set(report.verdicts["against"]) == {"linear natural"}

    aadcache.fit(attr="ethnicity", method="traditional", epochs=1)
    assert set(aadcache.report().verdicts["against"]) == {"linear natural", "traditional"}
    aadcache.fit(attr="ethnicity", method="traditional", sampling="natural", epochs=1)
    assert set(aadcache.report().verdicts["against"]) == {"traditional natural", "traditional"}


@pytest.mark.parametrize(
    ("point", "counted", "shifted_verdict"),
    [("fpr=0.1", "female", "did not hold"), ("recall=0.8", "male", "held")],
)
def test_the_card_says_whether_the_operating_point_held(point, counted, shifted_verdict):
    features, labels = people(600)
    aadcache.import_features(features, labels=labels)
    report = aadcache.fit(attr="ethnicity", method="linear", operating_point=point, positive="male")
    run_id = report.runs["id"][0]
    rows = predictions_of(run_id).query("split == 'test' and truth == @counted")
    rate = 100 * (rows["prediction"] == "male").mean()
    for brief in (True, False):
        assert f"was {rate:.1f}% (probably " in report.render("markdown", brief=brief)

    features, labels = people(600, seed=1)
    features[:, :3] += 1  # so that more of everyone is taken for male
    aadcache.import_features(features, labels=labels.assign(file="x" + labels["file"]), name="new")
    elsewhere = aadcache.evaluate(run_id, cache="new")
    assert f"So the limit {shifted_verdict}." in elsewhere.render("markdown")


def test_a_gap_in_every_class_is_not_blamed_on_the_mix_of_classes():
    rows = table(rows=500, prediction=[0.05, 0.05, 0.3, 0.3])
    rows = rows[(rows["group"] == "men") | (rows["truth"] == "yes") | (rows.index % 4 > 0)]
    assert "mixes of classes" not in answers(aadcache.audit(rows, attr="group"))[1]
