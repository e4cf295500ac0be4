"""Seeded simulations with repeated subjects, where the truth is known."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from aadcache.metrics.bands import within_bands
from aadcache.metrics.disparities import sure_gaps
from aadcache.metrics.estimates import Estimate
from aadcache.metrics.grouping import Grouping, Rate
from aadcache.metrics.verdicts import METRICS, UNDECIDED, compare, corrected

TRIALS = 300
IMAGES = {
    "lognormal": lambda rng: np.ceil(rng.lognormal(0, 1.7, 240)).astype(int),
    "six hold most": lambda rng: rng.permutation([150] * 6 + [1] * 234),
    "twenty hold most": lambda rng: rng.permutation([60] * 20 + [1] * 220),
}


def population(subjects=240, images=4, groups=2, small_group=0):
    """`small_group` adds a group of that many further subjects."""
    everyone = np.arange(subjects + small_group)
    group = np.where(everyone < subjects, everyone // 2 % groups, groups)
    subject = np.repeat(everyone, images)
    return Grouping(
        name="g",
        classes="ny",
        groups="abcdefgh"[: group.max() + 1],
        truth=subject % 2,
        group=group[subject],
        subject=subject,
    )


def model(grouping, accuracy, rng, seeds=1, seed_noise=0.0, luck=None, shared=0.8):
    """`accuracy` is by (group, class). The `shared` part of a subject's images has one fate."""
    luck = rng.random(grouping.subject.max() + 1) if luck is None else luck
    shape, cells = (seeds, len(grouping.truth)), grouping.rows.shape
    draws = np.where(rng.random(shape) < shared, luck[grouping.subject], rng.random(shape))
    chances = np.broadcast_to(accuracy, cells) + seed_noise * rng.standard_normal((seeds, *cells))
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
    assert min(covered.values()) >= 0.93
    assert covered["accuracy"] <= (0.98 if truths[0] < 99 else 1)


def test_counting_rows_instead_of_subjects_would_not():
    grouping = population()
    by_row = replace(grouping, subject=np.arange(len(grouping.truth)))
    assert coverage(grouping, 0.85, {"accuracy": 85}, by_row)["accuracy"] < 0.85


@pytest.mark.parametrize("images", IMAGES)
@pytest.mark.parametrize(
    ("accuracy", "groups", "shared"), [(0.85, 2, 1.0), (0.85, 7, 0.8), (0.97, 2, 0.0)]
)
def test_a_few_prolific_subjects_neither_narrow_intervals_nor_raise_alarms(
    images, accuracy, groups, shared
):
    rng, covered, alarms = np.random.default_rng(0), [], []
    truths = {"accuracy": 100 * accuracy, "worst_cell": 100 * accuracy}
    truths |= {"dob": 0, "accuracy_gap": 0, "equalized_odds_gap": 0}
    for _ in range(TRIALS):
        fair = model(population(240, IMAGES[images](rng), groups), accuracy, rng, shared=shared)
        bounds = fair.intervals
        covered.append(
            [bounds[name][0] <= true <= bounds[name][1] for name, true in truths.items()]
        )
        in_errors = [d for d in sure_gaps(fair) if d.is_in_errors]
        alarms.append([fair.figures["dob"] > fair.noise_floor[1], bool(in_errors)])
    assert np.mean(covered, axis=0).min() >= 0.93
    assert np.mean(alarms, axis=0).max() <= 0.07


def test_independent_rows_get_the_clopper_pearson_interval():
    from scipy.stats import binomtest

    grouping = population(40, 1)
    for errors in (0, 1, 9, 40):
        predictions = np.where(np.arange(40) < errors, 1 - grouping.truth, grouping.truth)
        exact = binomtest(40 - errors, 40).proportion_ci()
        bounds = Estimate(grouping, predictions[None]).intervals["accuracy"]
        assert bounds == pytest.approx((100 * exact.low, 100 * exact.high))


def test_no_interval_depends_on_the_groups_names():
    images = np.where(
        np.arange(600) // 2 % 3 == 0, 40, 1
    )  # the first group's subjects are prolific
    grouping = population(600, images, groups=3)
    estimate = model(grouping, 0.95, np.random.default_rng(0))
    renamed = Estimate(replace(grouping, group=2 - grouping.group), estimate.predictions)
    for name, bounds in estimate.intervals.items():
        assert renamed.intervals[name] == pytest.approx(bounds)
    assert renamed.noise_floor == pytest.approx(estimate.noise_floor)


def test_a_rate_of_one_in_ten_thousand_is_bounded_closely():
    """The rare class's subjects are prolific, which must not blur the common class's rate."""
    grouping = population(400_080, np.where(np.arange(400_080) < 80, 50, 1))
    grouping = replace(grouping, truth=(grouping.subject < 80).astype(int))
    rng = np.random.default_rng(0)
    wrong = rng.random(len(grouping.truth)) < 1e-4
    estimate = Estimate(grouping, (grouping.truth | wrong)[None])
    rates = estimate.proportions([Rate("false_positive_rate", 1)])
    assert (rates.lower() > 0.003).all() and (rates.upper() < 0.025).all()
    assert (rates.lower() < 0.01).all() and (rates.upper() > 0.01).all()


def test_with_many_subjects_the_interval_is_the_textbooks():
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


@pytest.mark.parametrize("images", IMAGES)
def test_prolific_subjects_make_no_false_verdicts(images):
    rng, false = np.random.default_rng(0), 0
    for _ in range(TRIALS):
        grouping = population(240, IMAGES[images](rng))
        a, b = (model(grouping, [[0.9, 0.9], [0.9, 0.6]], rng, shared=1.0) for _ in "ab")
        false += set(verdicts(a, b)) != {UNDECIDED}
    assert false / TRIALS <= 0.06


def test_a_real_difference_is_found_in_both_directions():
    rng, grouping = np.random.default_rng(0), population(1600)
    fair, biased = (model(grouping, a, rng, 5, 0.01) for a in (0.9, [[0.9, 0.9], [0.8, 0.6]]))
    assert verdicts(fair, biased) == ["better"] * 4
    assert verdicts(biased, fair) == ["worse"] * 4


def test_one_seed_gets_a_verdict_that_is_marked():
    rng, grouping = np.random.default_rng(0), population(400, 1)
    fair, biased = (model(grouping, a, rng) for a in (0.9, [[0.9, 0.9], [0.9, 0.33]]))
    (verdict,) = corrected([compare(fair, biased, "worst_cell", lone_seed=True)])
    assert (verdict.verdict, verdict.note) == ("better", "one seed")


@pytest.mark.parametrize("small_group", [0, 8, 20, 60])
def test_a_small_group_leaves_the_power_for_a_gain_of_25_points(small_group):
    rng, grouping = np.random.default_rng(0), population(1000, 1, small_group=small_group)
    before = np.full(grouping.rows.shape, 0.88)
    before[1, 1] = 0.63
    found, gains = [], ("worst_cell", "equalized_odds_gap", "accuracy_gap")
    for _ in range(100):
        luck = rng.random(len(grouping.truth))
        a, b = (model(grouping, accuracy, rng, 3, luck=luck) for accuracy in (0.88, before))
        found.append(np.array(verdicts(a, b)) == "better")
    power = dict(zip(METRICS, np.mean(found, axis=0), strict=True))
    # In a group of eight, two chance errors look like a bad cell, and rightly hold a verdict back.
    least = (0.85, 0.8, 0.55) if small_group == 8 else (0.9, 0.9, 0.75)
    assert power["accuracy"] >= 0.95
    assert (np.array([power[name] for name in gains]) >= least).all()


@pytest.mark.parametrize("minority", [8, 15, 25])
def test_small_minority_cells_are_never_left_out_to_call_the_fairer_model_worse(minority):
    sizes = [1000, minority, minority, 1000]
    cell = np.repeat(np.arange(4), sizes)
    grouping = replace(population(len(cell), 1), group=cell // 2, truth=cell % 2)
    rng, wrong = np.random.default_rng(0), []
    for _ in range(TRIALS):
        plain = model(grouping, [[0.95, 0.78], [0.78, 0.95]], rng)
        fair = model(grouping, 0.88, rng)
        verdict = verdicts(fair, plain)[1]
        wrong.append(verdict == "worse")
        assert verdict != "worse" or fair.figures["worst_cell"] < plain.figures["worst_cell"]
    assert np.mean(wrong) <= 0.07


def test_a_small_cell_is_named_where_it_is_left_out_and_counts_where_it_is_clearly_worst():
    rng, grouping = np.random.default_rng(0), population(1000, 1, small_group=18)
    before = model(grouping, [[0.9, 0.9], [0.9, 0.6], [0.9, 0.9]], rng)
    lifted = compare(model(grouping, 0.9, rng), before, "worst_cell", lone_seed=False)
    assert (lifted.verdict, lifted.left_out) == ("better", ("c, n", "c, y"))
    sacrificed = model(grouping, [[0.9, 0.9], [0.9, 0.9], [0.9, 0.0]], rng)
    assert verdicts(sacrificed, before)[1] == "worse"


def test_a_gap_that_only_changes_sides_is_no_better():
    rng, grouping = np.random.default_rng(0), population(1600)
    a, b = (model(grouping, accuracy, rng, 5) for accuracy in ([[0.9], [0.7]], [[0.7], [0.9]]))
    assert verdicts(a, b)[2] == UNDECIDED


def test_small_groups_get_no_verdict():
    rng, grouping = np.random.default_rng(0), population(8, 50)
    assert verdicts(model(grouping, 1.0, rng, 3), model(grouping, 0.0, rng, 3)) == [UNDECIDED] * 4


@pytest.mark.parametrize("confounded", [True, False])
def test_a_gap_goes_away_inside_bands_only_if_they_cause_it(confounded):
    rng, grouping = np.random.default_rng(0), population(8000, 1)
    infant = rng.random(8000) < np.where(grouping.group == 1, 0.5, 0.2)
    hard = infant if confounded else grouping.group == 1
    right = rng.random(8000) < np.where(hard, 0.75, 0.97)
    estimate = Estimate(grouping, np.where(right, grouping.truth, 1 - grouping.truth)[None])
    bands = within_bands(estimate, pd.Categorical(np.where(infant, "infant", "other")))
    assert bands.vanishes == confounded
    assert bands.same_mix.gap == pytest.approx(0 if confounded else 22, abs=2)


def test_picking_the_best_and_worst_of_seven_equal_groups_raises_no_alarm():
    rng, grouping, alarms = np.random.default_rng(0), population(1400, 1, groups=7), []
    for _ in range(TRIALS):
        bands = pd.Categorical(rng.integers(3, size=1400))
        found = within_bands(model(grouping, 0.85, rng), bands)
        alarms.append([gap.low > 0 for gap in found.gaps])
    assert np.mean(alarms, axis=0).max() <= 0.07


@pytest.mark.parametrize("hidden", ["the groups hardly share a band", "many rows have no band"])
def test_bands_that_do_not_cover_both_groups_explain_no_gap(hidden):
    rng, grouping = np.random.default_rng(0), population(2000, 1)
    few = np.arange(2000) < 12
    if hidden == "many rows have no band":
        band = np.where(np.arange(2000) < 1000, rng.integers(2, size=2000), -1)
    else:
        band = np.where(few, 1 - grouping.group, grouping.group)
    spared = (band >= 0) if hidden == "many rows have no band" else few
    wrong = (grouping.group == 1) & ~spared & (rng.random(2000) < 0.3)
    estimate = Estimate(grouping, np.where(wrong, 1 - grouping.truth, grouping.truth)[None])
    assert not within_bands(estimate, pd.Categorical.from_codes(band, ["young", "old"])).vanishes
