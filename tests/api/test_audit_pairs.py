"""`audit` on pairs of people."""

import json

import numpy as np
import pandas as pd
import pytest

import aadcache
from aadcache import AadcacheError

BOTH = ["left", "right"]


@pytest.fixture
def pairs():
    """Each of 60 probes against the same 6 people and against themselves, in two groups."""
    probe, enrolled = np.indices((120, 7)).reshape(2, -1)
    group = probe // 60
    other = np.where(enrolled == 6, probe, 120 + 6 * group + enrolled)
    is_genuine = probe == other
    accepted = np.where(is_genuine, probe % 10 > 0, (enrolled == 0) & (probe % 2 == 0))
    return pd.DataFrame(
        {
            "left": probe,
            "right": other,
            "group": np.where(group == 0, "a", "b"),
            "truth": np.where(is_genuine, "same", "other"),
            "prediction": np.where(accepted, "same", "other"),
            "distance": np.where(accepted, 0.2, 0.9),
        }
    )


def text(table, **options):
    report = aadcache.audit(table, attr="group", subject=BOTH, **options)
    return " ".join(report.render().split())


def test_false_matches_with_one_enrolled_person_widen_the_interval(pairs):
    def false_matches(subject):
        cells = aadcache.audit(pairs, attr="group", subject=subject).cells
        return cells[cells["class"] == "same"].iloc[0]

    by_probe, by_both = false_matches("left"), false_matches(BOTH)
    assert by_both["false_positive_rate"] == by_probe["false_positive_rate"]
    assert by_probe["false_positive_rate_high"] < 15
    assert by_both["false_positive_rate_high"] > 30


def test_the_command_takes_subject_twice_in_either_order(pairs, run):
    pairs.to_csv("pairs.csv", index=False)
    forwards, backwards = (
        json.loads(run(f"audit pairs.csv --attr group {flags} --format json").stdout)
        for flags in ("--subject left --subject right", "--subject right --subject left")
    )
    groups = forwards["comparisons"][0]["groups"]
    assert groups == [pytest.approx(group) for group in backwards["comparisons"][0]["groups"]]
    assert [group["subjects"] for group in groups] == [66, 66]


@pytest.mark.parametrize("options", [{}, {"score": "distance", "positive": "other"}])
def test_the_report_names_the_rates_even_for_distances(pairs, options):
    report = text(pairs, **options)
    assert "840 pairs of 132 people" in report
    assert "The class same is a match" in report
    assert "false-match rate" in report and "false-non-match rate" in report


def test_requirements_on_rates_are_about_matches_even_for_distances(pairs):
    options = {"score": "distance", "positive": "other", "attr": "group", "subject": BOTH}
    report = aadcache.audit(pairs, require=["false_positive_rate<=50", "recall>=50"], **options)
    assert report.requirements["value"].tolist() == pytest.approx([100 / 12, 90])


def test_an_operating_point_is_about_matches_even_for_distances(pairs):
    pairs["distance"] = np.random.default_rng(0).random(840) + 0.5 * (pairs["truth"] == "other")
    options = {"score": "distance", "positive": "other", "attr": "group", "subject": BOTH}
    report = aadcache.audit(pairs, operating_point="fpr=0.05", **options)
    assert report.summary["false_positive_rate"][0] == pytest.approx(5, abs=0.2)
    assert "or less counts as same" in report.render("json")


def test_a_file_may_be_in_many_pairs(pairs):
    assert "several rows" not in text(pairs.assign(file=pairs["left"]))


def test_doubtful_subjects_are_pointed_out(pairs):
    renamed = pairs.assign(right="g" + pairs["right"].astype(str))
    with pytest.raises(AadcacheError, match="No pair has one name in both"):
        text(renamed)
    assert "is a match" not in text(renamed, recode="truth:other=other")
    assert "5 pairs lack a subject" in text(pairs.assign(right=pairs["right"][5:]))
    mislabelled = pairs.assign(truth=pairs["truth"].mask(pairs.index < 3, "same"))
    assert "In 3 pairs" in text(mislabelled)


def test_subjects_that_cannot_be_used_are_refused(pairs):
    with pytest.raises(AadcacheError, match="one column, or two"):
        aadcache.audit(pairs, attr="group", subject=[*BOTH, "distance"])
    with pytest.raises(AadcacheError, match="'right' is empty"):
        text(pairs.assign(right=""))
    with pytest.raises(AadcacheError, match="'unknown' is the subject"):
        text(pairs.assign(right=pairs["right"].astype(str).mask(pairs["right"] >= 120, "unknown")))
    with pytest.raises(AadcacheError, match="says who or what"):
        aadcache.audit(pairs, attr="right", subject=BOTH)


def test_without_a_score_the_positive_class_of_pairs_cannot_be_moved(pairs):
    with pytest.raises(AadcacheError, match="the positive class is same"):
        text(pairs, positive="other")
