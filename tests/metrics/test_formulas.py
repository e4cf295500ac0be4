"""Each statistic against a textbook formula or a library, on fixed data."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from aadcache.metrics import verdicts
from aadcache.metrics.bands import within_bands
from aadcache.metrics.clusters import Clusters
from aadcache.metrics.disparities import sure_gaps
from aadcache.metrics.estimates import Estimate
from aadcache.metrics.grouping import Grouping
from aadcache.metrics.verdicts import contrasts_to_judge, every_contrast


def model(*wrong_by_seed, size=100):
    """Each seed lists the errors of each cell: (a, n), (a, y), (b, n), and so on.

    They are the cell's first rows, so two models' errors overlap as far as they can.
    """
    cell = np.repeat(np.arange(len(wrong_by_seed[0])), size)
    grouping = Grouping(
        name="g",
        classes="ny",
        groups="abcd"[: cell.max() // 2 + 1],
        truth=cell % 2,
        group=cell // 2,
        subject=np.arange(len(cell)),
    )
    wrong = np.arange(len(cell)) % size < np.array(wrong_by_seed)[:, cell]
    return Estimate(grouping, np.where(wrong, 1 - grouping.truth, grouping.truth))


def exact_bounds(right, rows, alpha):
    low, high = stats.binomtest(right, rows).proportion_ci(1 - 2 * alpha)
    return 100 * low, 100 * high


def newcombe_lower(first_right, second_right, rows, alpha):
    first, second = 100 * first_right / rows, 100 * second_right / rows
    below = first - exact_bounds(first_right, rows, alpha)[0]
    above = exact_bounds(second_right, rows, alpha)[1] - second
    return first - second - np.hypot(below, above)


def compare(first, second, metric):
    return verdicts.compare(first, second, metric, lone_seed=False)


def test_equal_clusters_have_the_variance_of_the_mean_of_their_means():
    outcomes = np.array([[1, 1], [1, 0], [0, 0], [1, 1]], float)
    clusters = Clusters.of(np.repeat(np.arange(4), 2), np.zeros(8, int), 1)
    residuals = clusters.residuals(np.ones(8), outcomes.ravel())
    assert (residuals**2).sum() == pytest.approx(stats.sem(outcomes.mean(axis=1)) ** 2)


def test_one_large_subject_lowers_the_effective_number_and_sets_the_added_one():
    clusters = Clusters.of(np.array([0] * 8 + [1, 2]), np.zeros(10, int), 1)
    assert clusters.effective_subjects(np.ones(10)) == pytest.approx([10**2 / (8**2 + 2)])
    assert clusters.heavy_share(np.ones(10)) == pytest.approx([(8**3 + 2) / (8**2 + 2) / 10])


def test_three_large_subjects_who_are_right_count_as_three_or_four_trials():
    grouping = replace(model([0] * 6).grouping, group=np.zeros(600, int), groups="a")
    grouping = replace(grouping, subject=np.arange(600) // 200)
    low, _ = Estimate(grouping, grouping.truth[None]).intervals["accuracy"]
    assert exact_bounds(3, 3, 0.025)[0] <= low <= exact_bounds(4, 4, 0.025)[0]


def test_dob_of_three_groups_is_their_standard_deviation():
    assert model([0, 0, 10, 10, 50, 50]).figures["dob"] == pytest.approx(np.std([100, 90, 50]))


def test_the_parity_gap_is_that_of_the_class_where_it_is_widest():
    truth, group = np.tile([0, 0, 1, 1, 2, 2], 2), np.repeat([0, 1], 6)
    grouping = Grouping(
        name="g", classes="xyz", groups="ab", truth=truth, group=group, subject=np.arange(12)
    )
    predicted = np.where(group == 0, 0, truth)[None]
    gap = Estimate(grouping, predicted).figures["demographic_parity_gap"]
    assert gap == pytest.approx(100 * (1 - 1 / 3))


def test_equalised_odds_counts_false_positives():
    """One group's errors all go to class 0, so its false positives differ most."""
    truth, group = np.tile([0, 0, 1, 1, 2, 2], 2), np.repeat([0, 1], 6)
    grouping = Grouping(
        name="g", classes="xyz", groups="ab", truth=truth, group=group, subject=np.arange(12)
    )
    predicted = np.array([[0, 0, 0, 0, 0, 0, 0, 0, 2, 2, 1, 1]])
    assert Estimate(grouping, predicted).figures["equalized_odds_gap"] == 100


def test_the_worst_cells_upper_bound_allows_for_all_cells():
    expected = exact_bounds(70, 100, 0.025)[0], exact_bounds(70, 100, 0.025 / 4)[1]
    assert model([5, 5, 5, 30]).intervals["worst_cell"] == pytest.approx(expected)


def test_a_gaps_lower_bound_allows_for_all_pairs():
    estimate = model([5, 5, 10, 10, 40, 40])
    expected = newcombe_lower(190, 120, 200, 0.05 / 6)
    assert estimate.intervals["accuracy_gap"][0] == pytest.approx(expected)
    bands = within_bands(estimate, pd.Categorical(np.arange(600) % 2))
    assert bands.all_rows.low == pytest.approx(expected)


def test_a_disparitys_bound_allows_for_all_rates_and_pairs():
    largest = sure_gaps(model([5, 5, 5, 50]))[0]
    assert largest.at_least == pytest.approx(newcombe_lower(95, 50, 100, 0.05 / (4 * 2)))


def test_the_noise_floor_of_two_large_groups_is_half_normal():
    half_gap = stats.halfnorm(scale=100 * np.sqrt(0.8 * 0.2 / 1000 / 2))
    expected = half_gap.mean(), half_gap.ppf(0.95)
    assert model([100] * 4, size=500).noise_floor == pytest.approx(expected, rel=0.06)


def test_the_interval_of_a_paired_difference_rests_on_the_discordant_rows():
    """The models differ on 80 of 2,000 rows. Unpaired, the interval would be thrice as wide."""
    result = compare(model([150] * 4, size=500), model([170] * 4, size=500), "accuracy")
    margin = 1.96 * 100 * np.sqrt(0.04 * 0.96 / 2000)
    assert (result.low, result.high) == pytest.approx((4 - margin, 4 + margin), abs=0.05)


def test_seeds_that_disagree_hold_a_verdict_back():
    reference = model([30] * 4)
    assert compare(model([20] * 4, [20] * 4), reference, "accuracy").p_value < 0.001
    assert compare(model([5] * 4, [35] * 4), reference, "accuracy").p_value > 0.2


def test_every_cell_must_beat_the_references_worst():
    reference = model([5, 5, 5, 40])
    assert compare(model([5, 5, 5, 5]), reference, "worst_cell").p_value < 0.001
    assert compare(model([5, 5, 38, 5]), reference, "worst_cell").p_value > 0.2


def test_the_choice_of_the_worst_cell_multiplies_the_p_value():
    def p_value(cells):
        others = [0] * (cells - 1)
        return compare(model([30, *others]), model([45, *others]), "worst_cell").p_value

    assert p_value(8) == pytest.approx(2 * p_value(4))


def test_holms_correction_steps_down():
    raw = [
        verdicts.Verdict(metric="accuracy", difference=1, p_value=p_value, verdict="better")
        for p_value in (0.04, 0.01, 0.03)
    ]
    untested = verdicts.Verdict(metric="accuracy", difference=1, note=verdicts.TOO_FEW)
    *results, _ = verdicts.corrected([*raw, untested])
    assert [one.p_value for one in results] == pytest.approx([0.06, 0.03, 0.06])
    assert [one.verdict == "better" for one in results] == [False, True, False]


@pytest.mark.parametrize(("size", "is_judged"), [(9, False), (10, True)])
def test_a_verdict_needs_cells_of_ten_subjects(size, is_judged):
    result = compare(model([0] * 4, size=size), model([size] * 4, size=size), "worst_cell")
    assert (result.note != verdicts.TOO_FEW) == is_judged


def with_small_group(errors):
    """The third group's cells have only 12 rows each."""
    whole = model(errors)
    kept = (whole.grouping.group < 2) | (np.arange(600) % 100 < 12)
    grouping = replace(whole.grouping, group=np.where(kept, whole.grouping.group, -1))
    return Estimate(grouping, whole.predictions)


def test_a_small_cell_that_is_clearly_worst_is_never_left_out():
    estimate = with_small_group([5, 5, 5, 5, 1, 10])
    every = every_contrast(estimate, estimate.grouping.recalls, is_gap=False)
    smallest_set = contrasts_to_judge([estimate], every)[-1]
    assert smallest_set.members(groups=3)[:, 2].tolist() == [False, True]


def test_a_small_cell_can_be_left_out_only_if_it_agrees_and_at_a_price():
    reference = with_small_group([5, 5, 5, 35, 2, 2])
    agreeing = compare(with_small_group([5, 5, 5, 15, 2, 2]), reference, "worst_cell")
    without = compare(model([5, 5, 5, 15]), model([5, 5, 5, 35]), "worst_cell")
    assert agreeing.left_out == ("c, n", "c, y")
    assert agreeing.p_value == pytest.approx(2 * without.p_value)
    contradicting = compare(with_small_group([5, 5, 5, 20, 2, 5]), reference, "worst_cell")
    assert contradicting.left_out == ()


def test_the_same_mix_weights_each_band_by_its_rows_in_both_groups():
    """The hard band holds every error, 40 rows of one group and 120 of the other."""
    estimate = model([10, 10, 45, 45])
    hard_rows_of_cell = np.where(estimate.grouping.group == 0, 20, 60)
    is_hard = np.arange(400) % 100 < hard_rows_of_cell
    same_mix = within_bands(estimate, pd.Categorical(is_hard)).same_mix
    assert same_mix.best_accuracy == pytest.approx(0.4 * 50 + 0.6 * 100)
    assert same_mix.worst_accuracy == pytest.approx(0.4 * 25 + 0.6 * 100)
