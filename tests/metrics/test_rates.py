import fairlearn.metrics as fair
import numpy as np
import pytest
from sklearn import metrics

from aadcache.metrics.estimates import Estimate
from aadcache.metrics.figures import area_under_curve, degree_of_bias
from aadcache.metrics.grouping import Grouping


def estimate(truth, predicted, group, classes, groups):
    grouping = Grouping(
        name="g",
        classes=list(map(str, range(classes))),
        groups=list(map(str, range(groups))),
        truth=np.array(truth),
        group=np.array(group),
        subject=np.arange(len(truth)),
    )
    return Estimate(grouping, np.atleast_2d(predicted))


def random_case(classes, groups):
    rng = np.random.default_rng(classes * groups)
    truth, group = rng.integers(classes, size=900), rng.integers(groups, size=900)
    predicted = np.where(
        rng.random(900) < 0.6 + 0.08 * group, truth, rng.integers(classes, size=900)
    )
    return truth, predicted, group


def test_dob_is_the_papers():
    assert degree_of_bias(np.array([92.51, 94.20])) == pytest.approx(0.845)


@pytest.mark.parametrize("groups", [2, 4])
def test_binary_figures_equal_fairlearns(groups):
    truth, predicted, group = random_case(2, groups)
    ours, options = estimate(truth, predicted, group, 2, groups), {"sensitive_features": group}
    frame = fair.MetricFrame(
        metrics={"accuracy": metrics.accuracy_score, "fpr": fair.false_positive_rate},
        y_true=truth,
        y_pred=predicted,
        **options,
    )
    assert ours.rates.accuracy == pytest.approx(100 * frame.by_group["accuracy"].to_numpy())
    assert ours.rates.false_positive_rate[:, 1] == pytest.approx(
        100 * frame.by_group["fpr"].to_numpy()
    )
    assert ours.figures["accuracy_gap"] == pytest.approx(100 * frame.difference()["accuracy"])
    odds = fair.equalized_odds_difference(truth, predicted, **options)
    parity = fair.demographic_parity_difference(truth, predicted, **options)
    assert ours.figures["equalized_odds_gap"] == pytest.approx(100 * odds)
    assert ours.figures["demographic_parity_gap"] == pytest.approx(100 * parity)


def test_multiclass_figures_equal_scikit_learns():
    truth, predicted, group = random_case(4, 3)
    ours = estimate(truth, predicted, group, 4, 3)
    for g in range(3):
        pair = truth[group == g], predicted[group == g]
        precision, recall, *_ = metrics.precision_recall_fscore_support(*pair)
        assert ours.rates.precision[g] == pytest.approx(100 * precision)
        assert ours.rates.recall[g] == pytest.approx(100 * recall)
        matrix = metrics.confusion_matrix(*pair, normalize="true")
        assert ours.grouping.confusion(predicted[None])[g] == pytest.approx(100 * matrix)
    assert ours.figures["accuracy"] == pytest.approx(100 * metrics.accuracy_score(truth, predicted))
    assert ours.figures["worst_cell"] == ours.rates.recall.min()


def test_auc_equals_scikit_learns_with_ties():
    truth, scores, _ = random_case(2, 3)
    assert area_under_curve(truth == 1, scores) == pytest.approx(
        100 * metrics.roc_auc_score(truth, scores)
    )


def test_an_empty_group_and_a_group_of_one_are_undefined():
    ours = estimate([0, 0, 1, 1, 1], [0, 0, 1, 0, 0], [0, 0, 0, 0, 1], 2, 3)
    assert ours.rates.accuracy[0] == 75 and np.isnan(ours.rates.accuracy[1:]).all()
    assert np.isnan(ours.figures["dob"]) and ours.figures["worst_cell"] == 50


def test_seeds_that_fail_in_turn_do_not_hide_each_other():
    truth, group = np.arange(40) % 2, np.arange(40) // 20
    assert estimate(truth, [truth * 0, truth * 0 + 1], group, 2, 2).figures["worst_cell"] == 0


def test_rows_are_pooled_only_for_the_figures_of_a_positive_class():
    truth = np.arange(40) % 2
    grouping = Grouping(
        name="group",
        classes=["no", "yes"],
        groups=["a", "b"],
        truth=truth,
        group=np.arange(40) // 20,
        subject=np.arange(40),
    )
    assert Estimate(grouping, truth[None]).figures["accuracy"] == 100
    assert "pooled" not in vars(grouping)
    assert Estimate(grouping, truth[None], positive=1).figures["recall"] == 100
    assert "pooled" in vars(grouping)
