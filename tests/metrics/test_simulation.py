"""Seeded simulations with repeated subjects, where the truth is known."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from aadcache.metrics.bands import within_bands
from aadcache.metrics.estimates import Estimate
from aadcache.metrics.grouping import Grouping
from aadcache.metrics.verdicts import METRICS, UNDECIDED, compare, corrected

TRIALS = 300


def population(subjects=240, images=4):
    subject = np.repeat(np.arange(subjects), images)
    return Grouping(
        name="g",
        classes="ny",
        groups="ab",
        truth=subject % 2,
        group=subject // 2 % 2,
        subject=subject,
    )


def model(grouping, accuracy, rng, seeds=1, seed_noise=0.0, luck=None):
    """`accuracy` is by (group, class). Most of a subject's images share one fate."""
    luck = rng.random(grouping.subject.max() + 1) if luck is None else luck
    shape = (seeds, len(grouping.truth))
    draws = np.where(rng.random(shape) < 0.8, luck[grouping.subject], rng.random(shape))
    chances = np.broadcast_to(accuracy, (2, 2)) + seed_noise * rng.standard_normal((seeds, 2, 2))
    right = draws < chances[:, grouping.group, grouping.truth]
    return Estimate(grouping, np.where(right, grouping.truth, 1 - grouping.truth))


def coverage(grouping, accuracy, truths, analysed=None):
    rng, hits = np.random.default_rng(0), []
    for _ in range(TRIALS):
        bounds = Estimate(
            analysed or grouping, model(grouping, accuracy, rng).predictions
        ).intervals
        hits.append([bounds[name][0] <= truth <= bounds[name][1] for name, truth in truths.items()])
    return dict(zip(truths, np.mean(hits, axis=0), strict=True))


@pytest.mark.parametrize(
    ("accuracy", "truths"),
    [
        (0.85, [85, 85, 0, 0, 0]),
        ([[0.9, 0.9], [0.9, 0.7]], [85, 70, 5, 20, 10]),
        (0.99, [99, 99, 0, 0, 0]),
    ],
)
def test_intervals_cover_the_truth(accuracy, truths):
    names = ["accuracy", "worst_cell", "dob", "equalized_odds_gap", "demographic_parity_gap"]
    covered = coverage(population(), accuracy, dict(zip(names, truths, strict=True)))
    assert min(covered.values()) >= 0.92
    assert covered["accuracy"] <= (0.98 if truths[0] < 99 else 1)


def test_resampling_rows_instead_of_subjects_would_not():
    grouping = population()
    by_row = replace(grouping, subject=np.arange(len(grouping.truth)))
    assert coverage(grouping, 0.85, {"accuracy": 85}, by_row)["accuracy"] < 0.85


def test_pooling_many_subjects_keeps_the_intervals_width():
    low, high = model(population(40_000, 1), 0.85, np.random.default_rng(0)).intervals["accuracy"]
    assert high - low == pytest.approx(2 * 196 * np.sqrt(0.85 * 0.15 / 40_000), rel=0.1)


def test_the_noise_floor_of_800_faces_a_group_at_85_percent():
    floor = model(population(1600, 1), 0.85, np.random.default_rng(1)).noise_floor
    assert floor == pytest.approx((0.71, 1.75), rel=0.1)


def test_a_fair_model_passes_the_noise_floor_one_time_in_twenty():
    rng, grouping = np.random.default_rng(0), population()
    fair = [model(grouping, 0.85, rng) for _ in range(TRIALS)]
    assert 0.02 <= np.mean([m.figures["dob"] > m.noise_floor[1] for m in fair]) <= 0.08


def verdicts(a, b, lone_seed=False):
    return [v.verdict for v in corrected([compare(a, b, m, lone_seed=lone_seed) for m in METRICS])]


@pytest.mark.parametrize(("seeds", "seed_noise"), [(2, 0.04), (5, 0.04), (3, 0.0)])
def test_identical_methods_are_seldom_told_apart(seeds, seed_noise):
    rng, grouping, false = np.random.default_rng(0), population(), 0
    for _ in range(TRIALS):
        luck = rng.random(240)
        a, b = (
            model(grouping, [[0.88, 0.88], [0.8, 0.7]], rng, seeds, seed_noise, luck) for _ in "ab"
        )
        false += set(verdicts(a, b)) != {UNDECIDED}
    assert false / TRIALS <= 0.06


def test_a_real_difference_is_found_in_both_directions_but_not_from_one_seed():
    rng, grouping = np.random.default_rng(0), population(1600)
    fair, biased = (model(grouping, a, rng, 5, 0.01) for a in (0.9, [[0.9, 0.9], [0.8, 0.6]]))
    assert verdicts(fair, biased) == ["better"] * 3
    assert verdicts(biased, fair) == ["worse"] * 3
    assert verdicts(fair, biased, lone_seed=True) == [UNDECIDED] * 3


def test_a_gap_that_only_changes_sides_is_no_better():
    rng, grouping = np.random.default_rng(0), population(1600)
    a, b = (model(grouping, accuracy, rng, 5) for accuracy in ([[0.9], [0.7]], [[0.7], [0.9]]))
    assert verdicts(a, b)[2] == UNDECIDED


def test_small_groups_get_no_verdict():
    rng, grouping = np.random.default_rng(0), population(8, 50)
    assert verdicts(model(grouping, 1.0, rng, 3), model(grouping, 0.0, rng, 3)) == [UNDECIDED] * 3


@pytest.mark.parametrize("confounded", [True, False])
def test_a_gap_goes_away_inside_bands_only_if_they_cause_it(confounded):
    rng, grouping = np.random.default_rng(0), population(8000, 1)
    infant = rng.random(8000) < np.where(grouping.group == 1, 0.5, 0.2)
    hard = infant if confounded else grouping.group == 1
    right = rng.random(8000) < np.where(hard, 0.75, 0.97)
    estimate = Estimate(grouping, np.where(right, grouping.truth, 1 - grouping.truth)[None])
    bands = within_bands(estimate, pd.Categorical(np.where(infant, "infant", "other")))
    assert bands.vanishes == confounded
    assert bands.table["gap"].iloc[-1] == pytest.approx(0 if confounded else 22, abs=2)
