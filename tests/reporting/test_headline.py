"""The opening says what the data support, and no more."""

import json

import numpy as np
import pandas as pd
import pytest
from helpers import people

import aadcache

# For each group: true negatives, false positives, false negatives, true positives.
LIKE_COMPAS = {
    "A": (248, 201, 133, 342),
    "B": (285, 87, 115, 126),
    "C": (80, 22, 32, 26),
    "D": (52, 9, 22, 11),
    "E": (21, 2, 3, 6),
    "F": (5, 3, 1, 9),
}


def audit(counts):
    outcomes = [(0, 0), (0, 1), (1, 0), (1, 1)]
    rows = [
        (group, *outcome)
        for group, sizes in counts.items()
        for outcome, size in zip(outcomes, sizes, strict=True)
        for _ in range(size)
    ]
    return aadcache.audit(pd.DataFrame(rows, columns=["race", "truth", "prediction"]), attr="race")


def finding(report):
    return json.loads(report.render("json"))["comparisons"][0]["finding"]


def flat(report):
    return " ".join(report.render().replace("\\\n", "").split())


@pytest.fixture
def skewed():
    features, labels = people(1500, rare=0.1)
    aadcache.import_features(features, labels=labels)


def test_it_names_a_disparity_that_equal_accuracies_hide():
    report = audit(LIKE_COMPAS)
    text = finding(report)
    assert "The group A, with 44.8% false positives against 23.4% for B." in text
    assert "Is that real? Yes" in text and "rows whose true class is 0" in text
    assert "Equalised-odds (EO) gap" in flat(report) and "parity (DP) gap" in flat(report)


def test_the_two_largest_groups_are_named_even_if_another_pair_differs_more():
    text = finding(audit({**LIKE_COMPAS, "D": (208, 36, 90, 43)}))
    assert "The group D, with 67.7% false negatives against 28.0% for A." in text
    assert "A, with 44.8% false positives against 23.4% for B." in text


def test_where_the_data_cannot_tell_it_names_the_group_and_says_so():
    text = finding(audit({"A": (9, 1, 1, 9), "B": (6, 4, 3, 7)}))
    assert "The group B, with 40.0% false positives against 10.0% for A." in text
    assert "Cannot tell" in text and "do not show that the groups are served equally" in text


def test_a_larger_disparity_across_another_attribute_is_named():
    labels = people(4000)[1].assign(truth=lambda rows: rows["gender"], old=lambda r: r["age"] > 25)
    wrong = labels["old"] & (np.arange(4000) % 3 == 0)
    labels["prediction"] = labels["truth"].where(~wrong, "male")
    assert "Across old: old = true, with" in finding(
        aadcache.audit(labels, attr=["ethnicity", "old"])
    )


def test_low_rates_are_printed_with_their_digits():
    text = flat(audit({"A": (39_996, 4, 0, 50), "B": (39_920, 80, 0, 50)}))
    assert "B, with 0.20% false positives against 0.010% for A" in text


def test_the_samplers_gain_is_stated_apart_from_the_methods(skewed):
    options = {"attr": "ethnicity", "epochs": 2}
    aadcache.fit(method="traditional", sampling="natural", **options)
    aadcache.fit(method="aad", **options)
    report = aadcache.report()
    assert "may be due to the sampling alone" in finding(report)

    aadcache.fit(method=["traditional", "aad"], **options)
    text = finding(aadcache.report())
    assert "compared with plain training (traditional natural)" in text
    assert "Against traditional with the same sampling, aad" in text
    assert "sampling alone" not in text and "about these trained models" in text


def test_it_never_says_no_other_model_above_two(skewed):
    two_methods = aadcache.fit(attr="ethnicity", method=["aad", "linear"], epochs=1)
    assert "compared with linear" in finding(two_methods)
    two_settings = aadcache.fit(attr="ethnicity", lambda_=[1, 6], epochs=1)
    assert "No other method is here" in finding(two_settings)


def test_each_model_gets_its_own_training_size(skewed):
    aadcache.fit(attr="ethnicity", method="traditional", epochs=1)
    aadcache.fit(attr="ethnicity", validation=0.2, epochs=1)
    report = aadcache.report()
    whole, reduced = report.runs["n_train"]
    assert f"Rows of traditional: {whole:,} training, " in flat(report)
    assert f"Rows of aad val=0.2: {reduced:,} training, {whole - reduced:,} val" in flat(report)


def test_bands_of_the_attribute_itself_are_refused(cache):
    aadcache.fit(epochs=1)
    with pytest.raises(aadcache.AadcacheError, match="the attribute itself"):
        aadcache.report(by="ethnicity")


def test_it_never_says_cannot_tell_beside_a_gap_that_excludes_zero():
    report = audit({"A": (90, 10, 10, 90), "B": (79, 21, 21, 79)})
    assert report.summary["accuracy_gap_low"][0] > 0
    assert "cannot tell" not in finding(report).lower()
