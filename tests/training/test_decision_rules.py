"""The mathematics of calibration and of operating points, on logits made for it."""

import re

import numpy as np
import pytest
from helpers import people

from aadcache import AadcacheError
from aadcache.protocol.settings import Settings
from aadcache.store.records import DecisionRecord
from aadcache.training.decisions.calibration import calibrate
from aadcache.training.decisions.held_out import matched
from aadcache.training.decisions.rules import with_rule
from aadcache.training.model import Decision
from aadcache.training.predictor import HeldOut, Scores, prediction_columns


def test_logits_with_another_bias_and_confidence_are_put_on_the_final_models_scale():
    final = people(400)[0][:, :2]
    other = 3 * final + [0, 5]
    found = matched(other[:100], given=other[100:], wanted=final[100:])
    assert np.allclose(np.diff(found), np.diff(final[:100]), atol=1e-4)


def test_calibration_stays_finite_when_every_row_is_right():
    labels = np.arange(20) % 2
    rows = HeldOut(np.eye(2)[labels], np.zeros((20, 0)), labels, labels, np.ones(20), np.arange(20))
    assert 1 < calibrate(rows).slope < 10


@pytest.mark.parametrize("classes", [2, 7])
@pytest.mark.parametrize("scale", [1e-3, 1, 1e4])
def test_calibration_undoes_a_known_slope_and_shift(classes, scale):
    rng = np.random.default_rng(0)
    honest = 2 * rng.standard_normal((50_000, classes))
    labels = (honest + rng.gumbel(size=honest.shape)).argmax(axis=1)
    given = scale * (honest + np.arange(classes))
    record = calibrate(
        HeldOut(given, given[:, :0], labels, 0 * labels, np.ones(len(labels)), labels)
    )
    assert record.slope * scale == pytest.approx(1, abs=0.02)
    assert np.diff(record.intercepts) == pytest.approx(-1, abs=0.07)


def test_the_gap_is_closed_by_the_guessed_group_and_cannot_be_without_it():
    rows = np.arange(4000)
    labels, groups = rows % 2, rows // 2 % 2
    margins = 2 * labels - 1 + np.random.default_rng(0).standard_normal(4000) + groups
    logits = np.column_stack([0 * margins, margins])
    scored = HeldOut(logits, np.eye(2)[groups], labels, groups, np.ones(4000), rows)
    calibration = DecisionRecord(intercepts=[0, 0])

    def rule(scored, point):
        return with_rule(calibration, scored, Settings(operating_point=point), ["no", "yes"])

    offsets = np.diff(rule(scored, "gap=3").guess_offsets).ravel()
    assert offsets == pytest.approx([0, -1], abs=0.25)
    without_guesses = scored._replace(guesses=np.zeros((4000, 0)))
    with pytest.raises(AadcacheError, match="nearest point is gap=") as refusal:
        rule(without_guesses, "gap=3")
    nearest = re.search(r"is (gap=[\d.]*\d)", str(refusal.value))[1]
    assert not rule(without_guesses, nearest).guess_offsets


def test_probabilities_that_are_nan_name_no_class():
    scores = Scores.of_logits(np.array([[0.2, 0.8], [np.nan, np.nan]], np.float32))
    predicted = Decision(DecisionRecord()).predict(scores)
    columns = prediction_columns(["y"], [["a", "b"]], [predicted])
    assert columns["prediction"].tolist() == ["b", None]
