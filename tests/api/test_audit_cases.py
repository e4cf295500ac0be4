"""Tables of predictions as people bring them, each with its right result."""

import re
import shlex

import pandas as pd
import pytest
from helpers import FIXTURES

import aadcache
from aadcache import AadcacheError

CASES = FIXTURES / "audit"


def figures(report):
    summary = report.summary.iloc[0]
    return pytest.approx([summary["accuracy"], summary["worst_cell"]], abs=0.06)


def text(report):
    return " ".join(report.render().split())


def suggested_maps(path, **options):
    """The refusal, and the --map rules on each of its lines that offers any."""
    with pytest.raises(AadcacheError) as refusal:
        aadcache.audit(path, **options)
    offers = re.findall(r"give (--map .*)", str(refusal.value))
    return str(refusal.value), [shlex.split(offer)[1::2] for offer in offers]


@pytest.mark.parametrize("name", ["clean", "numeric", "capital", "val"])
def test_only_held_out_rows_are_scored(name):
    report = aadcache.audit(CASES / f"audit-split/{name}.csv", attr="place")
    assert figures(report) == [66.25, 30.0]
    assert "Left out: 160 on the training side" in text(report)


@pytest.mark.parametrize("name", ["empty", "NA", "nan"])
def test_missing_predictions_are_counted_for_each_group(name):
    report = aadcache.audit(CASES / f"missing-prediction/{name}.csv", attr="skin")
    assert report.groups["accuracy"][0] == pytest.approx(82.5)
    assert "20 of 60 in skin = dark, 20 of 120 in all rows" in text(report)
    assert "Left out: 20 with no prediction" in text(report)


@pytest.mark.parametrize("name", ["empty", "NA", "nan"])
def test_missing_scores_are_left_out_and_counted(name):
    report = aadcache.audit(CASES / f"missing-score/{name}.csv", attr="skin", score="score")
    assert report.summary["accuracy"][0] == pytest.approx(90.35, abs=0.01)
    assert "6 of 60 in skin = light. Left out: 6 with no prediction" in text(report)


@pytest.mark.parametrize("name", ["empty", "NA", "nan"])
def test_a_missing_truth_is_no_class(name):
    report = aadcache.audit(CASES / f"missing-truth/{name}.csv", attr="skin")
    assert figures(report) == [89.8, 73.3]
    assert "12 with no truth" in text(report)


def test_swapped_codes_are_refused_with_both_maps(run):
    path = CASES / "flipped-codes/in.csv"
    message, (swap, keep) = suggested_maps(path, attr="race")
    assert "83.3%" in message
    assert (swap, keep) == (["0=1", "1=0"], ["0=0", "1=1"])
    assert "83.33" in run(f"audit {path.as_posix()} --attr race --map 0=1 --map 1=0").stdout
    kept = aadcache.audit(path, attr="race", map={0: 0, 1: 1})
    assert kept.summary["accuracy"][0] == pytest.approx(100 / 6)
    assert "far below chance" in text(kept)


def test_a_threshold_beside_predictions_is_refused():
    options = {"prediction": "prediction", "score": "score", "positive": "male", "threshold": 0.8}
    with pytest.raises(AadcacheError, match="--threshold has no effect beside --prediction"):
        aadcache.audit(CASES / "threshold-ignored/in.csv", attr="ethnicity", **options)


@pytest.mark.parametrize("name", ["in", "six-decimals", "savetxt"])
def test_booleans_and_floats_are_the_classes_0_and_1(name):
    report = aadcache.audit(CASES / f"bool-vs-01/{name}.csv", attr="sex")
    assert set(report.cells["class"]) == {"0", "1"}
    assert figures(report) == [90.8, 73.3]


def test_other_words_are_refused_with_the_map_that_pairs_them():
    path = CASES / "deepface-words/in.csv"
    options = {"truth": "gender", "prediction": "dominant_gender", "attr": "race"}
    _, (pair, _) = suggested_maps(path, **options)
    assert pair == ["Man=male", "Woman=female"]
    for rules in (pair, {"man": "Male", "Woman": "Female"}):
        assert figures(aadcache.audit(path, map=rules, **options)) == [90.8, 73.3]


def test_a_refusal_names_only_the_values_that_differ():
    path = CASES / "fairface-70plus/in.csv"
    options = {"truth": "age_true", "prediction": "age", "attr": "race"}
    message, (pair, keep) = suggested_maps(path, **options)
    assert pair == ["70+=more than 70"]
    assert "20-29" not in message
    paired, kept = (aadcache.audit(path, map=rules, **options) for rules in (pair, keep))
    assert paired.summary["accuracy"][0] > kept.summary["accuracy"][0] + 5


def test_a_rare_class_on_one_side_only_is_a_plain_error():
    report = aadcache.audit(CASES / "long-tail/in.csv", attr="skin")
    assert report.summary["accuracy"][0] == pytest.approx(100 * 118 / 146)


def test_identical_copies_of_a_column_are_one():
    options = {"truth": "two_year_recid", "score": "decile_score", "threshold": 5, "attr": "race"}
    report = aadcache.audit(CASES / "repeated-column/in.csv", **options)
    assert report.groups["rows"].sum() == 120


@pytest.mark.parametrize(
    ("file", "truth", "edge"), [("adience.tsv", "gender", 25), ("seventy-plus.csv", "truth", 30)]
)
def test_bins_are_cut_at_their_edges(file, truth, edge):
    path = CASES / "bins" / file
    ages = pd.read_csv(path, sep=None, engine="python", dtype=str)["age"]
    young = ages.str.extract(r"(\d+)")[0].astype(int) < edge
    report = aadcache.audit(path, truth=truth, attr="age", cut={"age": edge}, subject="none")
    assert report.groups["rows"].tolist() == [young.sum(), (~young).sum()]


def test_a_table_without_a_header_is_refused_as_such():
    with pytest.raises(AadcacheError, match="it has no header"):
        aadcache.audit(CASES / "no-header/in.data", attr="race")


def test_the_headline_names_a_gap_that_the_dob_hides():
    report = aadcache.audit(CASES / "headline-hides-gap/in.csv", attr="race")
    headline = text(report).partition("About this model")[0]
    assert "A, with 44.8% false positives against 23.4% for B" in headline
    assert "Yes, it is more than chance" in headline


def test_an_unknown_skin_type_is_in_no_band():
    table = pd.DataFrame({"skin": [1, 2, 5, 6, -1] * 8, "truth": [0, 1] * 20, "prediction": 1})
    with pytest.raises(AadcacheError, match="If it is unknown, give --recode skin:-1=\n"):
        aadcache.audit(table, attr="skin", cut="skin=4")
    report = aadcache.audit(table, attr="skin", cut="skin=4", recode="skin:-1=")
    assert report.groups["rows"].tolist() == [16, 16]
    assert "skin read with -1 as missing. Left out: 8 with no skin" in text(report)
    assert aadcache.audit(table, attr="skin", keep="skin=-1,1").groups["rows"].tolist() == [8, 8]
