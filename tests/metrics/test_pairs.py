"""Rows that are pairs of people: the formulas, and seeded simulations where the truth is known."""

from dataclasses import replace

import numpy as np
import pytest
from pair_designs import (
    DESIGNS,
    FALSE_MATCH,
    FALSE_NON_MATCH,
    Design,
    all_against_all,
    covers,
    pairs_of,
    raises_an_alarm,
    verdicts,
    with_one_column,
)
from scipy.stats import binomtest

from aadcache.metrics.clusters import Clusters
from aadcache.metrics.estimates import Estimate
from aadcache.metrics.verdicts import UNDECIDED

TRIALS = 150


def test_the_variance_sums_over_all_rows_that_share_a_person():
    rng = np.random.default_rng(0)
    first, second = rng.integers(6, size=(2, 60))
    outcomes = (first == 0) | (second == 0)
    clusters = Clusters.of(first, np.zeros(60, int), 1, second)
    residuals = clusters.residuals(np.ones(60), outcomes)

    people = [{one, other} for one, other in zip(clusters.first, clusters.second, strict=True)]
    linked = np.array([[bool(one & other) for other in people] for one in people])
    assert len(people) == len({frozenset(pair) for pair in zip(first, second, strict=True)})
    assert clusters.variance(residuals) == pytest.approx([residuals @ linked @ residuals])


def test_pairs_with_nobody_in_common_get_the_clopper_pearson_interval():
    grouping = pairs_of(np.arange(40), np.arange(40, 80), np.zeros(40, int))
    for errors in (0, 1, 9, 40):
        predictions = (np.arange(40) < errors).astype(int)
        exact = binomtest(40 - errors, 40).proportion_ci()
        bounds = Estimate(grouping, predictions[np.newaxis]).interval("accuracy")
        assert bounds == pytest.approx((100 * exact.low, 100 * exact.high))


def test_genuine_pairs_get_the_interval_of_one_subject_column():
    model = DESIGNS["a few famous people"].model(np.random.default_rng(0))
    of_two, of_one = (one.proportions([FALSE_NON_MATCH]) for one in (model, with_one_column(model)))
    assert of_two.lower() == pytest.approx(of_one.lower())
    assert of_two.upper() == pytest.approx(of_one.upper())


def test_it_does_not_matter_who_is_in_which_column():
    rng = np.random.default_rng(0)
    model = DESIGNS["mixed pairs"].model(rng)
    first, second = rng.permuted([model.grouping.subject, model.grouping.partner], axis=0)
    shuffled = Estimate(replace(model.grouping, subject=first, partner=second), model.predictions)
    assert shuffled.intervals == model.intervals
    assert shuffled.grouping.group_subjects.tolist() == [15, 15, 30]


def test_one_person_in_every_pair_is_one_effective_subject():
    grouping = pairs_of(np.arange(1, 501), np.zeros(500, int), np.zeros(500, int))
    estimate = Estimate(grouping, (np.arange(500) < 50).astype(int)[np.newaxis])
    low, high = estimate.interval("accuracy")
    assert estimate.accuracy.subjects == pytest.approx([1])
    assert low < 20 and high > 99


@pytest.mark.parametrize("name", DESIGNS)
def test_intervals_cover_the_truth_and_a_fair_model_raises_few_alarms(name):
    design, rng = DESIGNS[name], np.random.default_rng(0)
    models = [design.model(rng) for _ in range(TRIALS)]
    assert np.mean([covers(one, FALSE_MATCH, design.false_matches) for one in models]) >= 0.93
    assert np.mean([covers(one, FALSE_NON_MATCH, 0.1) for one in models]) >= 0.93
    assert np.mean([one.interval("equalized_odds_gap")[0] == 0 for one in models]) >= 0.93
    assert np.mean([raises_an_alarm(one) for one in models]) <= 0.07


@pytest.mark.parametrize("name", ["a small gallery", "a gallery of three"])
def test_one_subject_column_would_not_cover_it(name):
    design, rng = DESIGNS[name], np.random.default_rng(0)
    models = [with_one_column(design.model(rng)) for _ in range(TRIALS)]
    assert np.mean([covers(one, FALSE_MATCH, design.false_matches) for one in models]) < 0.9


@pytest.mark.parametrize("name", ["mixed pairs", "a small gallery"])
def test_equally_good_models_are_seldom_told_apart(name):
    design, rng = DESIGNS[name], np.random.default_rng(0)
    words = [set(verdicts(design.model(rng), design.model(rng))) for _ in range(TRIALS // 2)]
    assert np.mean([one != {UNDECIDED} for one in words]) <= 0.07


def test_a_tenfold_gap_in_rare_false_matches_is_found_and_so_is_its_cure():
    design, rng = Design(all_against_all(200, 1), of_person=0.1), np.random.default_rng(0)
    biased, fair = design.model(rng, (0.001, 0.01)), design.model(rng, 0.001)
    assert raises_an_alarm(biased)
    assert not raises_an_alarm(fair)
    assert verdicts(fair, biased) == ["better"] * 4
